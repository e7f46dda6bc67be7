"""The files beside a report's page. They are recognized by content, so that no file of the user's is replaced."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import UserError, as_user_error
from ..core.files import write_bytes
from ..core.records import Values
from ..storage.episode_log import write_table
from .records import Setting, is_results_file, write_results_file

_FIGURE_NAME = re.compile(r"\d+-[\w-]*-(learning_curves|violins|diagnostics|flight_paths)(-\d+)?\.png")
_TABLE_HEADER = b"group,setting,seeds,missing"
_MATPLOTLIB_TAG = b"Software\0Matplotlib"


class ReportFiles:
    """The directory `NAME_files` beside the page `NAME.html`."""

    def __init__(self, page: Path) -> None:
        self._directory = directory = page.with_name(f"{page.stem}_files")
        self._table, self._results = directory / "table.csv", directory / "results.npz"
        with as_user_error(directory):
            self._check_replaceable(directory, is_own=directory.is_dir())
            self._check_replaceable(self._table, is_own=_read_if_file(self._table).startswith(_TABLE_HEADER))
            self._check_replaceable(self._results, is_own=is_results_file(self._results))
            page_content = _read_if_file(page)
            self._own_figures = {file for file in directory.glob("*.png") if self._is_own_figure(file, page_content)}

    def _is_own_figure(self, file: Path, page_content: bytes) -> bool:
        if not (_FIGURE_NAME.fullmatch(file.name) and (content := _read_if_file(file))):
            return False
        # The page embeds each figure, but it may have been moved away since.
        return base64.b64encode(content) in page_content or (self._results.exists() and _MATPLOTLIB_TAG in content)

    @staticmethod
    def _check_replaceable(path: Path, *, is_own: bool) -> None:
        if path.exists() and not is_own:
            raise UserError(f"{path} exists and was not written by `report`; move it, or choose another --out")

    def write(self, settings: list[Setting], table: list[Values], figures: Mapping[str, bytes]) -> None:
        """Replace the files of the previous report. `figures` holds the PNG content by file name."""
        for file in map(self._directory.joinpath, figures):
            self._check_replaceable(file, is_own=file in self._own_figures)
        self._directory.mkdir(exist_ok=True)
        write_results_file(self._results, settings)
        write_table(self._table, table)
        for file in self._own_figures:
            file.unlink()
        for name, content in figures.items():
            write_bytes(self._directory / name, content)


def _read_if_file(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
