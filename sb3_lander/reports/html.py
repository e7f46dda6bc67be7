"""Validates the output path of an HTML page, and renders its template."""

from pathlib import Path

import jinja2

from ..core.errors import UserError
from ..core.files import StrPath, check_output_path, write_text
from ..core.records import describe_score

# The first lines of frame.html, in every release. A user's page that only embeds a report does not begin with them.
_PAGE_HEADER = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="generator" content="sb3-lander">"""


def resolve_page_path(out: StrPath) -> Path:
    """Return the path for `out`. An existing file is accepted only if it is a page that sb3-lander wrote."""
    page = check_output_path(out, (".html",), overwrite=True)
    if page.exists() and not page.read_bytes().startswith(_PAGE_HEADER):
        raise UserError(f"{page} exists and is not a report; choose another --out")
    return page


def _format_number(value: object, format_spec: str | None = None) -> str:
    if not isinstance(value, int | float):
        return "\N{EN DASH}"
    return format(value, format_spec) if format_spec else describe_score(value)


def render_page(page: Path, template: str, **values: object) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["format_number"] = _format_number
    write_text(page, environment.get_template(template).render(values))
