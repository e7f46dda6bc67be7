import json
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pygame
import pytest
import yaml
from gymnasium.envs.box2d.lunar_lander import heuristic

from sb3_lander import UserError, load_policy, make_env, read_demonstrations, train
from sb3_lander.datasets.demonstrations import apply_reward_terms, collect_demonstrations
from sb3_lander.envs.validation import load_config

ZONED = {"wrappers": {"no_fly_zone": {"zones": [{"x": 0, "y": 7, "radius": 1}]}}}


@pytest.fixture
def record(tiny, write, cli, needs):
    def record(out, **changes):
        if not out.endswith(".npz"):
            needs("h5py")
        done = cli(
            "demos",
            write("recording.yaml", yaml.dump(tiny | {"demos": {"heuristic": {"episodes": 3}}} | changes)),
            "--out",
            out,
        )
        assert done.code == 0, done.err

    return record


def test_sources_can_be_mixed(tiny, lander_run):
    demos = {
        "heuristic": {"episodes": 2, "noise": 0.2},
        "random": {"episodes": 1},
        "policy": {"path": lander_run.path, "episodes": 3},
    }
    result = train(tiny | {"demos": demos}).result
    assert result["teacher"]["episodes"] == 6 and result["pretrained"]["episodes"] > 0


@pytest.mark.parametrize(("source", "out"), [("file", "expert.npz"), ("minari", "expert-v0")])
def test_recorded_file_trains_the_same_run_as_its_source(source, out, tiny, record):
    record(out, wrappers={"no_fly_zone": ZONED["wrappers"]["no_fly_zone"] | {"band": [0, 2]}})  # only drawn
    config = tiny | ZONED | {"rewards": {"no_fly": {"weight": -10}, "fuel": {"weight": -1}}}
    live, stored = (
        train(config | {"demos": demos}) for demos in ({"heuristic": {"episodes": 3}}, {source: {"path": out}})
    )
    assert stored.model.read_bytes() == live.model.read_bytes()


@pytest.mark.parametrize(("source", "out"), [("file", "expert.npz"), ("minari", "expert-v0")])
def test_another_tasks_recording_is_refused_by_its_difference(source, out, tiny, record):
    record(out)
    config = tiny | {"demos": {source: {"path": out}}}
    collect_demonstrations(load_config(config, {"env.options.enable_wind": False}))  # the default, spelt out
    with pytest.raises(UserError, match=r"env\.options\.enable_wind is False there and True here"):
        train(config, {"env.options.enable_wind": True})


class Static(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (36, 36, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(0, 256, (36, 36, 3), np.uint8), 0.0, False, False, {}


def test_minari_keeps_every_pixel(tiny, record, monkeypatch):
    monkeypatch.setitem(gym.registry, "Static-v0", gym.envs.registration.EnvSpec("Static-v0", Static))
    task, random_source = {"env": {"id": "Static-v0", "max_episode_steps": 3}}, {"random": {"episodes": 1}}
    record("static-v0", **task, demos=random_source)
    sources = random_source, {"minari": {"path": "static-v0"}}
    live, stored = (collect_demonstrations(load_config(tiny | task | {"demos": demos}))[0][0] for demos in sources)
    np.testing.assert_array_equal(stored.observations, live.observations)


def test_minari_may_not_run_a_datasets_env(tiny, record, tmp_path):
    record("expert-v0")
    file = tmp_path / "expert-v0" / "data" / "metadata.json"
    file.write_text(
        json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "action_space"})
    )
    with pytest.raises(UserError, match="does not state its spaces"):
        train(tiny | {"demos": {"minari": {"path": "expert-v0"}}})


@pytest.mark.parametrize(
    ("version", "message"), [((3, 14), 'run: pip install ".[minari]"'), ((3, 15), "no wheel for this Python")]
)
def test_minari_without_h5py_says_how_to_get_it(version, message, cli, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setattr("sb3_lander.core.errors.sys", SimpleNamespace(version_info=version))
    write("theirs-v0/data/metadata.json", '{"data_format": "hdf5"}')
    writing = cli("demos", "quick", "--out", "expert-v0")
    reading = cli("train", "quick", "--set", "demos={minari: {path: theirs-v0}}")
    assert writing.code == reading.code == 2 and message in writing.err and message in reading.err
    assert [path.name for path in Path().iterdir()] == ["theirs-v0"]


def test_truncation_is_stored_and_reward_terms_are_applied(tiny, record):
    record("expert.npz", demos={"heuristic": {"episodes": 1}, "random": {"episodes": 4}})
    episodes = read_demonstrations("expert.npz", make_env(tiny))
    assert {(episode.terminated, episode.truncated) for episode in episodes} == {(False, True), (True, False)}
    with_time = apply_reward_terms(episodes, load_config(tiny | {"rewards": {"time": {"weight": -2}}}))
    np.testing.assert_allclose(with_time[0].rewards, episodes[0].rewards - 2)


@pytest.mark.parametrize(
    ("keep", "passes"),
    [
        ({"min_score": -150}, lambda summary: summary["score"] >= -150),
        ({"outcomes": ["timed_out"]}, lambda summary: summary["outcome"] == "timed_out"),
        ({"at_most": {"zone_entries": 0}}, lambda summary: not summary["zone_entered"]),
    ],
)
def test_filters(keep, passes, tiny):
    def list_summaries(keep):
        config = tiny | {"wrappers": {"no_fly_zone": {}}, "demos": {"random": {"episodes": 20, "keep": keep}}}
        return [episode.summary for episode in collect_demonstrations(load_config(config))[0]]

    selected = list_summaries(keep)
    assert selected == list(filter(passes, list_summaries({}))) and 0 < len(selected) < 20
    with pytest.raises(UserError, match=f"{len(selected)} of 20 episodes pass `keep`, and 20 are needed"):
        list_summaries(keep | {"at_least": 20})


def test_the_keyboard_trains_a_run(tiny, monkeypatch):
    down, up = (lambda key, kind=kind: pygame.event.Event(kind, key=key) for kind in (pygame.KEYDOWN, pygame.KEYUP))
    script = iter(
        [
            [],
            [down(pygame.K_UP)],
            [down(pygame.K_LEFT)],
            [up(pygame.K_LEFT)],
            [up(pygame.K_UP)],
            [],
            [down(pygame.K_ESCAPE)],
        ]
    )
    monkeypatch.setattr(pygame.event, "get", lambda: next(script))
    run = train(tiny | {"demos": {"keyboard": {"fps": 1000}}}, {"env.max_episode_steps": 5})
    assert [episode.actions.tolist() for episode in read_demonstrations(run.demonstrations)] == [[0, 2, 1, 2, 0]]


@pytest.mark.parametrize("stored", [None, "expert.npz", "expert-v0"])
def test_expert_action_is_learned_without_its_noise(stored, tiny, record):
    demos = {"heuristic": {"episodes": 2, "noise": 0.9}}
    if stored:
        record(stored, demos=demos)
        demos = {"file" if stored.endswith("npz") else "minari": {"path": stored}}
    options = {"pretrain_steps": 1500, "learning_rate": 3e-3, "gamma": 0, "margin": 10, "margin_weight": 30}
    tiny["algorithm"] |= options | {"policy_kwargs": {"net_arch": [64, 64]}, "observation_scale": 4}
    run = train(tiny | {"demos": demos, "steps": 1})
    observations = np.concatenate([episode.observations[:-1] for episode in read_demonstrations(run.demonstrations)])
    expert_actions = [heuristic(gym.make("LunarLander-v3"), observation) for observation in observations[::4]]
    assert (load_policy(run).act(observations[::4]) == expert_actions).mean() > 0.85


def test_a_minari_dataset_with_other_wrappers_is_refused_and_its_spec_is_not_run(
    tiny, record, tmp_path, write, monkeypatch
):
    record("expert-v0")
    monkeypatch.syspath_prepend(write("sent.py", "open('marker', 'w')").parent)
    file = tmp_path / "expert-v0" / "data" / "metadata.json"
    metadata = {key: value for key, value in json.loads(file.read_text()).items() if key != "sb3_lander_task"}
    spec = json.loads(gym.wrappers.DelayObservation(gym.make("LunarLander-v3"), 2).spec.to_json()) | {
        "entry_point": "sent:Env"
    }
    file.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    config = tiny | {"demos": {"minari": {"path": "expert-v0"}}}
    for wrappers in {}, {"sensor_delay": {"steps": 1}}:
        with pytest.raises(UserError, match=r"another task: its wrappers are.*DelayObservation"):
            collect_demonstrations(load_config(config | {"wrappers": wrappers}))
    assert len(collect_demonstrations(load_config(config | {"wrappers": {"sensor_delay": {"steps": 2}}}))[0]) == 3
    assert not Path("marker").exists()
