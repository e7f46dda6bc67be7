"""Which config changes `resume` accepts. Any other would continue a different run from this run's state."""

from pathlib import Path

from ..config.document import Document
from ..core.errors import UserError
from ..core.records import Values
from ..storage.manifest import Manifest, flatten_config

_CHANGEABLE_KEYS = ("steps", "episodes", "plugins", "checkpoint_seconds", "tensorboard")
_ABSENT = "absent"


def _is_changeable(key: str, old: object, new: object, manifest: Manifest) -> bool:
    is_file = key in manifest.inputs or ":" in str(old)
    names_same_file = is_file and Path(str(new)).name == Path(str(old)).name
    adds_time_limit = key == "env.max_episode_steps" and old is None
    return key.partition(".")[0] in _CHANGEABLE_KEYS or names_same_file or adds_time_limit


def check_resume_changes(stored: Document, overrides: Values, manifest: Manifest) -> None:
    """Refuse an override, or an edit to the `stored` config.yaml since training, of a key that must not change."""
    reason = f"is not allowed; `resume` can change only {', '.join(_CHANGEABLE_KEYS)}"
    current = dict(flatten_config(stored.data))
    for key, value in overrides.items():
        if not _is_changeable(key, current.get(tuple(key.split("."))), value, manifest):
            raise UserError(f"changing {key} {reason}")
    trained = dict(flatten_config(manifest.config)) if manifest.config else current
    for keys in current | trained:
        old, new = trained.get(keys, _ABSENT), current.get(keys, _ABSENT)
        if repr(old) != repr(new) and old != new and not _is_changeable(".".join(keys), old, new, manifest):
            raise UserError(f"{stored.locate(keys)} was {old} in training and is now {new}. That change {reason}")
