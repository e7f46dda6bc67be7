"""`import_zoo`: converts RL Zoo hyperparameters into a validated config."""

import logging
from pathlib import Path

from ..config import yaml_reader, zoo
from ..config.document import Document
from ..core.files import StrPath, check_output_path, write_text
from ..envs.validation import validate_config


def import_zoo(
    file: StrPath,
    out: StrPath | None = None,
    *,
    env: str | None = None,
    algorithm: str | None = None,
    overwrite: bool = False,
) -> str:
    """Convert RL Zoo hyperparameters into a config's YAML. Its leading comments list the unsupported settings."""
    path = None if out is None else check_output_path(out, (".yaml", ".yml"), overwrite)
    config, notes = zoo.convert(Path(file).expanduser(), env, algorithm)
    validate_config(Document.from_mapping(config, str(file)))
    for note in notes:
        logging.getLogger(__name__).warning(note)
    text = "".join(f"# {note.encode('unicode_escape').decode():.200}\n" for note in notes) + yaml_reader.dump(config)
    if path:
        write_text(path, text)
    return text
