"""One log, written in the many ways that people have it, gives the same episodes."""

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_lander import UserError, read_demonstrations

# Two steps that terminate, then three that are truncated.
ALL_OBSERVATIONS = np.float32([[0.5, 1], [1.5, 2], [2.5, 3], [7, 0], [8, 1], [9, 2], [10, 3]])
CURRENT, NEXT = ALL_OBSERVATIONS[[0, 1, 3, 4, 5]], ALL_OBSERVATIONS[[1, 2, 4, 5, 6]]
ACTIONS, REWARDS = np.array([0, 1, 2, 1, 0]), np.array([1.5, -1, 0, 2, 3])
TERMINATED, TRUNCATED, IDS = np.array([0, 1, 0, 0, 0]), np.array([0, 0, 0, 0, 1]), np.array([4, 4, 9, 9, 9])
EXPECTED = [
    (ALL_OBSERVATIONS[:3].tolist(), [0, 1], [1.5, -1], True),
    (ALL_OBSERVATIONS[3:].tolist(), [2, 1, 0], [0, 2, 3], False),
]
CSV = """episode,step,x,v,action,reward,next_x,next_v,terminated,truncated
4,0,0.5,1,0,1.5,1.5,2,0,0
4,1,1.5,2,1,-1,2.5,3,1,0
9,0,7,0,2,0,8,1,0,0
9,1,8,1,1,2,9,2,0,0
9,2,9,2,0,3,10,3,0,1
"""


def read(path, **options):
    return [
        (episode.observations.tolist(), episode.actions.tolist(), episode.rewards.tolist(), episode.terminated)
        for episode in read_demonstrations(path, **options)
    ]


def pad(values, first):
    return np.stack([np.concatenate([values[:first], np.zeros_like(values[:1])]), values[first:]])


class Marker:
    def __reduce__(self):
        return open, ("ran", "w")


LAYOUTS = {
    "flags": {"observations": CURRENT, "next_observations": NEXT, "terminals": TERMINATED, "timeouts": TRUNCATED},
    "ids": {"State": CURRENT, "Next_State": NEXT, "episode_id": IDS, "done": TERMINATED},
    "lengths": {"obs": ALL_OBSERVATIONS, "episode_lengths": [2, 3], "terminated": [True, False]},
    "ends": {"obs": ALL_OBSERVATIONS, "episode_ends": [2, 5], "terminated": TERMINATED},
    "imitation": {"obs": ALL_OBSERVATIONS, "indices": [2], "terminal": [True, False], "infos": np.array([Marker()])},
    "stacked": {
        "obs": pad(ALL_OBSERVATIONS, 3),
        "acts": pad(ACTIONS, 2),
        "rews": pad(REWARDS, 2),
        "dones": pad(TERMINATED, 2),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_npz_layouts(layout, tmp_path):
    np.savez("log.npz", **{"acts": ACTIONS, "rews": REWARDS} | LAYOUTS[layout])
    assert read("log.npz") == EXPECTED and not (tmp_path / "ran").exists()


@settings(max_examples=60)
@given(
    separator=st.sampled_from([",", ";", "\t", ", "]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    above=st.sampled_from(["", "\ufeff", "Last year\n\n", "# exported\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    order=st.permutations(range(5)),
)
def test_csv_dialects(separator, case, above, ending, order, tmp_path):
    header, *lines = CSV.replace(",", separator).replace(".", "," if separator == ";" else ".").splitlines()
    text = above + ending.join([case(header), *(lines[index] for index in order), ""])
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert sorted(read("log.csv")) == EXPECTED


def test_parquet_with_vectors_in_cells():
    columns = {
        "obs": list(CURRENT),
        "next_obs": list(NEXT),
        "action": ACTIONS,
        "reward": REWARDS,
        "done": TERMINATED == 1,
    }
    pyarrow.parquet.write_table(pa.table(columns), "log.parquet")
    assert read("log.parquet") == EXPECTED


def test_explicit_columns_are_reported(write, caplog):
    caplog.set_level("INFO", "sb3_lander")
    write("log.csv", CSV.replace("action", "order").replace("reward", "profit"))
    assert read("log.csv", columns={"action": "Order", "reward": "profit"}) == EXPECTED
    assert "2 episodes (1 terminated, 1 truncated), mean return 2.75" in caplog.text
    assert "rows read: 5 (reward 5.5)" in caplog.text and "observations: x, v" in caplog.text


def test_truncated_episode_without_next_observations_drops_last_row(write):
    write("log.csv", "x,action,reward,terminated\n1,0,5,0\n2,1,6,1\n3,1,7,0\n4,0,8,0\n")
    assert read("log.csv") == [([[1], [2], [2]], [0, 1], [5, 6], True), ([[3], [4]], [1], [7], False)]


def test_done_at_time_limit_is_truncation(write):
    write("log.csv", "x,action,done\n" + "1,0,0\n2,0,0\n3,0,1\n" * 2 + "1,0,1\n")
    episodes = read_demonstrations("log.csv")
    assert [episode.terminated for episode in episodes] == [False, False, True] and not episodes[0].has_rewards


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("action", "order"), "named as the action"),
        (CSV.replace("step", "rewards"), "could be the reward column"),
        (CSV.replace("7,0,2", "n/a,0,2"), "line 4: `x` must be"),
        (CSV.replace("7,0,2", "7,0,2.5"), "actions are discrete"),
        (CSV[:-6], "cut off"),
        ('x,action,note\n1,0,a\n2,1,"b\n3,1,c\n', "line 3 opens a quote"),
        ("episode,x,action\n1,0,0\n2,0,1\n2,1,1\n", "ends: terminated\n    ends: truncated"),
    ],
    ids=range(7),
)
def test_ambiguous_or_damaged_log_error_names_its_cause(text, message, write):
    with pytest.raises(UserError, match=message):
        read(write("log.csv", text))


def test_columns_that_do_not_fit_the_env(write):
    with pytest.raises(UserError, match="are 2 numbers, and the env's are 4"):
        read(write("log.csv", CSV), env=gym.make("CartPole-v1"))


def test_the_public_logs(zoo):
    human, cartpole = (
        read_demonstrations(zoo.parent / "logs" / f"{name}.npz") for name in ("human-lander", "imitation-cartpole")
    )
    for episodes, count, mean in (human, 122, -51), (cartpole, 57, 473):
        assert (len(episodes), round(np.mean([episode.rewards.sum() for episode in episodes]))) == (count, mean)
    assert not any(episode.terminated for episode in cartpole if len(episode.actions) == 500)


CART = "x,speed,angle,spin,action,reward,note\n" + "".join(f'0.1,{1 + n},0.2,2,1,3,"slow, wet"\n' for n in range(3))


def test_totals_row_and_text_column_are_skipped(write):
    (episode,) = read_demonstrations(write("log.csv", CART + "0.3,6,0.6,6,3,9,Total\n"))
    assert episode.observations[:, 1].tolist() == [1, 2, 3] and episode.observations.shape == (3, 4)


def test_columns_that_fit_the_env_only_in_another_order_are_refused(write):
    env = gym.make("CartPole-v1")
    assert read_demonstrations(write("log.csv", CART), env)
    swapped = write("swapped.csv", "x,speed,spin,angle,action\n0.1,1,2,0.2,1\n0.1,2,2,0.2,1\n")
    with pytest.raises(UserError, match=r"(?s)`spin` lies outside .*observations: \[x, speed, angle, spin\]"):
        read_demonstrations(swapped, env)
    (episode,) = read_demonstrations(swapped, env, columns={"observations": ["x", "speed", "angle", "spin"]})
    assert episode.observations[0, 3] == 2


def test_non_counter_column_t_is_an_observation(write):
    write("log.csv", "T,action,terminated\n30.5,0,0\n28,1,0\n21,1,1\n")
    assert read("log.csv") == [([[30.5], [28], [21], [21]], [0, 1, 1], [0, 0, 0], True)]


def test_gap_truncates_episode_and_keeps_its_score(write):
    rows = "".join(f"{step},{step},0,1,{int(step == 5)}\n" for step in (0, 1, 2, 4, 5))
    first, second = read_demonstrations(write("log.csv", "step,x,action,reward,terminated\n" + rows))
    assert (first.observations.ravel().tolist(), first.terminated, first.summary["score"]) == ([0, 1, 2], False, 3)
    assert (second.observations[0], second.terminated) == (4, True)


def test_rows_are_grouped_by_env(write):
    write("log.csv", "env_id,x,action,terminated\n0,1,0,0\n1,7,1,1\n0,2,0,1\n1,8,1,1\n")
    assert [episode[0] for episode in read("log.csv")] == [[[1], [2], [2]], [[7], [7]], [[8], [8]]]


def test_reversed_log_is_sorted_by_date_or_refused(write):
    write("log.csv", "date,x,action,done\n2026-03-02,1,0,1\n2026-03-01,2,0,0\n")
    assert read("log.csv") == [([[2], [1], [1]], [0, 0], [0, 0], True)]
    with pytest.raises(UserError, match="from the oldest"):
        read(write("log.csv", "episode,x,action,done\n" + "".join(f"{n},1,0,1\n{n},2,0,0\n" for n in range(4))))


def test_steps_after_an_end_flag_are_not_taken_for_padding():
    np.savez("log.npz", obs=np.arange(10.0).reshape(2, 5, 1), acts=np.zeros((2, 5)), dones=np.eye(2, 5))
    with pytest.raises(UserError, match="continue after an end flag"):
        read("log.npz")
