"""Seed streams, where episode i has the seed `derive_start_seed(...) + i`, and the global random generators."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

STREAMS = ("training", "demonstrations", "validation", "test")
_RANGE = 1 << 29


def derive_start_seed(seed: int, stream: str, variant: int = 0) -> int:
    """Each stream has a range of its own, so no test episode of any run is a training episode of another."""
    index = STREAMS.index(stream)
    offset = int(np.random.SeedSequence([seed, index, variant]).generate_state(1)[0])
    return index * _RANGE + offset % (_RANGE // 2)


class GlobalGenerator(NamedTuple):
    """A process-wide random generator, from which hand-written envs and rules often draw."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def list_global_generators() -> list[GlobalGenerator]:
    """Return Python's and NumPy's generators, and torch's if torch has been imported."""
    generators = [
        GlobalGenerator(random.getstate, random.setstate, random.seed),
        GlobalGenerator(np.random.get_state, np.random.set_state, lambda seed: np.random.seed(seed % (1 << 32))),
    ]
    if torch := sys.modules.get("torch"):
        for generator in torch.default_generator, *torch.cuda.default_generators:
            generators.append(GlobalGenerator(generator.get_state, generator.set_state, generator.manual_seed))
    return generators


@contextlib.contextmanager
def isolate_global_generators(seed: int | None = None) -> Iterator[None]:
    """Restore the global generators on exit. If `seed` is given, seed them on entry."""
    saved_states = [(generator, generator.get_state()) for generator in list_global_generators()]
    try:
        if seed is not None:
            for generator, _ in saved_states:
                generator.seed(int(seed))
        yield
    finally:
        for generator, state in saved_states:
            generator.set_state(state)
