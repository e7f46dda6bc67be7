"""Reads the arrays in a pickle without importing or calling anything that it names."""

import base64
import io
import math
import pickle
import pickletools
from collections.abc import Iterator, Mapping
from typing import IO, Any, Self, override

import numpy as np

from ..core.archives import UNPACKED_LIMIT, open_zip, read_member
from ..core.errors import UserError

_OPCODE_LIMIT = 500_000
_STORAGES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}
_STORAGES |= {"IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1", "ByteStorage": "u1", "BoolStorage": "?"}


class Inert:
    """Replaces every class in a pickle, and records the arguments, state and items that it is given."""

    module = name = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[str, Inert]

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, {}
        return self

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: str, value: Inert) -> None:
        self.entries[key] = value

    def __call__(self, *arguments: object) -> Inert:
        return Inert(*arguments)

    def extend(self, values: object) -> None:
        pass


class _InertUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"module": module, "name": name})

    @override
    def persistent_load(self, persistent_id: object) -> object:
        return persistent_id


def load(stream: IO[bytes]) -> Any:
    """Read one pickle. A scan comes first, because the unpickler allocates whatever a length or index asks for."""
    start = stream.tell()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if count > _OPCODE_LIMIT or (opcode.name.endswith("PUT") and argument > _OPCODE_LIMIT):  # type: ignore[operator]
            raise UserError(f"a pickle in it exceeds the limit of {_OPCODE_LIMIT:,} values")
    length = stream.tell() - start
    stream.seek(start)
    return _InertUnpickler(io.BytesIO(stream.read(length)), encoding="latin1").load()


def _read_dtype(pickled: Inert | str) -> np.dtype:
    dtype = np.dtype(pickled if isinstance(pickled, str) else pickled.arguments[0])
    if dtype.kind not in "biuf":
        raise UserError(f"expected a numeric array, got dtype {dtype}")
    return dtype


def read_array(pickled: Any) -> np.ndarray:
    """Convert a pickled NumPy array or scalar, or plain numbers, to an array."""
    match pickled:
        case Inert(name="array", arguments=(values, dtype)):
            return np.array(values, _read_dtype(dtype))
        case Inert(name="full", arguments=(shape, values)):
            return np.broadcast_to(read_array(values), shape)
        case Inert(name="scalar", arguments=(dtype, content)):
            return np.frombuffer(content, _read_dtype(dtype)).reshape(())
        case Inert(name="_frombuffer", arguments=(content, dtype, shape, order, *_)):
            return np.frombuffer(content, _read_dtype(dtype)).reshape(shape, order="F" if order == "F" else "C")
        case Inert(name="_reconstruct", state=(_, shape, dtype, is_fortran, content)):
            return np.frombuffer(content, _read_dtype(dtype)).reshape(shape, order="F" if is_fortran else "C")
        case Inert():
            raise UserError(f"expected an array, got `{pickled.name}`")
    return np.array(pickled)


def read_state_dict(content: bytes) -> dict[str, np.ndarray]:
    """Return the tensors of a `torch.save` file by dotted path. The format before torch 1.6 is supported too."""
    stream = io.BytesIO(content)
    if content.startswith(b"PK"):
        with open_zip(stream) as archive:
            index = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            tensors = dict(_iter_tensors(load(io.BytesIO(read_member(archive, index)))))
            directory = index.removesuffix(".pkl")
            storages = {key: read_member(archive, f"{directory}/{key}") for key in _get_storage_dtypes(tensors)}
    else:
        _magic, _protocol, _system, root, order = (load(stream) for _ in range(5))
        tensors, storages = dict(_iter_tensors(root)), {}
        dtypes = _get_storage_dtypes(tensors)
        for key in order:
            storages[key] = stream.read(int.from_bytes(stream.read(8), "little") * dtypes[key].itemsize)

    arrays, dtypes, remaining_bytes = {}, _get_storage_dtypes(tensors), UNPACKED_LIMIT
    for name, tensor in tensors.items():
        (_, _, key, *_), offset, shape, strides, *_ = tensor.arguments
        size = dtypes[key].itemsize
        remaining_bytes -= math.prod(map(int, shape)) * size
        if remaining_bytes < 0 or math.prod(shape) * size > len(storages[key]) or min(offset, *strides, 0) < 0:
            raise UserError(f"it is damaged: `{name}` is larger than its data")
        arrays[name] = np.ndarray(
            shape, dtypes[key], storages[key], offset * size, [size * int(stride) for stride in strides]
        )
    return arrays


def get_entries(root: Inert | Mapping[str, Inert]) -> Mapping[str, Inert]:
    return root.entries if isinstance(root, Inert) else root


def _get_storage_dtypes(tensors: Mapping[str, Inert]) -> dict[str, np.dtype]:
    persistent_ids = (tensor.arguments[0] for tensor in tensors.values())
    return {key: np.dtype(_STORAGES[kind.name]) for _, kind, key, *_ in persistent_ids}


def _iter_tensors(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Inert]]:
    if isinstance(value, Inert) and value.name.startswith("_rebuild_tensor"):
        yield ".".join(path), value
    elif isinstance(value, Inert | dict) and len(path) < 3:  # an optimizer's state has three levels
        for key, item in get_entries(value).items():
            yield from _iter_tensors(item, (*path, str(key)))


def load_zip_entry(entry: Mapping[str, str]) -> Any:
    """Read a pickled entry of an SB3 zip's `data`."""
    return load(io.BytesIO(base64.b64decode(entry[":serialized:"])))
