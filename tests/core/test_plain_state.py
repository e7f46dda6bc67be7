import functools
import json
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sb3_lander.core.archives import join_arrays, split_arrays
from sb3_lander.core.plain_state import capture_attributes, restore_attributes


class Counter:
    def __init__(self, count=0):
        self.count, self.function = count, abs


def transfer_state(source, target):
    arrays = {}
    text = json.dumps(split_arrays(capture_attributes(source), arrays))
    restore_attributes(target, join_arrays(json.loads(text), arrays))
    return target


def test_changed_immutable_values_are_restored():
    source = SimpleNamespace(
        seen=frozenset({1, (2, "a")}), window=range(2, 9, 3), rows=slice(4), kinds=frozenset({int})
    )
    target = SimpleNamespace(seen=frozenset(), window=range(0), rows=slice(0), kinds=frozenset({int}))
    assert transfer_state(source, target) == source and type(target.seen) is frozenset


@pytest.mark.parametrize(
    "shared",
    [[1], {"a": 1}, {1}, deque([1]), np.ones(2), torch.ones(2), Counter(1), np.random.default_rng(1)],
    ids=type,
)
def test_attributes_that_share_an_object_still_do(shared):
    source = SimpleNamespace(first=shared, nested={"items": [shared]}, other=[1], equal=[1])
    target = transfer_state(source, SimpleNamespace())
    assert target.first is target.nested["items"][0] and type(target.first) is type(shared)
    assert target.other == target.equal == [1] and target.other is not target.equal


def test_attribute_set_after_construction_refers_to_live_object():
    source = SimpleNamespace(best=None, pool=[Counter(1), Counter(2)])
    source.best = source.pool[1]
    target = transfer_state(source, SimpleNamespace(best=None, pool=[Counter(), Counter()]))
    assert target.best is target.pool[1] and vars(target.best) == {"count": 2, "function": abs}


def test_attributes_that_stopped_sharing_an_object_are_separate():
    initial = Counter()
    target = transfer_state(SimpleNamespace(old=Counter(1), new=Counter(2)), SimpleNamespace(old=initial, new=initial))
    assert (target.old.count, target.new.count) == (1, 2)


@pytest.mark.parametrize("bind", [lambda items: items.append, lambda items: functools.partial(list.append, items)])
def test_bound_function_still_writes_to_its_attribute(bind):
    source, target = (SimpleNamespace(items=items, add=bind(items)) for items in ([1], []))
    transfer_state(source, target).add(2)
    assert target.items == [1, 2]


def test_checkpoint_without_references_keeps_initial_sharing():
    saved = ["of", [__name__, "Counter"], ["object", {"count": 3}]]
    target = SimpleNamespace(first=(initial := Counter()), second=initial)
    restore_attributes(target, {"first": saved, "second": saved, "items": ["list", 1]})
    assert target.first is target.second and (target.first.count, target.items) == (3, [1])
