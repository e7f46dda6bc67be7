"""The time and memory to read long and wide logs."""

import resource
import statistics
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from .processes import call_in_subprocess, print_row

SHAPES = (1_000_000, 8), (5_000_000, 8), (1000, 500), (1000, 2000), (1000, 8000)  # rows, observation columns


def write_log(path: str, row_count: int, column_count: int) -> None:
    """The columns' names do not mark them as observations, so the leak check runs too."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    generator = np.random.default_rng(0)
    observations = generator.standard_normal((column_count, row_count), np.float32)
    columns = {f"sensor_{index}": values for index, values in enumerate(observations)} | {
        "action": generator.integers(4, size=row_count),
        "reward": generator.standard_normal(row_count, np.float32),
        "terminated": generator.random(row_count) < 0.01,
    }
    if path.endswith(".npz"):
        np.savez(path, allow_pickle=False, **columns)
    else:
        (pyarrow.csv.write_csv if path.endswith(".csv") else pyarrow.parquet.write_table)(pa.table(columns), path)


def time_reading(path: str) -> tuple[float, float, float]:
    """Return the seconds, the CPU seconds and the peak megabytes. Imports are not timed."""
    from sb3_lander import read_demonstrations

    start, cpu_start = time.perf_counter(), time.process_time()
    read_demonstrations(path)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return time.perf_counter() - start, time.process_time() - cpu_start, megabytes


def main(options: Namespace) -> None:
    print_row("rows", "observation columns", "format", "seconds", "CPU seconds", "MB")
    for row_count, column_count in SHAPES:
        for suffix in "csv", "parquet", "npz":
            with tempfile.TemporaryDirectory() as directory:
                call_in_subprocess(
                    "logs:write_log", path := str(Path(directory, f"log.{suffix}")), row_count, column_count, cores=2
                )
                repeats = [call_in_subprocess("logs:time_reading", path, cores=2) for _ in range(options.repeats)]
            seconds, cpu_seconds, megabytes = map(statistics.median, zip(*repeats, strict=True))
            print_row(
                f"{row_count:,}",
                f"{column_count:,}",
                suffix,
                f"{seconds:.2f}",
                f"{cpu_seconds:.2f}",
                f"{megabytes:,.0f}",
            )
