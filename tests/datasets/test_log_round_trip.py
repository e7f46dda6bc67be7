"""Random episodes in random layouts, orders and number formats are read back exactly or refused."""

import csv
import datetime
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sb3_lander import UserError, read_demonstrations

NUMBER_FORMATS = [
    repr,
    "{:.3f}".format,
    "{:.8e}".format,
    "${:,.2f}".format,
    "{:,.10g}".format,
    lambda value: f"{value:.2f}".replace(".", ","),
    lambda value: f"{value:,.10g}".translate(str.maketrans(".,", ",.")),
    lambda value: f"{value:,.2f} €".translate(str.maketrans(".,", ", ")),
    lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
    lambda value: repr(np.float64(value)),
]
ID_FORMATS = [int, lambda number: 2**62 + number, "run {}".format, "1.{}".format]
DATE_FORMATS = ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M:%S"]


def generate_episodes(rng):
    def draw_numbers(count):  # multiples of 1/4, which every format holds exactly
        return [rng.randint(-scale, scale) / divisor for _ in range(count)]

    scale, divisor, width = rng.choice([9, 900, 9000]), rng.choice([1, 4]), rng.randint(1, 3)
    lengths = [rng.randint(1, 7) for _ in range(rng.randint(1, 5))]
    return [
        (
            [draw_numbers(width) for _ in range(length + 1)],
            rng.choices(range(3), k=length),
            draw_numbers(length),
            rng.random() < 0.5,
        )
        for length in lengths
    ]


def build_rows(episodes, rng, has_next):
    has_ids, order_column = rng.random() < 0.7, rng.choice(["step", "timestamp", None])
    format_id, date_format, rows = rng.choice(ID_FORMATS), rng.choice(DATE_FORMATS), []
    for number, (observations, actions, rewards, terminated) in enumerate(episodes):
        for step, action in enumerate(actions):
            time = datetime.datetime(2025, 1, 30) + datetime.timedelta(hours=7 * len(rows))
            row = {"episode": format_id(10**number)} if has_ids else {}
            row |= (
                {order_column: step if order_column == "step" else time.strftime(date_format)} if order_column else {}
            )
            for prefix, offset in [("", 0), ("next_", 1)][: 1 + has_next]:
                row |= {f"{prefix}x{index}": value for index, value in enumerate(observations[step + offset])}
            is_last = step == len(actions) - 1
            row |= {"action": action, "reward": rewards[step], "note": rng.choice(["ok", "late; wet, cold"])}
            rows.append(row | {"terminated": is_last and terminated, "truncated": is_last and not terminated})
    if order_column == "timestamp" or (order_column and has_ids):
        rows += rng.choices(rows, k=rng.randint(0, 1))
        rows = rng.choice([rows, rows[::-1], rng.sample(rows, len(rows)), sorted(rows, key=lambda row: row["action"])])
    return rows


def write_rows(rows, rng):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    match rng.choice(["csv", "csv", "csv", "jsonl", "parquet", "npz"]):
        case "jsonl":
            Path("log").write_text("".join(json.dumps(row) + "\n" for row in rows))
        case "parquet":
            pyarrow.parquet.write_table(pa.table(columns), "log")
        case "npz":
            with Path("log").open("wb") as file:
                np.savez(file, **columns)
        case _:
            format_number = rng.choice(NUMBER_FORMATS)
            numbers = [format_number(cell) for row in rows for cell in row.values() if type(cell) is float]
            # Between commas, 7.598 is a decimal number by convention, unless a decimal comma shows otherwise.
            is_point_grouped = format_number(7598.0) == "7.598" and not any("," in number for number in numbers)
            with Path("log").open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
                writer = csv.writer(
                    file,
                    delimiter=rng.choice(";;\t|" if is_point_grouped else ",;\t|"),
                    lineterminator=rng.choice(["\n", "\r\n", "\r\r\n"]),
                )
                writer.writerows(
                    [*rng.choice([[], [["Report"], []], [["Plant", "North"], ["Year", 2025]]]), list(columns)]
                )
                writer.writerows(
                    [format_number(cell) if type(cell) is float else cell for cell in row.values()] for row in rows
                )


def list_expected(episodes, has_next):
    for observations, actions, rewards, terminated in episodes:
        if has_next:
            yield observations, actions, rewards, terminated
        elif terminated:
            yield [*observations[:-1], observations[-2]], actions, rewards, True
        elif len(actions) > 1:
            yield observations[:-1], actions[:-1], rewards[:-1], False


def test_random_logs_are_read_exactly_or_refused(seeds=(*range(400), 1184, 2860)):
    refusals = []
    for seed in seeds:
        rng = random.Random(seed)
        episodes, has_next = generate_episodes(rng), rng.random() < 0.5
        write_rows(build_rows(episodes, rng, has_next), rng)
        try:
            actual = read_demonstrations("log")
        except UserError as error:
            assert isinstance(error.__cause__, UserError), (seed, error)  # not a crash
            refusals.append((seed, str(error)))
            continue
        actual = [
            (item.observations.tolist(), item.actions.tolist(), item.rewards.tolist(), item.terminated)
            for item in actual
        ]
        assert sorted(actual) == sorted(list_expected(episodes, has_next)), seed
    assert len(refusals) < len(seeds) / 10, refusals
