"""Corrupt and oversized files load or raise UserError."""

import contextlib
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_lander import UserError, load_policy, read_demonstrations, solve_table

STORED = Path(__file__).parent.parent / "stored" / "1"
METHODS = {
    "stored": zipfile.ZIP_STORED,
    "deflate": zipfile.ZIP_DEFLATED,
    "bzip2": zipfile.ZIP_BZIP2,
    "lzma": zipfile.ZIP_LZMA,
    "zstandard": zipfile.ZIP_ZSTANDARD,
}
edits = st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3)


def apply_edits(content, edits):
    for fraction, new, removed in edits:
        offset = int(fraction * min(len(content), 1500))
        content = content[:offset] + new + content[offset + removed :]
    return content


@pytest.mark.parametrize(
    ("name", "read"),
    [("run/model.zip", load_policy), ("policy.npz", load_policy), ("run/demonstrations.npz", read_demonstrations)],
)
@given(member=st.integers(0, 20), edits=edits)
def test_corrupt_archive_member_loads_or_raises_user_error(name, read, member, edits):
    with zipfile.ZipFile(STORED / name) as source, zipfile.ZipFile(path := Path(name).name, "w") as damaged:
        for index, member_name in enumerate(names := source.namelist()):
            damaged.writestr(
                member_name,
                apply_edits(source.read(member_name), edits)
                if index == member % len(names)
                else source.read(member_name),
            )
    try:
        assert read(path)
    except UserError as error:
        assert path in str(error)


@given(
    st.sampled_from(
        [
            b"state,action,reward,next_state,done\n0,1,2.5,1,0\n1,0,1,0,1\n",
            b'[[0,1,2.5,1,0],{"state":1}]',
            b"[[0,1,2,1,0]]",
        ]
    ),
    edits,
)
def test_corrupt_table_solves_or_raises_user_error(content, edits):
    (path := Path("rows")).write_bytes(apply_edits(content, edits))
    with contextlib.suppress(UserError):
        assert np.isfinite(solve_table(path, 0.5, 0.9)).all()


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("name", ["run/model.zip", "policy.npz"])
def test_policy_loads_with_any_compression(name, method):
    with zipfile.ZipFile(STORED / name) as source, zipfile.ZipFile(path := Path(name).name, "w", method) as repacked:
        for member_name in source.namelist():
            repacked.writestr(member_name, source.read(member_name))
    actual, expected = (load_policy(member_name).q_values(np.ones(8)) for member_name in (path, STORED / name))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_member_is_not_decompressed_past_declared_size(method):
    with zipfile.ZipFile("false.zip", "w", method, compresslevel=1) as archive:
        archive.writestr("data", bytes(64 << 20))
        archive.filelist[0].file_size = 100_000
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="damaged"):
            load_policy("false.zip")
        assert tracemalloc.get_traced_memory()[1] < 60 << 20
    finally:
        tracemalloc.stop()


def test_oversized_input_is_rejected_within_memory_and_cpu_limits(python):
    nested_aliases = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))
    for name, text in {
        "aliases": nested_aliases,
        "deep": "a: " + "[" * 100_000,
        "loop": "a: &a [*a]",
        "long": "a: [" + "1," * 100_000,
    }.items():
        Path(f"{name}.yaml").write_text(text)
    for name in "large.yaml", "large.csv":
        with Path(name).open("wb") as file:
            file.truncate(4 << 30)
    for name, method in METHODS.items():
        with zipfile.ZipFile(f"{name}.zip", "w", method) as archive:
            archive.writestr("data", "{}")
            archive.filelist[0].file_size = 3 << 30
    with zipfile.ZipFile(STORED / "run" / "model.zip") as source, zipfile.ZipFile("memo.zip", "w") as archive:
        archive.writestr("data", source.read("data"))
        archive.writestr("policy.pth", b"Nr\xff\xff\xff\x7f.")
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
    )
    with zipfile.ZipFile("shape.npz", "w") as archive:
        archive.writestr("header.npy", header.getvalue())

    output = python("""
        import json, pathlib, psutil, resource
        from sb3_lander import UserError, load_policy
        from sb3_lander.datasets.transition_files import read_transitions
        from sb3_lander.config.document import read_document
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 29),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        messages = {}
        for path in pathlib.Path().glob("*.*"):
            try:
                {".yaml": read_document, ".csv": read_transitions}.get(path.suffix, load_policy)(path)
            except UserError as error:
                messages[path.name] = str(error)
        print(json.dumps(messages))
    """)
    messages = json.loads(output)
    assert "shorter than its header says" in messages.pop("shape.npz")
    assert len(messages) == 12 and all("the limit of" in message for message in messages.values()), messages
