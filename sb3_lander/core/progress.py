"""Progress on stderr: a bar in a terminal, and otherwise a line every few seconds."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

type ProgressCallback = Callable[[float, str], None]  # the completed fraction, and a status
_PLAIN_LINE_SECONDS = 5


@contextlib.contextmanager
def open_progress_reporter(is_visible: bool) -> Iterator[ProgressCallback]:
    if not is_visible:
        yield lambda fraction, status: None
        return
    from rich import progress as bars
    from rich.console import Console

    status_column, time_column = bars.TextColumn("{task.description}", markup=False), bars.TimeRemainingColumn()
    bar = bars.Progress(
        bars.BarColumn(20),
        status_column,
        time_column,
        bars.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        speed_estimate_period=float("inf"),  # a study's runs can take longer than rich's 30 s
    )
    is_terminal, last_print_time = sys.stderr.isatty(), -float("inf")

    def report(fraction: float, status: str) -> None:
        nonlocal last_print_time
        text = f"{fraction:4.0%}  {status}"
        if not bar.tasks:  # a resumed run's earlier progress must not enter the speed estimate
            bar.add_task(text, total=1, completed=fraction)  # type: ignore[arg-type]
        task = bar.tasks[0]
        bar.update(task.id, completed=fraction, description=text, refresh=is_terminal)
        if not is_terminal and (now := time.monotonic()) - last_print_time >= _PLAIN_LINE_SECONDS:
            last_print_time = now
            remaining = "" if task.time_remaining is None else f"  {time_column.render(task)} left"
            print(text + remaining, file=sys.stderr, flush=True)

    with bar if is_terminal else contextlib.nullcontext():
        yield report
