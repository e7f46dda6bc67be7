import pytest

from sb3_lander import RunError, UserError, train

PLUGIN = """
    import gymnasium as gym
    from gymnasium.envs.classic_control import CartPoleEnv
    from stable_baselines3.common.callbacks import ConvertCallback
    from sb3_lander import hookimpl
    from injected_faults import FaultInjector

    class Pole(CartPoleEnv):
        inject_fault = FaultInjector("env")

        def step(self, action):
            return self.inject_fault(super().step(action))

    gym.registry.pop("Pole-v0", None)
    gym.register("Pole-v0", Pole, max_episode_steps=50)

    class PassThrough(gym.Wrapper):
        def step(self, action):
            return self.env.step(action)

    register_env_wrappers = hookimpl(lambda: {
        "inner": lambda env: gym.wrappers.TransformReward(env, FaultInjector("inner")), "outer": PassThrough
    })
    register_reward_terms = hookimpl(lambda: {
        name: lambda *, name=name: (lambda step, inject=FaultInjector(name): inject(0)) for name in ("first", "second")
    })
    register_loss_terms = hookimpl(lambda: {
        "penalty": lambda: (lambda q, batch, inject=FaultInjector("penalty"): inject((0.0, 0 * q)))
    })
    register_callbacks = hookimpl(lambda: {"monitor": lambda: ConvertCallback(FaultInjector("monitor"))})
"""
FAULT_MODULE = """
    import os

    class FaultInjector:
        def __init__(self, name):
            self.name, self.call_count = name, 0

        def __call__(self, value, *args):
            self.call_count += 1
            assert self.call_count < 20 or os.environ["FAILING_COMPONENT"] != self.name
            return value
"""


@pytest.mark.parametrize(
    ("component", "expected_source"),
    [
        ("env", "env Pole-v0"),
        ("inner", "wrappers.inner"),
        ("second", "rewards.second"),
        ("monitor", "callbacks.monitor"),
        ("penalty", "losses.penalty"),
    ],
)
def test_error_names_failing_component(component, expected_source, tiny, write, monkeypatch):
    monkeypatch.setenv("FAILING_COMPONENT", component)
    write("injected_faults.py", FAULT_MODULE)
    components = {
        "wrappers": {"inner": {}, "outer": {}},
        "rewards": {"first": {}, "second": {}},
        "callbacks": {"monitor": {}},
    }
    config = (
        tiny
        | components
        | {"plugins": [write("plugin.py", PLUGIN)], "env": {"id": "Pole-v0"}, "losses": {"penalty": {}}}
    )
    with pytest.raises(RunError, match=rf"\n  in {expected_source}[^\n,]*, injected_faults\.py line 10\n"):
        train(config)
    if component == "inner":
        with pytest.raises(UserError, match=r"demos\.random: AssertionError: \n  in wrappers\.inner"):
            train(config | {"demos": {"random": {}}})
