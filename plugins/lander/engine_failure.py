"""A wrapper that simulates random engine failures."""

from collections.abc import Mapping
from typing import Annotated, Any, SupportsFloat, override

import gymnasium as gym
from pydantic import Field

from sb3_lander import SeededWrapper, requires_profile, unpack_state


@requires_profile("lander")
class EngineFailure(SeededWrapper, gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Fail a commanded engine with `probability`, replacing its action by 0 for `steps` steps.

    :param engines: the actions that can fail; by default all
    """

    not_in_checkpoints = ("_probability", "_duration", "_engines", "_step_count", "_failure_count", "_recovery_steps")

    def __init__(
        self,
        env: gym.Env,
        *,
        probability: Annotated[float, Field(ge=0, le=1)] = 0.1,
        steps: Annotated[int, Field(gt=0)] = 1,
        engines: list[int] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, probability=probability, steps=steps, engines=engines)
        SeededWrapper.__init__(self, env)
        space = env.action_space
        if not isinstance(space, gym.spaces.Discrete) or not all(map(space.contains, [0, *(engines or ())])):
            raise ValueError(f"expected a Discrete action space that contains 0 and engines={engines}, got {space}")
        self._probability, self._duration, self._engines = probability, steps, engines

    @override
    def reset(self, **kwargs: Any) -> tuple[object, dict[str, Any]]:
        self._step_count = self._failure_count = 0
        self._recovery_steps: dict[int, int] = {}
        return super().reset(**kwargs)

    @override
    def action(self, action: int) -> int:
        self._step_count += 1
        if not action or (self._engines is not None and action not in self._engines):
            return action
        if self._step_count >= self._recovery_steps.get(int(action), 0):
            if self.generator.random() >= self._probability:
                return action
            self._recovery_steps[int(action)] = self._step_count + self._duration
            self._failure_count += 1
        return 0

    @override
    def step(self, action: int) -> tuple[object, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info | {"engine_failures": self._failure_count}

    def state_dict(self) -> dict[str, Any]:
        return {}  # `reset` clears the failures

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        unpack_state(state)
