from types import SimpleNamespace

import pytest

from sb3_lander import UserError, unpack_state
from sb3_lander.core.object_state import capture_object, restore_object


class Counter:
    not_in_checkpoints = ("_count", "_statistics")

    def __init__(self, count=0):
        self._count = count

    def state_dict(self):
        return {"count": self._count}

    def load_state_dict(self, state):
        (self._count,) = unpack_state(state, "count")

    def load_legacy_state(self, attributes):
        self._count = attributes["_statistics"]["counts"][0]


class LabelledCounter(Counter):
    not_in_checkpoints = ("cache",)


def test_subclass_attributes_are_reflected_beside_the_state_dict():
    source, target = LabelledCounter(3), LabelledCounter()
    source.label, source.cache = "a", [1]
    restore_object(target, saved := capture_object(source))
    assert vars(target) == {"_count": 3, "label": "a"} and "_count" not in saved


def test_reflected_checkpoint_reaches_load_legacy_state_as_plain_data():
    saved = capture_object(SimpleNamespace(label="a", _statistics=SimpleNamespace(counts=(7, 8))))
    restore_object(target := LabelledCounter(), saved)
    assert vars(target) == {"_count": 7, "label": "a"}


def test_unknown_state_key_is_rejected(monkeypatch):
    monkeypatch.setattr(Counter, "state_dict", lambda self: {"total": 1})
    with pytest.raises(UserError, match=r"keys \['total'\], expected \['count'\]"):
        restore_object(Counter(), capture_object(Counter()))
