"""The Q-table as an SB3 algorithm. This is the only module here that needs SB3."""

import math
from typing import Any, override

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

from .q_table import CELL_LIMIT, QTable


class TabularQ(DQN):
    """Online tabular Q-learning, for envs with Discrete observations, or several of them.

    The table is mirrored in a DQN's last layer, so that its saved model is an ordinary DQN.

    :param learning_rate: alpha
    """

    def __init__(
        self,
        policy: str,
        env: Any,
        learning_rate: Any = 0.1,
        gamma: float = 0.99,
        exploration_fraction: float = 0.5,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.02,
        seed: int | None = None,
        device: torch.device | None = None,  # `load` passes it; a table stays on the CPU
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size=1,
            learning_starts=0,
            gamma=gamma,
            train_freq=64,
            gradient_steps=0,
            exploration_fraction=exploration_fraction,
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            policy_kwargs={"net_arch": []},
            seed=seed,
            device="cpu",
            _init_setup_model=_init_setup_model,
        )

    @override
    def _setup_model(self) -> None:
        space = self.observation_space
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise ValueError("a Q-table needs Discrete observations, or a Tuple of them; add the `discretize` wrapper")
        if not 0 < (self.learning_rate(1.0) if callable(self.learning_rate) else self.learning_rate) <= 1:
            raise ValueError("learning_rate must be above 0 and at most 1")
        counts = space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else []
        if math.prod(counts) * sum(counts) > CELL_LIMIT:
            raise ValueError(f"{space} has {math.prod(counts):,} states, which is too many for a Q-table; use auto_dqn")
        self.policy_kwargs["net_arch"] = [math.prod(counts)] if counts else []
        super()._setup_model()
        for tensor in self.policy.parameters():
            tensor.data.zero_()
        if counts:  # a hidden unit for each state, which is 1 where all of that state's choices are made
            weight, bias, *_ = self.q_net.parameters()
            choices = np.indices(counts).reshape(len(counts), -1).T + np.cumsum(counts) - counts
            weight.data.scatter_(1, torch.tensor(choices), 1.0)
            bias.data.fill_(1 - len(counts))
        self.table: QTable | None = None

    def _encode_states(self, observations: Any) -> list[int]:
        if isinstance(self.observation_space, spaces.MultiDiscrete):
            observations = np.ravel_multi_index(np.transpose(observations), self.observation_space.nvec.tolist())
        return list(map(int, observations))

    @override
    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "table"]

    @override
    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        *_, weight, bias = (tensor.detach().numpy() for tensor in self.q_net.parameters())
        # The table has more digits than its mirror. It is read from there only if it is new: loaded, or zero.
        saved = vars(self.table) if self.table else {"rows": (weight.T + bias).tolist()}
        self.table = QTable(*weight.T.shape)
        self.table.rows, self.table.maxima = saved["rows"], [max(row) for row in saved["rows"]]
        weight[:], bias[:] = np.transpose(self.table.rows), 0
        return super()._setup_learn(*args, **kwargs)

    @override
    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        assert self.table is not None
        chosen = []
        for state in self._encode_states(self._last_obs):
            row, (coin, pick) = self.table.rows[state], np.random.random(2).tolist()
            # Ties are broken at random, or an untried state would always repeat action 0.
            best = self.table.maxima[state]
            choices = [action for action, value in enumerate(row) if value == best or coin < self.exploration_rate]
            chosen.append(choices[int(pick * len(choices))])
        return (actions := np.array(chosen)), actions

    @override
    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        assert self.table is not None
        mirror, alpha = self.q_net.q_net[-1].weight.detach().numpy(), self.lr_schedule(self._current_progress_remaining)  # type: ignore[operator]
        next_states = self._encode_states(
            [info.get("terminal_observation", observation) for info, observation in zip(infos, new_obs, strict=True)]
        )
        columns = (
            self._encode_states(self._last_obs),
            buffer_action.tolist(),
            reward.tolist(),
            next_states,
            dones.tolist(),
        )
        for state, action, step_reward, next_state, done, info in zip(*columns, infos, strict=True):
            terminated = done and not info.get("TimeLimit.truncated")
            if alpha:  # a schedule can end at 0
                row = state, action, step_reward, next_state, terminated
                self.table.update([row], alpha, self.gamma)
            mirror[action, state] = self.table.rows[state][action]
        self._last_obs = new_obs
