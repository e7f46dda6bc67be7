import gymnasium as gym
import numpy as np
import pytest

from sb3_lander import make_env, play, testing
from sb3_lander.core.object_state import capture_object
from sb3_lander.extensions.registry import load_registry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def parametrize_components(kind):
    components = [entry for entry in load_registry().list_components(kind) if entry.provider.startswith("sb3-lander:")]
    return pytest.mark.parametrize("component", components, ids=lambda entry: entry.name)


@parametrize_components("wrappers")
def test_wrappers(component):
    testing.check_wrapper(component.factory)


@pytest.mark.parametrize("name", ["no_fly_zone", "engine_failure", "sensor_noise", "action_delay"])
def test_wrapper_checkpoint_has_no_private_attribute_names(name):
    wrapper = load_registry().get("wrappers", name).factory(gym.make("LunarLander-v3"))
    play(wrapper, lambda observation: 2, 0)
    gymnasium_names = {*vars(gym.Wrapper(wrapper)), "_saved_kwargs"}
    assert capture_object(wrapper).keys() - gymnasium_names - {"generator"} == {"state_dict()"}


def test_varying_zones():
    zones = [{"x": [-1, 1], "y": 5, "radius": 1, "vy": [-1, 0]}, {"points": [[0, 0], [1, 0], [0, 1]]}]
    testing.check_wrapper(load_registry().get("wrappers", "no_fly_zone").factory, zones=zones, terminate=True)


@parametrize_components("rewards")
def test_reward_terms(component):
    testing.check_reward_term(component.factory, env=make_env({"wrappers": {"no_fly_zone": {}}}))


@parametrize_components("demos")
def test_demo_sources(component, lander_run, cli, needs, write):
    options = {
        "expert": {"function": f"{write('rule.py', 'def brake(obs): return 2 * (obs[3] < -1)')}:brake"},
        "policy": {"path": lander_run.path},
        "file": {"path": lander_run.demonstrations},
        "keyboard": {"fps": 1000},
    }
    if component.name == "minari":
        needs("h5py")
        cli("demos", "quick", "--out", "heuristic-v0", "--set", "demos.heuristic.episodes=1")
    testing.check_demo_source(
        component.factory, episodes=1, **(options | {"minari": {"path": "heuristic-v0"}}).get(component.name, {})
    )


@parametrize_components("algorithm")
def test_algorithms(component):
    options = {"ppo": {"n_steps": 64, "n_epochs": 1}, "q_learning": {"env_id": "CliffWalking-v1"}}
    options |= {name: {"env_id": "Pendulum-v1", "steps": 104, "buffer_size": 200} for name in ("sac", "td3")}
    options["auto_dqn"] = {"learning_starts": 100}
    testing.check_algorithm(component.factory, **options.get(component.name, {}))


@parametrize_components("losses")
def test_loss_terms(component):
    testing.check_loss_term(component.factory)


@parametrize_components("profiles")
def test_profiles(component):
    testing.check_env_profile(component.factory)


@parametrize_components("solvers")
def test_solvers(component):
    testing.check_tabular_solver(component.factory)


def test_checks_reject_invalid_components():
    def add_unseeded_noise(env):
        """Reward noise from the global generator."""
        return gym.wrappers.TransformReward(env, lambda reward: np.random.random())

    def create_stateful_closure():
        """State in a closure."""
        steps = []
        return lambda step: steps.append(step) or len(steps)

    with pytest.raises(AssertionError, match="step rewards are not equivalent"):
        testing.check_wrapper(add_unseeded_noise)
    with pytest.raises(AssertionError, match="state that a checkpoint does not capture"):
        testing.check_reward_term(create_stateful_closure)
    with pytest.raises(AssertionError, match="negative state"):
        testing.check_tabular_solver(lambda states, actions, *rest: [[0.0] * actions] * states)
