"""Reads the named arrays of an .npz or HDF5 file. Pickles, external data and filter plugins are never loaded."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.archives import UNPACKED_LIMIT, open_zip, parse_array, read_member
from ..core.errors import UserError, require
from .numbers import Column, parse_column
from .tables import Table

# Deflate, shuffle, Fletcher-32, szip, n-bit, scale-offset and h5py's LZF. Any other would be loaded as a plugin.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}


def _add_array(table: Table, name: str, array: np.ndarray) -> None:
    if array.dtype.names:
        for field_name in array.dtype.names:
            _add_array(table, f"{name}.{field_name}" if field_name in table.columns else field_name, array[field_name])
    elif array.ndim == 0:
        table.unreadable[name] = "is a single value"
    elif array.dtype.kind in "biuf":
        table.columns[name] = Column(array)
    elif array.dtype.kind in "USM" and array.ndim == 1:
        table.columns[name] = parse_column(name, pa.chunked_array([array.astype(str)], pa.string()), None, ".")
    else:
        table.unreadable[name] = f"has the type {array.dtype}"


def read_npz(path: Path) -> Table:
    table = Table({})
    with open_zip(path) as archive:
        if not (members := [name for name in archive.namelist() if name.endswith(".npy")]):
            raise UserError(
                f"it is a zip archive without arrays ({', '.join(archive.namelist()):.100}); unpack it first"
            )
        for member in members:
            if b"'|O'" in (content := read_member(archive, member)).partition(b"\n")[0]:
                table.unreadable[member.removesuffix(".npy")] = "is a pickle, which is never loaded"
            else:
                _add_array(table, member.removesuffix(".npy"), parse_array(content))
    return table


def iter_datasets(file: Any) -> Iterator[tuple[str, Any]]:
    """Yield the datasets of an open h5py file. Raise a UserError for any that needs another file or a plugin."""
    h5py, links = require("h5py", "minari"), list[tuple[str, object]]()
    file.visititems_links(lambda name, link: links.append((name, link)))  # follows hard links only
    for name, link in links:
        if isinstance(link, h5py.ExternalLink):
            raise UserError(f"`{name}` links to another file, which is never opened; copy the data into this file")
    for name, _ in links:
        if isinstance(dataset := file.get(name), h5py.Dataset):
            properties = dataset.id.get_create_plist()
            filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
            if dataset.is_virtual or dataset.external:
                raise UserError(f"`{name}` is stored in another file, which is never opened; copy it into this file")
            if plugins := filters - _BUILT_IN_FILTERS:
                raise UserError(f"`{name}` needs the HDF5 filter plugin {min(plugins)}; save it with gzip compression")
            yield name, dataset


def _join_d3rlpy_episodes(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """d3rlpy 2 stores `KEY_EPISODE`, and `KEY_EPISODE_PART` for a tuple of observations."""
    parts: dict[str, dict[int, np.ndarray]] = {}
    for name in [name for name in arrays if name.rpartition("_")[2].isdecimal()]:
        key, _, suffix = name.partition("_")
        episode, _, part = suffix.partition("_")
        if episode.isdecimal():
            parts.setdefault(f"{key}_{part}" if part else key, {})[int(episode)] = np.atleast_1d(arrays.pop(name))
    episodes = range(int(arrays["num_episodes"]))
    joined = {key: np.concatenate([by_episode[index] for index in episodes]) for key, by_episode in parts.items()}
    lengths = np.array([len(parts["actions"][index]) for index in episodes])
    return arrays | joined | {"episode_lengths": lengths, "truncated": joined["terminated"] == 0}


def read_hdf5(path: Path) -> Table:
    """Read the flat arrays of D4RL and d3rlpy 1, or the episodes of d3rlpy 2."""
    with require("h5py", "minari").File(path, "r") as file:
        datasets = dict(iter_datasets(file))
        if "episode_0/actions" in datasets:
            raise UserError("it is part of a Minari dataset; read its directory with the source `minari`")
        if sum(math.prod(data.shape or ()) * data.dtype.itemsize for data in datasets.values()) > UNPACKED_LIMIT:
            raise UserError(f"it unpacks to more than the limit of {UNPACKED_LIMIT:,} bytes")
        arrays = {name: np.asarray(dataset[()]) for name, dataset in datasets.items()}
    if "num_episodes" in arrays and "actions_0" in arrays:
        arrays = _join_d3rlpy_episodes(arrays)
    table = Table({})
    for name, array in arrays.items():
        _add_array(table, name, array)
    return table
