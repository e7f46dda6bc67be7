"""Parses a time column into seconds."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .options import Refusal, map_columns

DAY = 86_400
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_CLOCK = r"(?i)(?:^|[\sT,]+)(?P<hour>\d+):(?P<minute>\d\d):?(?P<second>[\d.]*)\s*(?P<half>[ap]m)?\s*(?:Z|UTC)?$"
_DATE_FORMATS = ("%Y %m %d", "%Y %m", "%d %b %Y", "%b %d %Y", "%a %d %b %Y", "%a %b %d %Y", "%b %Y", "%d %b %y")


def parse_duration(duration: str) -> int:
    count, unit = re.findall(r"(\d+) ?(\w+)", duration)[0]
    return int(count) * _UNITS[unit]


def infer_unix_unit(times: np.ndarray) -> float | None:
    """Return the units per second of a Unix time between 1973 and 2286, or None for other numbers."""
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 < times[0] / unit < 1e10), None)


def _parse_dates(text: pa.ChunkedArray, date_format: str) -> np.ndarray | None:
    dates = pc.strptime(text, date_format, "s", error_is_null=True)
    seconds = np.asarray(dates.cast(pa.int64()), float)
    is_valid = not dates.null_count and pc.min(pc.year(dates)).as_py() > 1000  # %Y also takes two digits
    return seconds if is_valid else None


def _parse_clock(text: pa.ChunkedArray) -> np.ndarray:
    """Return the seconds since midnight, or 0 for a cell without a time of day."""
    *numbers, half = pc.extract_regex(text, _CLOCK).flatten()
    hour, minute, second = (np.asarray(pc.utf8_lpad(part.fill_null(""), 1, "0").cast(pa.float64())) for part in numbers)
    half = np.asarray(pc.utf8_lower(half.fill_null("")))
    return np.asarray(3600 * np.where(half == "", hour, hour % 12 + 12 * (half == "pm")) + 60 * minute + second)


def parse_times(name: str, text: pa.ChunkedArray, day_first: bool | None) -> np.ndarray:
    """Return seconds since 1970, or since midnight if the cells have no date."""
    for zone in None, "UTC":
        with contextlib.suppress(pa.ArrowInvalid):  # ISO 8601
            if not text.null_count:
                return np.asarray(text.cast(pa.timestamp("ns", zone)).cast(pa.int64())) / 1e9
    clock = _parse_clock(text)
    dates = pc.replace_substring_regex(pc.replace_substring_regex(text.fill_null("?"), _CLOCK, ""), r"[-/.,\s]+", " ")
    if pc.all(pc.match_substring_regex(dates, r"^(\d+ days?)?$")).as_py():  # a time of day, or a timedelta
        return np.asarray(
            clock + DAY * np.asarray(pc.utf8_lpad(pc.utf8_rtrim(dates, " days"), 1, "0").cast(pa.int64()))
        )
    readings = {
        is_day_first: seconds + clock
        for is_day_first, prefix in ((True, "%d %m"), (False, "%m %d"))
        for year in ("%Y", "%y")
        if day_first in (None, is_day_first) and (seconds := _parse_dates(dates, f"{prefix} {year}")) is not None
    }
    orders = {np.argsort(seconds, kind="stable").tobytes() for seconds in readings.values()}
    if len(orders) > 1:
        problem = f"the dates in `{name}`, such as {text[0].as_py()}, may have the day or the month first"
        raise Refusal(problem, {"day_first": True}, {"day_first": False})
    if readings:  # of two readings with the same order, the one with the more regular intervals
        ranks = {key: (len(np.unique(np.diff(np.unique(times)))), np.ptp(times)) for key, times in readings.items()}
        return np.asarray(readings[min(ranks, key=ranks.__getitem__)])
    for date_format in _DATE_FORMATS:
        if (seconds := _parse_dates(dates, date_format)) is not None:
            return np.asarray(seconds + clock)
    problem = f"`{name}` has an empty cell, or is not in one known date format; ISO 8601 is 2024-03-01 14:30:00"
    raise Refusal(problem, map_columns(ignore=[name]))
