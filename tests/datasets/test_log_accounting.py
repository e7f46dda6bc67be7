"""Every row, column and reward of a log is accounted for, and every refusal's YAML settles it."""

import csv
import datetime
import json
import pickle
import random
import runpy
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

from sb3_lander import UserError, read_demonstrations
from sb3_lander.datasets import accounting

START = datetime.datetime(2025, 3, 1)


def make_rows(**columns):
    """Return 10 episodes of 6 rows. `level` is the row's index, so the order of the steps can be checked."""
    base = {
        "episode": lambda n: n // 6,
        "level": lambda n: n,
        "wind": lambda n: n * n % 7,
        "action": lambda n: n * 5 % 3,
        "reward": lambda n: n % 5,
        "terminated": lambda n: int(n % 6 == 5),
    }
    return [{name: compute(n) for name, compute in (base | columns).items() if compute} for n in range(60)]


def write_rows(rows, delimiter=","):
    with Path("log.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return "log.csv"


def format_day(n, date_format="%Y-%m-%d"):
    return (START + datetime.timedelta(n)).strftime(date_format)


def shuffle(rows):
    return random.Random(0).sample(rows, len(rows))


def get_report(episodes):
    return episodes[0].metadata.reports[0]


def list_fixes(path, message, env=None, **options):
    with pytest.raises(UserError, match=message) as refusal:
        read_demonstrations(path, env, **options)
    return [yaml.safe_load(line) for line in str(refusal.value).splitlines()[1:]]


@pytest.mark.parametrize(
    ("rows", "last_column"),
    [
        (shuffle(make_rows(date=format_day)), None),
        (shuffle(make_rows(date=lambda n: format_day(n, "%Y%m%d"))), None),
        (make_rows(date=lambda n: format_day(n, "%d.%m.%Y"))[::-1], None),
        (make_rows(date=lambda n: format_day(n, "%b %d, %Y"))[::-1], None),
        (
            shuffle(
                make_rows(
                    date=lambda n: format_day(n // 4),
                    time=lambda n: f"{(9, 11, 12, 1)[n % 4]}:00 {'AP'[n % 4 // 2]}M",
                    step=None,
                )
            ),
            None,
        ),
        (shuffle(make_rows(step=lambda n: n % 6) + make_rows(step=lambda n: n % 6)[8:9]), None),
        (make_rows(episode=lambda n: 10**25 + n // 6), None),
        (make_rows(episode=lambda n: "" if n % 6 else f"run {n}"), None),
        (make_rows(episode=lambda n: n // 6 % 2, step=lambda n: n % 6), None),
        (make_rows(state_of_charge=lambda n: n / 4), 1.75),
        (make_rows(next_delivery=lambda n: n % 4), 3),
        (make_rows(price=lambda n: f"${n * 200.5:,.2f}"), 1403.5),
        (make_rows(price=lambda n: f"({n}.25)" if n % 2 else n), -7.25),
        (make_rows(humidity=lambda n: f"{n * 1.0 + 18}%"), 0.25),
        (make_rows(pair=lambda n: str([np.float32(1), np.float32(n / 2)])), 3.5),
        (make_rows(pair=lambda n: repr(np.float32([1, n / 2]))), 3.5),
        (make_rows(pair=lambda n: (1, n, True)), 1),
        (make_rows(pair=lambda n: f"(1,{n})"), 7),
    ],
)
def test_log_is_read_in_full(rows, last_column):
    episodes = sorted(read_demonstrations(write_rows(rows)), key=lambda episode: episode.observations[0, 0])
    observations = np.concatenate([episode.observations[:-1] for episode in episodes])
    assert [len(episode.actions) for episode in episodes] == [6] * 10
    assert observations[:, 0].tolist() == list(range(60)) and sum(episode.rewards.sum() for episode in episodes) == 120
    assert observations[7, -1] == (49 % 7 if last_column is None else last_column)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_rows(terminated=None, done=lambda n: int(n % 6 == 5), reward=lambda n: 9 * (n % 6 == 5)), "90 in all"),
        (make_rows(terminated=None)[3:], "differ in length"),
        (make_rows(sales=lambda n: 3 * (n % 5) + n * 5 % 3), "`sales` determines the reward"),
        (make_rows(outcome=lambda n: (4, 1, 9, 2, 7)[n % 5]), "`outcome` determines the reward"),
        (make_rows(closing=lambda n: n + 1), "`closing` equals `level` of the next row"),
        (make_rows(mean=lambda n: "NA" if n < 40 else n), "line 2: `mean` must be a finite number"),
        (make_rows(mass=lambda n: f"{n} kg"), "`mass` must be a finite number, got '0 kg'"),
        (make_rows(price=lambda n: f"{'$€'[n % 2]}{n}"), "mixes the currencies"),
        (make_rows(demand=lambda n: f"{900 + 11 * n:,}".replace(",", ".")), "1.010, which is ambiguous"),
        (make_rows(reward=None, fuel_cost=lambda n: n % 3), "`fuel_cost` suggests a cost"),
        (make_rows(reward=None, profit=lambda n: n % 3), "`profit` suggests a reward"),
        (make_rows(action=None, order=lambda n: n % 3), "named as the action"),
        (make_rows(act=lambda n: n % 3), "could be the action column"),
        (make_rows(state=lambda n: n % 3), "may be state alone"),
        (make_rows(episode=lambda n: f"1.2345{n // 30}E+17"), "rounded to floats"),
        (make_rows(episode=lambda n: "" if n == 8 else n // 6), "line 10: `episode` is empty"),
        (make_rows(step=lambda n: (0, 1, 2, 2, 4, 5)[n % 6]), "line 4 and line 5 differ"),
        (make_rows(time=lambda n: (n * 7 % 11) ** 2), "out of order by `time`"),
        (make_rows(time=lambda n: (n + 2) % 6), "out of order by `time`"),
        (make_rows(episode=None, terminated=None, time=lambda n: n % 6), "have the same `time`"),
        (shuffle(make_rows(day=format_day)), "not in the order of `day`"),
        (make_rows(date=lambda n: f"{n % 6 // 2 + 1}/{n % 2 + 1}/2025"), "day or the month first"),
        (make_rows(episode=None, date=lambda n: format_day(n // 2), shop=lambda n: "AB"[n % 2]), "one row per `shop`"),
    ],
)
def test_suggested_fixes_settle_the_refusal(rows, message):
    fixes = list_fixes(write_rows(rows), message)
    assert fixes
    for fix in fixes:
        assert get_report(read_demonstrations("log.csv", **fix))["rows_read"] == len(rows)


def test_fix_keeps_the_columns_already_mapped():
    write_rows(make_rows(action=None, order=lambda n: n % 3, sales=lambda n: n % 5, note=lambda n: n))
    fix, _ = list_fixes("log.csv", "`sales`", columns={"action": "order", "ignore": ["note"]})
    assert fix == {"columns": {"action": "order", "ignore": ["note", "sales"]}}
    assert list_fixes("log.csv", "no `ordre`", columns={"action": "ordre"}) == [{"columns": {"action": "order"}}]


def test_report_accounts_for_gaps_duplicates_and_invalid_rows():
    rows = make_rows(step=lambda n: n % 6, note=lambda n: "fine", wind=lambda n: "" if n == 14 else n % 2)
    del rows[3]
    report = get_report(read_demonstrations(write_rows([*rows, rows[30]]), drop_invalid_rows=True))
    assert (report["rows_read"], report["transitions"], report["reward_read"], report["reward_kept"]) == (
        60,
        56,
        118,
        108,
    )
    assert report["dropped"] == {
        "duplicates of another row": {"rows": 1, "reward": 1},
        "a missing or invalid value": {"rows": 1, "reward": 4},
        "last row before a gap, with no next observation": {"rows": 2, "reward": 2 + 3},
    }
    assert report["unused_columns"] == {"note": "text"} and report["columns"]["observations"] == ["level", "wind"]


def test_unrecorded_drop_violates_the_invariant(monkeypatch):
    monkeypatch.setattr(accounting.Rows, "record_dropped", lambda *_: None)
    with pytest.raises(UserError, match="lost track of a row"):
        read_demonstrations(write_rows(make_rows(terminated=None)))


@pytest.mark.parametrize("episode_length", [12, "12d"])
def test_stream_with_cost_is_split_without_losing_rewards(episode_length):
    write_rows(make_rows(episode=None, terminated=None, reward=None, spend=lambda n: n % 5, when=format_day)[::-1])
    episodes = read_demonstrations("log.csv", columns={"cost": "spend", "time": "when"}, episode_length=episode_length)
    assert [episode.observations[[0, -1], 0].tolist() for episode in episodes] == [
        [0, 12],
        [12, 24],
        [24, 36],
        [36, 48],
        [48, 59],
    ]
    assert sum(episode.summary["score"] for episode in episodes) == -120


def test_missing_day_is_a_gap_and_a_weekend_is_not():
    rows = make_rows(episode=None, terminated=None, date=format_day)
    rows = [row for n, row in enumerate(rows) if n % 7 > 1 and n != 31]  # the log starts on a Saturday
    assert [episode.observations[[0, -1], 0].tolist() for episode in read_demonstrations(write_rows(rows))] == [
        [2, 30],
        [32, 59],
    ]


def record_env(env_id, *, has_next, is_vector=False):
    env = gym.make_vec(env_id, 1, vectorization_mode="sync") if is_vector else gym.make(env_id)
    env.action_space.seed(0)
    (observation, _), rows = env.reset(seed=0), []
    while len(rows) < 1000 or not rows[-1]["done"]:
        following, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        row = {f"{'wxyz'[index]}": value for index, value in enumerate(np.ravel(observation))}
        row |= {f"next_{name}": value for name, value in zip(row, np.ravel(following), strict=True) if has_next}
        scalars = {"action": action, "reward": reward, "done": terminated | truncated}
        rows.append(row | {name: np.asarray(value).item() for name, value in scalars.items()})
        observation = env.reset()[0] if rows[-1]["done"] and not is_vector else following
    return rows


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4", "FrozenLake-v1", "MountainCar-v0"])
def test_gymnasium_logs_raise_no_false_alarm(env_id, has_next, is_vector):
    rows = record_env(env_id, has_next=has_next, is_vector=is_vector)
    report = get_report(read_demonstrations(write_rows(rows), gym.make(env_id)))
    assert report["episodes"] == sum(row["done"] for row in rows)
    assert report["dropped"].get("reset steps of a vector env", {"rows": 0})["rows"] == is_vector * (
        report["episodes"] - 1
    )
    assert report["terminated"] == (0 if env_id in ("Taxi-v4", "MountainCar-v0") else report["episodes"])


def test_values_far_outside_the_bounds_are_refused():
    write_rows([row | {"x": row["x"] * 100} for row in record_env("MountainCar-v0", has_next=False)])
    env, options = gym.make("MountainCar-v0"), {"columns": {"observations": ["w", "x"]}}
    (fix,) = list_fixes("log.csv", "`x` ranges from .* far outside", env, **options)
    assert len(read_demonstrations("log.csv", env, **options, **fix)) == 5


def test_unfilled_buffer_rows_are_dropped():
    arrays = {
        "obs": np.linspace(1, 2, 8).reshape(4, 2),
        "action": [0, 1, 1, 0],
        "reward": [1] * 4,
        "terminal": [0, 0, 0, 1],
    }
    np.savez("log.npz", **{name: np.concatenate([array, np.zeros_like(array)]) for name, array in arrays.items()})
    assert get_report(read_demonstrations("log.npz"))["dropped"] == {
        "unfilled rows of a buffer": {"rows": 4, "reward": 0}
    }


def test_json_lines_keep_long_ids_and_nested_observations():
    records = (
        {"episode": 2**70 + n // 2, "obs": {"x": n, "v": [0.5, n]}, "action": 0, "terminated": n % 2} for n in range(4)
    )
    Path("log.jsonl").write_text("\n".join(map(json.dumps, records)))
    first, second = read_demonstrations("log.jsonl")
    assert second.observations[0].tolist() == [2, 0.5, 2] and first.metadata.observation_names == [
        "obs.x",
        "obs.v[0]",
        "obs.v[1]",
    ]


def test_unsupported_formats_are_named():
    Path("buffer.pkl").write_bytes(pickle.dumps({"observations": [1]}))
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
    np.save("array.npy", np.zeros(3))
    Path("wide.csv").write_text("x,action\n1,0\n", encoding="utf-16")
    for name, kind in (
        ("buffer.pkl", "pickle"),
        ("book.xlsx", "workbook"),
        ("array.npy", "single"),
        ("wide.csv", "UTF-16"),
    ):
        with pytest.raises(UserError, match=f"it is (a )?{kind}"):
            read_demonstrations(name)


OBSERVATIONS = np.float32([[1, 2], [3, 4], [5, 6], [7, 8], [9, 10]])
FLAT = {
    "observations": OBSERVATIONS,
    "actions": [0, 1, 1, 0, 1],
    "rewards": [1, 2, 3, 4, 5],
    "terminals": [0, 1, 0, 0, 0],
}
HDF5_LAYOUTS = {
    "d4rl": FLAT | {"timeouts": [0, 0, 0, 0, 1], "infos/qpos": OBSERVATIONS, "metadata/algorithm": "SAC"},
    "d3rlpy 1": FLAT | {"episode_terminals": [0, 1, 0, 0, 1], "discrete_action": True, "version": "1.0"},
    "d3rlpy 2": {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 2, "version": "2.1"}
    | {"observations_0": OBSERVATIONS[:2], "actions_0": [[0], [1]], "rewards_0": [[1], [2]], "terminated_0": True}
    | {
        "observations_1": OBSERVATIONS[2:],
        "actions_1": [[1], [0], [1]],
        "rewards_1": [[3], [4], [5]],
        "terminated_1": False,
    },
}


@pytest.mark.parametrize("layout", HDF5_LAYOUTS)
def test_hdf5_layouts(layout, needs):
    with needs("h5py").File("log.h5", "w") as file:
        file.update(HDF5_LAYOUTS[layout])
    first, second = read_demonstrations("log.h5")
    assert (first.rewards.tolist(), first.terminated, second.rewards.tolist(), second.terminated) == (
        [1, 2],
        True,
        [3, 4],
        False,
    )
    assert np.array_equal(second.observations, OBSERVATIONS[2:])


@pytest.mark.parametrize("kind", ["link", "storage", "virtual", "filter"])
def test_hdf5_never_opens_another_file_or_a_plugin(kind, needs):
    h5py = needs("h5py")
    with h5py.File("log.h5", "w") as file:
        file.update(FLAT)
        if kind == "link":
            file["extra"] = h5py.ExternalLink("other.h5", "data")
        elif kind == "storage":
            file.create_dataset("extra", (5,), "u1", external=[("other.bin", 0, 5)])
        elif kind == "virtual":
            (layout := h5py.VirtualLayout((5,), "u1"))[:] = h5py.VirtualSource("other.h5", "data", (5,))
            file.create_virtual_dataset("extra", layout)
        else:
            file.create_dataset("extra", (5,), "u1", compression=32015, allow_unknown_filter=True)
    with pytest.raises(UserError, match=r"`extra` .*(another file|filter plugin)"):
        read_demonstrations("log.h5")


def test_shared_cases(zoo, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "."])
    runpy.run_path(zoo.parent.parent / "cases" / "write_logs.py")
    for name in "final_reward", "missing_at_start", "thousands", "reward_leak", "cost_stream":
        assert all(read_demonstrations(f"{name}.csv", **fix) for fix in list_fixes(f"{name}.csv", "next to `path`"))
    widths = dict.fromkeys(["clean", "sorted_by_action", "newest_first", "duplicate_row", "long_ids", "sparse_ids"], 2)
    for name, width in (widths | dict.fromkeys(["state_prefix", "next_prefix", "currency", "numpy_repr"], 3)).items():
        episodes = read_demonstrations(f"{name}.csv", ends="terminated")
        assert [episode.observations.shape for episode in episodes] == [(9, width)] * 12
        assert all((np.diff(episode.observations[:-1, 0]) == 1).all() for episode in episodes)
    for name, count in ("autoreset", 5), ("zero_padded", 1):
        episodes = read_demonstrations(f"{name}.npz", gym.make("MountainCar-v0"))
        assert [(len(episode.actions), episode.terminated) for episode in episodes] == [(200, False)] * count
