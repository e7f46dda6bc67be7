import errno
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import time
import weakref
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_lander import RunError, UserError, load_policy, resume, train
from sb3_lander.commands import cli as command_line
from sb3_lander.storage.checkpoints import CheckpointFiles
from sb3_lander.storage.run_directory import Run
from sb3_lander.training.checkpoint_manager import CheckpointManager
from sb3_lander.training.trainer import Trainer

FAULTY_PLUGIN = '''
    """Stateful components that misbehave while a file in the working directory exists."""
    import collections, inspect, pathlib
    import gymnasium as gym, numpy as np
    from stable_baselines3.common.callbacks import BaseCallback
    from sb3_lander import hookimpl

    def should_fail(name, count, at=230):
        is_due = count == at and pathlib.Path(name).exists()
        return is_due and all(frame.function != "iterate_episode" for frame in inspect.stack(0))  # only in training

    class Novelty:
        def __init__(self):
            self.visits = collections.Counter()

        def __call__(self, step):
            self.visits[taken := (int(np.sum(step.action)), "taken")] += 1
            if should_fail("raise", self.visits.total()):
                raise KeyError("oops")
            return np.nan if should_fail("nan term", self.visits.total()) else self.visits[taken] ** -0.5

    class Sensor(gym.Wrapper):
        count = 0

        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            self.count += 1
            observation = observation * np.nan if should_fail("nan observation", self.count) else observation
            return observation, np.inf if should_fail("nan reward", self.count) else reward, *rest

    class GammaPerturber(BaseCallback):
        def _on_step(self):
            if self.n_calls % 150 == 0:
                self.model.gamma -= 0.01 * np.random.random()
            if should_fail("nan loss", self.n_calls):
                self.model.replay_buffer.rewards[:] = np.nan
            return True

    @hookimpl
    def register_reward_terms():
        return {"novelty": Novelty}

    @hookimpl
    def register_env_wrappers():
        return {"sensor": Sensor, "standardise": lambda env: gym.wrappers.NormalizeObservation(env)}

    @hookimpl
    def register_callbacks():
        return {"gamma_perturber": GammaPerturber}
'''
COMPLEX_OVERRIDES = {
    "env.options.enable_wind": True,
    "wrappers.no_fly_zone.zones": [{"x": [-2, 2], "y": 5, "radius": 1, "vx": 1}],
    "wrappers.action_delay.steps": 2,
    "wrappers.sensor_noise.std": 0.01,
    "rewards.no_fly.weight": -1,
    "demos.heuristic.episodes": 1,
    "algorithm.demo_share": 0.25,
    "algorithm.overlap": True,
    "algorithm.n_steps": 3,
    "algorithm.buffer_size": 150,
    "algorithm.learning_rate": {"start": 1e-3},
    "evaluation.average_steps": 100,
}
SMALL = {"buffer_size": 400, "learning_starts": 50, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}}
AUTO, CONTINUOUS = SMALL | {"name": "auto_dqn", "pretrain_steps": 20}, SMALL | {"train_freq": 10}


@pytest.fixture
def faulty_config(tiny, write):
    plugins = {"plugins": [write("faulty.py", FAULTY_PLUGIN)], "checkpoint_seconds": 0.02}
    return (
        tiny
        | plugins
        | {"rewards": {"novelty": {"weight": 1}}, "wrappers": {"sensor": {}}, "callbacks": {"gamma_perturber": {}}}
    )


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    """By steps where a config asks for them often. By the clock, a slow machine would write one for each rollout."""
    start_iteration, is_due, intervals = Trainer.start_iteration, CheckpointManager.is_due, weakref.WeakKeyDictionary()

    def start_iteration_by_steps(self, fraction_done):
        previous_interval, intervals[self] = intervals.get(self), self.mode.get_step() // 56
        by_steps = self.config.checkpoint_seconds < 1
        monkeypatch.setattr(
            CheckpointManager, "is_due", (lambda _: previous_interval != intervals[self]) if by_steps else is_due
        )
        start_iteration(self, fraction_done)

    monkeypatch.setattr(Trainer, "start_iteration", start_iteration_by_steps)


def train_until_fault(config, overrides=(), fault="raise", match="oops"):
    Path(fault).touch()
    with pytest.raises(RunError, match=match):
        train(config, {"checkpoint_seconds": 0.002} | dict(overrides), out="stopped")
    Path(fault).unlink()
    return Run(Path("stopped"))


@pytest.mark.parametrize(
    "overrides",
    [
        COMPLEX_OVERRIDES,
        {"wrappers.standardise": {}, "env.normalize": True, "algorithm.engine": "torch", "steps": None, "episodes": 8},
        {
            "algorithm": {
                "name": "dqn",
                "buffer_size": 90,
                "optimize_memory_usage": True,
                "replay_buffer_kwargs": {"handle_timeout_termination": False},
            }
        },
        {"algorithm": {"name": "ppo", "n_steps": 32, "n_epochs": 1}},
        {"algorithm": {"name": "a2c", "n_steps": 20}},
        {"algorithm": {"name": "q_learning"}, "env.id": "FrozenLake-v1"},
        {"algorithm": AUTO, "demos.heuristic.episodes": 1, "losses.conservative.weight": 0.1},
        {"algorithm": AUTO | {"novelty_fraction": 1}, "env.id": "Taxi-v4"},
        {"algorithm": CONTINUOUS | {"name": "sac"}, "env.id": "Pendulum-v1"},
        {"algorithm": CONTINUOUS | {"name": "td3", "noise_type": "ornstein-uhlenbeck"}, "env.id": "Pendulum-v1"},
    ],
    ids=["margin_dqn", "torch engine", "dqn", "ppo", "a2c", "q_learning", "auto_dqn", "masks", "sac", "td3"],
)
def test_a_moved_run_resumes_bit_for_bit(overrides, faulty_config, outcome, caplog):
    train_until_fault(faulty_config, overrides).path.rename("moved é")
    with caplog.at_level("INFO", "sb3_lander"):
        assert outcome(resume("moved é")) == outcome(train(faulty_config, overrides))
    assert "Resuming at step" in caplog.text and "not exact" not in caplog.text and "cannot keep" not in caplog.text


@pytest.mark.parametrize("damaged", ["newest state", "newest replay", "no checkpoint", "log"])
def test_damage_falls_back_and_ends_the_same(damaged, faulty_config, outcome, caplog):
    run = train_until_fault(faulty_config)
    if damaged == "no checkpoint":
        shutil.rmtree(run.checkpoints)
    elif damaged == "log":
        run.episodes.unlink()
    else:
        files = sorted(run.checkpoints.glob(f"{damaged.split()[1]}-*"))
        for file in files[-1:] if "newest" in damaged else files:
            content = file.read_bytes()
            file.write_bytes(
                content[: len(content) // 2]
                + bytes(byte ^ 1 for byte in content[len(content) // 2 :][:400])
                + content[len(content) // 2 + 400 :]
            )
    with caplog.at_level("INFO", "sb3_lander"):
        assert outcome(resume(run)) == outcome(train(faulty_config))
    assert ("Resuming at step" in caplog.text) == ("newest" in damaged)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"KeyError: 'oops'\n  in rewards\.novelty \(from .*faulty\.py\), faulty\.py line"),
        ("nan term", "the reward term `novelty` gave nan"),
        ("nan reward", r"a wrapper \(sensor\) gave a reward that is not finite"),
        ("nan observation", r"a wrapper \(sensor\) gave an observation that is not finite"),
        ("nan loss", "the loss or its gradient is not finite"),
    ],
)
def test_a_fault_names_its_cause_and_keeps_a_good_policy(fault, message, faulty_config):
    run = train_until_fault(
        faulty_config, {"evaluation.validation_episodes": 0, "checkpoint_seconds": 100}, fault, message
    )
    assert np.isfinite(load_policy(run).q_values(np.ones(8))).all()
    assert resume(run).is_finished()


def test_a_full_disk_leaves_a_resumable_run(faulty_config, outcome, monkeypatch):
    write, calls = np.savez, []

    def fill_disk(file, **arrays):
        calls.append(write(file, **arrays))
        if len(calls) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_disk)
        run = train_until_fault(
            faulty_config,
            fault="none",
            match="No space left on device\nAfter fixing that, run: sb3-lander resume stopped",
        )
    assert not list(run.path.rglob("*.partial.*"))
    assert outcome(resume(run)) == outcome(train(faulty_config))


def test_a_read_only_directory_is_named(tiny, monkeypatch):
    def raise_read_only_error(*arguments, **keywords):
        raise PermissionError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "mkdir", raise_read_only_error)  # permissions do not bind root
    for out in "somewhere", None:
        with pytest.raises(UserError, match=r"cannot write to .*: Read-only file system"):
            train(tiny, out=out)


def test_two_processes_cannot_write_to_one_run(faulty_config):
    with (run := train_until_fault(faulty_config)).hold_lock(), pytest.raises(UserError, match="another process"):
        resume(run)


def test_a_finished_run_is_left_alone_unless_its_budget_grows(tiny, outcome):
    constant = {"algorithm.exploration_decay": 0.9, "evaluation.validation_episodes": 0}
    run = train(tiny, constant)
    modification_time = run.result_file.stat().st_mtime_ns
    assert (
        resume(run).result_file.stat().st_mtime_ns
        == resume(run, {"steps": 100}).result_file.stat().st_mtime_ns
        == modification_time
    )
    with pytest.raises(UserError, match=r"changing algorithm\.gamma is not allowed"):
        resume(run, {"algorithm.gamma": 0.5})
    assert outcome(resume(run, {"steps": 1200})) == outcome(train(tiny, constant | {"steps": 1200}))


def test_a_finished_run_with_no_checkpoint_is_not_trained_over(tiny, outcome):
    before = outcome(run := train(tiny))
    shutil.rmtree(run.checkpoints)
    with pytest.raises(UserError, match="no usable checkpoint"):
        resume(run, {"steps": 1200})
    assert outcome(run) == before


def test_a_stock_algorithm_that_diverges_is_stopped_too(tiny):
    with pytest.raises(RunError, match="not finite"):
        train(tiny | {"algorithm": {"name": "dqn", "learning_rate": 1e30}}, out="run")
    assert np.isfinite(load_policy("run").q_values(np.ones(8))).all()


def test_a_plugin_that_raises_in_evaluation_is_named(lander_run, write, cli):
    write("faulty.py", FAULTY_PLUGIN.replace("self.count += 1", "self.count += 1 // (self.count < 20)"))
    completed = cli("eval", lander_run.path, "--set=plugins=[faulty.py]", "--set=wrappers.sensor={}")
    assert completed.code == 1 and "in wrappers.sensor" in completed.err


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_signals_and_kills_at_random_moments_change_nothing(tiny, write, outcome):
    config = write("run.yaml", yaml.dump(tiny | {"steps": 4000, "checkpoint_seconds": 0}))
    overrides = COMPLEX_OVERRIDES | {"algorithm.train_freq": 8, "algorithm.pretrain_steps": 3000}
    expected = outcome(train(config, overrides | {"checkpoint_seconds": 100}))
    run, generator = Run(Path("killed")), random.Random(0)

    def find_newest_state():
        return max(run.checkpoints.glob("state-*"), default=None)

    def main(arguments):
        sys.argv, sys.stderr = ["sb3-lander", *map(str, arguments)], Path("err").open("w")  # noqa: SIM115
        command_line.main()

    command = ["train", config, "--out", run.path, *(f"--set={key}={value}" for key, value in overrides.items())]
    for number, signal_number in enumerate((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)):
        before = find_newest_state()
        # A fork, because a new interpreter would take seconds to import torch.
        (process := multiprocessing.get_context("fork").Process(target=main, args=[command])).start()
        while process.is_alive() and (find_newest_state() == before if number else not run.exists()):
            time.sleep(0.005)
        time.sleep(generator.uniform(0, 0.05))
        os.kill(process.pid, signal_number)
        process.join()
        err = Path("err").read_text()
        if signal_number == signal.SIGKILL:
            assert process.exitcode == -signal_number, err
        else:
            assert process.exitcode == 130 and "sb3-lander resume killed" in err
        command = ["resume", run.path]
    assert outcome(resume(run, {"checkpoint_seconds": 100})) == expected


def test_damage_that_every_checkpoint_shares_loses_only_its_transitions(faulty_config, caplog):
    run = train_until_fault(faulty_config)
    for file in sorted(run.checkpoints.glob("replay-*"))[:-1]:
        file.write_text("?")
    with caplog.at_level("INFO", "sb3_lander"):
        assert resume(run).result["steps"] == 600
    assert re.search(r"Lost [1-9]\d* of the replay buffer's \d+ transitions", caplog.text)
    assert "Resuming at step" in caplog.text


def test_remaining_transitions_stay_in_order_through_later_checkpoints():
    def fill_buffer(buffer, rows):
        for row in rows:
            buffer.add(np.array([row]), np.array([row + 1]), np.array([0]), np.array([row]), np.array([False]), [{}])

    def create_buffer():
        buffer = ReplayBuffer(10, gym.spaces.Discrete(99), gym.spaces.Discrete(2))
        return buffer, CheckpointFiles(Path("checkpoint"), buffer)

    buffer, checkpoints = create_buffer()
    for first, last in pairwise((0, 6, 9, 12, 14)):
        fill_buffer(buffer, range(first, last))
        checkpoints.write(last, {})
    next(Path("checkpoint").glob("replay-*06-*")).write_text("?")
    buffer, checkpoints = create_buffer()
    (_, lost), (buffer.pos, buffer.full) = next(checkpoints.iterate_checkpoints()), (4, True)
    checkpoints.drop_segments(lost)
    fill_buffer(buffer, [14])
    checkpoints.write(15, {})
    reloaded_buffer, checkpoints = create_buffer()
    assert next(checkpoints.iterate_checkpoints()).lost_segments == []
    for restored_buffer in buffer, reloaded_buffer:
        assert restored_buffer.rewards[:8, 0].tolist() == [4, 5, 9, 10, 11, 12, 13, 14]
        assert (
            restored_buffer.timeouts[:8, 0].tolist()
            == restored_buffer.dones[:8, 0].tolist()
            == [0, 1, 0, 0, 0, 0, 0, 0]
        )


@pytest.mark.parametrize("validation_episodes", [0, 2])
def test_starting_over_leaves_a_better_model_alone(validation_episodes, faulty_config, lander_run):
    run = train_until_fault(
        faulty_config, {"evaluation.validation_episodes": validation_episodes, "env.max_episode_steps": 500}
    )
    shutil.rmtree(run.checkpoints)
    better_model = lander_run.model.copy(run.model).read_bytes()
    Path("raise").touch()
    with pytest.raises(RunError, match="oops"):
        resume(run)
    assert run.model.read_bytes() == better_model
    if validation_episodes:
        assert resume(run, {"steps": 100}).model.read_bytes() == better_model


def test_a_stopped_extension_leaves_the_result_and_its_model(faulty_config):
    run = train(faulty_config, {"steps": 200, "evaluation.every": 50})
    before = run.result["test"], run.model.read_bytes()
    Path("raise").touch()
    with pytest.raises(RunError, match="oops"):
        resume(run, {"steps": 800})
    assert (run.result["test"], run.model.read_bytes()) == before
    Path("raise").unlink()
    assert resume(run).result["steps"] == 800


CURIOUS = """
    import itertools, pathlib, torch
    from sb3_lander import hookimpl
    from sb3_lander_plugins.dqn import MarginDQN

    class Curious(MarginDQN):
        def _setup_model(self):
            super()._setup_model()
            self.predictor, self.gain = torch.nn.Linear(8, 1), torch.nn.Parameter(torch.ones(()))
            self.predictor_optimizer = torch.optim.Adam([*self.predictor.parameters(), self.gain], 0.1)
            self.annealing = torch.optim.lr_scheduler.LambdaLR(self.predictor_optimizer, lambda round: 0.99**round)
            self.tickets = itertools.count()

        def train(self, gradient_steps, batch_size):
            surprise = (self.gain * self.predictor(self.replay_buffer.sample(8).observations) - 1).square().mean()
            self.predictor_optimizer.zero_grad()
            surprise.backward()
            self.predictor_optimizer.step()
            self.annealing.step()
            self.replay_buffer.rewards[self.replay_buffer.pos - 1] += surprise.item()
            super().train(gradient_steps, batch_size)

    def visits():
        visit_log = []
        return lambda step: visit_log.append(1) or 0.0

    @hookimpl
    def register_algorithms():
        return {"curious": Curious}

    @hookimpl
    def register_reward_terms():
        return {"visits": visits}
"""


def test_plugin_modules_and_optimizers_are_restored_and_lost_state_is_named(faulty_config, write, outcome, caplog):
    faulty_config["plugins"].append(write("curious.py", CURIOUS))
    overrides = {"algorithm.name": "curious", "rewards.visits": {}, "evaluation.validation_episodes": 0}
    assert outcome(resume(train_until_fault(faulty_config, overrides))) == outcome(train(faulty_config, overrides))
    assert re.findall("cannot keep (.*), so", caplog.text) == [
        "`Curious.tickets` (count)",
        "what the closure of the reward term `visits` holds",
    ]


ORDINARY = """
    import collections, enum, functools
    import numpy as np
    from stable_baselines3.common.running_mean_std import RunningMeanStd
    from sb3_lander import hookimpl

    Phase = enum.Enum("Phase", "EASY HARD")

    class Term:
        def __init__(self):
            self.phase, self.moments, self.recent = Phase.EASY, None, collections.deque(maxlen=3)
            self.totals = np.zeros(4)
            self.engines = self.totals[1:]

        def value(self, step):
            self.moments = self.moments or RunningMeanStd()
            self.moments.update(step.observation[:2])
            self.recent.append(step)
            self.totals[step.action] += 1
            self.phase = Phase.HARD if self.totals.sum() == 20 else self.phase
            return self.phase.value + self.moments.mean + self.recent[0].action + self.engines.sum() / 100

    def count_actions(counts, step):
        counts[int(step.action)] += 1
        return counts.total() / 100

    register_reward_terms = hookimpl(lambda: {
        "method": lambda: Term().value, "partial": lambda: functools.partial(count_actions, collections.Counter())
    })
"""


def test_ordinary_ways_to_keep_state_resume_exactly(faulty_config, write, outcome):
    faulty_config["plugins"].append(write("ordinary.py", ORDINARY))
    overrides = {"rewards.method": {}, "rewards.partial": {}, "evaluation.validation_episodes": 0}
    assert outcome(resume(train_until_fault(faulty_config, overrides))) == outcome(train(faulty_config, overrides))


def test_an_edited_config_is_not_silently_overruled(faulty_config):
    (run := train_until_fault(faulty_config)).config.write_text(
        run.config.read_text().replace("gamma: 0.99", "gamma: 0.5")
    )
    with pytest.raises(UserError, match=r"algorithm\.gamma was 0\.99 in training"):
        resume(run)


def test_a_finished_runs_lost_model_comes_back_from_its_checkpoint(lander_run):
    Run(lander_run.path.copy("run")).model.write_text("damaged")
    assert resume("run").model.read_bytes() == lander_run.model.read_bytes()
