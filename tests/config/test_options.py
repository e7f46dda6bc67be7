"""Plugins and envs that use deferred annotations and `type` aliases."""

import functools
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_lander import UserError, make_env, train
from sb3_lander.envs.validation import load_config

PLUGIN = """
    from collections.abc import Callable, Sequence
    from pathlib import Path
    from typing import TYPE_CHECKING

    import gymnasium
    from gymnasium.envs.classic_control import CartPoleEnv
    from pydantic import BaseModel
    from sb3_lander import hookimpl

    if TYPE_CHECKING:
        from typing import Any
        import gymnasium as gym
        from numpy.typing import NDArray

    type Rate = float | Callable[[float], float]
    type Gusts = Gust | Sequence[Gusts]
    type Start = NDArray | None

    class Gust(BaseModel, extra="forbid"):
        strength: float = 1

    class Pole(CartPoleEnv):
        def __init__(self, length: float = 0.5, start: Start = None, tilt: NDArray | None = None):
            super().__init__()

    if "Pole-v0" not in gymnasium.registry:
        gymnasium.register("Pole-v0", Pole)

    def windy(
        env: gym.Env, *, steps: int = 1, table: Path | None = None, mask: list[NDArray] = [], shape: Callable = abs
    ) -> gym.Env:
        return env

    def drag(*, rate: Rate = 1.0, gusts: Gusts = ()):
        return lambda step: rate

    @hookimpl
    def register_env_wrappers() -> dict[str, Any]:
        return {"windy": windy}

    @hookimpl
    def register_reward_terms() -> dict[str, Any]:
        return {"drag": drag}
"""


@pytest.fixture
def config(tiny, write):
    return tiny | {"plugins": [write("mine.py", PLUGIN)]}


def test_options_are_converted_to_annotated_types(config, rows):
    overrides = {
        "env": {"id": "Pole-v0", "options": {"length": 2, "start": [0], "tilt": [1]}},
        "wrappers.windy": {"steps": "2", "table": "wind.csv", "mask": [[1]]},
        "rewards.drag": {"rate": 3, "gusts": [[{"strength": 2}]]},
    }
    resolved = load_config(config, overrides)
    assert resolved.env.options == {"length": 2.0, "start": [0], "tilt": [1]}
    assert resolved.wrappers["windy"] == {"steps": 2, "table": str(Path("wind.csv").resolve()), "mask": [[1]]}
    episode = rows(train(config, overrides).episodes)[0]
    assert float(episode["reward/drag"]) == 3 * int(episode["length"])


@pytest.mark.parametrize(
    "option",
    [
        "given: NDArray = numpy.zeros(2)",
        "given: Start = None",
        "given: list[Start] = []",
        "given: T = None",
        "given: Record | None = None",
        "given: wsgiref.validate.InputWrapper = None",
        "given: argparse.Action[int] = None",
    ],
)
def test_only_unresolved_annotation_skips_validation(option, tiny, write):
    extra_source = f"""
    import argparse, dataclasses, numpy, wsgiref

    @dataclasses.dataclass
    class Record:
        values: NDArray

    def drag[T: NDArray](*, rate: float = 1, {option}):
        return lambda step: rate
    """
    config = tiny | {"plugins": [write("mine.py", PLUGIN + extra_source)]}
    assert load_config(config, {"rewards.drag": {}}).rewards["drag"]["rate"] == 1
    assert load_config(config, {"rewards.drag.given": "text"}).rewards["drag"]["given"] == "text"
    with pytest.raises(UserError, match="rate: Input should be a valid number"):
        load_config(config, {"rewards.drag.rate": "fast"})


def test_env_decorator_may_add_options(tiny, monkeypatch):
    def pole(length: float = 0.5):
        return gym.make("CartPole-v1").unwrapped

    noisy = functools.wraps(pole)(lambda *, noise=0, **options: pole(**options))
    monkeypatch.setitem(gym.registry, "Noisy-v0", gym.envs.registration.EnvSpec("Noisy-v0", noisy))
    assert load_config(tiny, {"env": {"id": "Noisy-v0", "options": {"noise": 1}}}).env.options == {"noise": 1}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"wrappers.windy.steps": "many"}, "steps: Input should be a valid integer"),
        ({"rewards.drag.rate": "fast"}, "rate: Input should be a valid number"),
        ({"rewards.drag.gusts": [[{"strenght": 1}]]}, "did you mean `strength`"),
        ({"env": {"id": "Pole-v0", "options": {"lenght": 1}}}, "did you mean `length`"),
    ],
)
def test_invalid_option_is_rejected(overrides, message, config):
    with pytest.raises(UserError, match=message):
        load_config(config, overrides)


FORWARDING_ENV = """
    from gymnasium.envs.classic_control import CartPoleEnv

    class Simulator(CartPoleEnv):
        def __init__(self, model_path: str, frame_skip: int = 1):
            super().__init__()
            self.frame_skip = frame_skip

    class Robot(Simulator):
        def __init__(self, mass: float, **kwargs):
            super().__init__("robot.xml", **kwargs)
            self.mass = mass
"""


def test_env_may_supply_required_argument_of_its_base(write):
    env_id = f"{write('robot.py', FORWARDING_ENV)}:Robot"
    env = make_env({"env": {"id": env_id, "options": {"mass": 2, "frame_skip": "3"}}}).unwrapped
    assert (env.mass, env.frame_skip) == (2.0, 3)
    with pytest.raises(UserError, match=r"env\.options\.mass: .*required"):
        make_env({"env": {"id": env_id, "options": {"frame_skip": 3}}})
