"""Logs as pandas, NumPy, spreadsheets and RL libraries write them."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from sb3_lander import UserError, read_demonstrations

RNG = np.random.default_rng(0)
LENGTHS = [7, 12, 9, 15, 8, 11, 10, 13]
COUNT, EPISODES = sum(LENGTHS), np.repeat(np.arange(8), LENGTHS)
STEPS, IS_LAST = np.concatenate([np.arange(length) for length in LENGTHS]), np.diff(EPISODES, append=8) > 0
STOCK, HEAT, REWARDS = RNG.integers(-400, 400, (3, COUNT)) / 4
ACTIONS, SHUFFLED = RNG.integers(3, size=COUNT), RNG.permutation(COUNT)
COLUMNS = {"episode": EPISODES, "stock": STOCK, "heat": HEAT, "action": ACTIONS, "reward": REWARDS, "done": IS_LAST}
TOTALS = np.concatenate([part.cumsum() for part in np.split(REWARDS, np.cumsum(LENGTHS)[:-1])])
RETURNS = TOTALS[IS_LAST][EPISODES]


def write_csv(changes, order=range(COUNT), delimiter=","):
    columns = {name: values for name, values in (COLUMNS | changes).items() if values is not None}
    with Path("log").open("w", newline="") as file:
        rows = ([values[index] for values in columns.values()] for index in order)
        csv.writer(file, delimiter=delimiter).writerows([columns, *rows])


def assert_exact(**options):
    episodes = read_demonstrations("log", **options)
    actual = sorted(np.c_[item.observations[:-1], item.actions, item.rewards].tolist() for item in episodes)
    rows = np.c_[STOCK, HEAT, ACTIONS, REWARDS]
    assert actual == sorted(rows[index == EPISODES].tolist() for index in range(8))


def get_first_fix(message, **options):
    with pytest.raises(UserError, match=message) as refusal:
        read_demonstrations("log", **options)
    return yaml.safe_load(str(refusal.value).splitlines()[1])


@pytest.mark.parametrize(
    "changes",
    [
        {"done": np.where(IS_LAST, "WAHR", "FALSCH")},
        {"done": np.where(IS_LAST, "Y", "N")},
        {"done": np.where(IS_LAST, "1.0", "")},
        {"done": [str(np.array([flag])) for flag in IS_LAST]},
        {"TimeLimit.truncated": [""] * COUNT, "global_step": range(COUNT), "action_prob": RNG.random(COUNT)},
        {"level_0": range(COUNT), "index": range(COUNT), "next_action": np.roll(ACTIONS, -1)},
        {"episode": None, "run_id": EPISODES},
        {"timestamp": 1_700_000_000 + RNG.choice([1, 1, 1, 2], COUNT).cumsum()},
        {"timestamp": 1_700_000_000_000 + RNG.choice([33, 33, 33, 900], COUNT).cumsum()},
    ],
)
def test_log_is_read_exactly(changes):
    write_csv(changes)
    assert_exact()


@pytest.mark.parametrize(
    "format_hours", [lambda n: f"{n // 24} days {n % 24:02}:00:00", datetime.timedelta(0, 3600).__mul__]
)
def test_timedeltas_order_the_rows(format_hours):
    write_csv({"time": list(map(format_hours, range(COUNT)))}, SHUFFLED)
    assert_exact()


@pytest.mark.parametrize("delimiter", " ,")
def test_savetxt_header(delimiter):
    table = np.column_stack(list(COLUMNS.values()))
    np.savetxt("log", table, delimiter=delimiter, header=delimiter.join(COLUMNS))
    assert_exact()


@pytest.mark.parametrize("orient", ["list", "columns", "index", "split", "table"])
def test_json_orients_of_pandas(orient):
    lists = {name: values.tolist() for name, values in COLUMNS.items()}
    rows = list(zip(*lists.values(), strict=True))
    records = [dict(zip(lists, row, strict=True)) for row in rows]
    documents = {
        "list": lists,
        "columns": {name: dict(enumerate(values)) for name, values in lists.items()},
        "index": dict(enumerate(records)),
        "split": {"columns": list(lists), "index": list(range(COUNT)), "data": rows},
        "table": {"schema": {"fields": []}, "data": records},
    }
    Path("log").write_text(json.dumps(documents[orient]))
    assert_exact()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"so_far": TOTALS}, "running total"),
        ({"to_go": RETURNS - TOTALS + REWARDS}, "from its row on"),
        ({"result": RETURNS}, "return of its episode"),
        ({"order_size": np.array([0, 50, 20])[ACTIONS]}, "restates the action"),
        ({"stock_change": np.diff(STOCK, append=0)}, "change of `stock`"),
        ({"done": None, "game_over": IS_LAST}, "suggests an end flag"),
        ({"reward": None, "score": REWARDS}, "suggests a reward"),
        ({"heat": None, "state_2": HEAT}, "state_2 alone"),
    ],
)
def test_first_fix_of_a_doubtful_column_reads_the_log_exactly(changes, message):
    write_csv(changes)
    assert_exact(**get_first_fix(message))


@pytest.mark.parametrize(
    "changes",
    [
        {"cash": 100 + TOTALS - REWARDS},
        {"earned": TOTALS - REWARDS},
        {"stock_change": np.diff(STOCK, prepend=0)},
        {"velocity": np.diff(STOCK, append=0)},
        {"previous_order": np.roll(ACTIONS, 1)},
        {"day": np.arange(COUNT) % 7, "week": np.arange(COUNT) // 7},
        {"term": RNG.choice([12, 36], COUNT), "done": None, "terminated": IS_LAST},
    ],
)
def test_columns_known_before_the_action_are_observations(changes):
    write_csv(changes)
    extra_names = [name for name in changes if name not in ("done", "terminated")]
    assert read_demonstrations("log")[0].metadata.observation_names == ["stock", "heat", *extra_names]


def test_several_costs_are_added():
    write_csv({"reward": None, "holding_cost": STOCK * HEAT, "order_cost": -REWARDS - STOCK * HEAT})
    assert_exact(**get_first_fix("`order_cost` suggests a cost", columns={"cost": "holding_cost"}))


def test_shuffled_rows_are_sorted_by_the_pandas_index():
    write_csv({"": range(COUNT)}, SHUFFLED)
    assert_exact(**get_first_fix("not in the order of `Unnamed"))


@pytest.mark.parametrize(
    ("changes", "order", "message"),
    [
        ({}, SHUFFLED, "shuffled"),
        ({"day": STEPS}, SHUFFLED, "not in the order of `day`"),
        ({"episode": None}, REWARDS.argsort(), "sorted by reward"),
        ({"episode": EPISODES % 4, "done": None}, range(COUNT), "recur in separate blocks"),
        ({"reward": np.where(STEPS, REWARDS, np.nan)}, range(COUNT), "previous row's action"),
        ({"done": np.where(IS_LAST, "1", np.where(STEPS, "0", ""))}, range(COUNT), "line 2: `done`"),
        ({"action": np.array(["buy", "hold", "sell"])[ACTIONS]}, range(COUNT), "holds text"),
        ({"obs": [str(np.arange(2000))] * COUNT}, range(COUNT), "tolist"),
    ],
)
def test_log_that_would_be_misread_is_refused(changes, order, message):
    write_csv(changes, order)
    with pytest.raises(UserError, match=message):
        read_demonstrations("log", drop_invalid_rows=True, ends="terminated")


def test_appended_table_with_reordered_columns_is_refused():
    write_csv({})
    text = Path("log").read_text()
    Path("log").write_text(text + text.replace("stock,heat", "heat,stock"))
    with pytest.raises(UserError, match="header changes"):
        read_demonstrations("log", drop_invalid_rows=True)


def test_id_does_not_show_the_decimal_mark():
    Path("log").write_text("batch;x;action;reward;done\n1.1;6.232;0;5.381;1\n")
    assert get_first_fix("ambiguous", columns={"episode": "batch"}) == {"decimal": "."}


def save_arrays(**arrays):
    with Path("log").open("wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("env_count", [1, 2, 5])
def test_arrays_of_a_replay_buffer_are_read_by_env(env_count):
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env

    model = DQN("MlpPolicy", make_vec_env("CartPole-v1", env_count), buffer_size=1000, learning_starts=1000, seed=0)
    buffer = model.learn(80 * env_count).replay_buffer
    names = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
    save_arrays(**{name: getattr(buffer, name) for name in names})
    episodes = read_demonstrations("log")
    for name, part in ("observations", slice(-1)), ("next_observations", slice(1, None)):
        expected = getattr(buffer, name)[:80].swapaxes(0, 1).reshape(-1, 4)
        np.testing.assert_array_equal(np.concatenate([item.observations[part] for item in episodes]), expected)
    assert sum(item.terminated for item in episodes) == buffer.dones.sum()


def test_axes_that_may_be_steps_and_envs_are_confirmed():
    save_arrays(obs=RNG.random((30, 4, 2)), actions=RNG.integers(2, size=(30, 4, 1)), rewards=np.ones((30, 4)))
    assert len(read_demonstrations("log", **get_first_fix("steps and envs"))) == 30


@pytest.mark.parametrize("rewards", [{}, {"rewards": REWARDS}])
def test_one_hot_actions_are_not_read_as_episodes(rewards):
    save_arrays(obs=RNG.random((COUNT, 4)), actions=np.eye(3)[ACTIONS], **rewards)
    with pytest.raises(UserError, match="one discrete action per step"):
        read_demonstrations("log")


@pytest.mark.filterwarnings("error")
def test_half_precision_arrays():
    save_arrays(**COLUMNS | {"stock": STOCK.astype(np.float16)})
    assert_exact()


def test_quoted_cell_may_span_lines():
    write_csv({"note": ["late,\nwet"] * COUNT})
    assert_exact()
