"""The tables and figures of docs/paper.md, from the committed results. Nothing is trained."""

from argparse import Namespace
from collections.abc import Iterator

from ..processes import ROOT, format_table_row
from . import claims, figures

RESULTS_PATH = ROOT / "docs" / "paper" / "results.npz"


def format_tables(study: claims.Study) -> Iterator[str]:
    for header, *rows in claims.build_tables(study):
        yield "\n".join([format_table_row(header), "|---" * len(header) + "|", *map(format_table_row, rows)])


def main(options: Namespace) -> None:
    study = claims.read_study(RESULTS_PATH)
    print(*format_tables(study), sep="\n\n")
    figures.save_figures(study, RESULTS_PATH.parent)
