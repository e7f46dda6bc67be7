"""The signature of each hook's factory. Any further keyword arguments are its options."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    import gymnasium as gym
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import VecEnv

    from ..core.episodes import Episode, Step
    from .loss_terms import LossTerm
    from .profile import EnvProfile, Mirror

type Factories[Factory] = Mapping[str, Factory | str]  # by name; a "module:attr" string is imported on use


class WrapperFactory(Protocol):
    def __call__(self, env: gym.Env, /) -> gym.Env: ...


@runtime_checkable
class ExtendsProfile(Protocol):
    """A wrapper that extends the profile of the env that it wraps."""

    def extend_profile(self, profile: EnvProfile, /) -> EnvProfile: ...


@runtime_checkable
class TakesExtraStep(Protocol):
    """A wrapper that may step the env once more only to terminate it. Reward terms skip that step."""

    def has_taken_extra_step(self) -> bool: ...


class RewardTerm(Protocol):
    def __call__(self, step: Step, /) -> float: ...


class RewardTermFactory(Protocol):
    def __call__(self) -> RewardTerm: ...


class DemoSource(Protocol):
    def __call__(self, env: gym.Env, seed: int, /) -> Iterable[Episode]: ...


class AlgorithmFactory(Protocol):
    def __call__(self, policy: str, env: VecEnv, /, *, seed: int) -> BaseAlgorithm: ...


@runtime_checkable
class TakesDemonstrations(Protocol):
    def set_demonstrations(self, episodes: Sequence[Episode], /) -> None: ...


class LossTermFactory(Protocol):
    def __call__(self) -> LossTerm: ...


@runtime_checkable
class TakesLossTerms(Protocol):
    def set_loss_terms(self, terms: Mapping[str, tuple[float, LossTerm]], /) -> None: ...


@runtime_checkable
class TakesMirror(Protocol):
    def set_mirror(self, mirror: Mirror, /) -> None: ...


@runtime_checkable
class LearnsOffline(Protocol):
    def learn_offline(self, on_round: Callable[[float], None], /) -> object: ...


@runtime_checkable
class ReleasesThreads(Protocol):
    def release_threads(self) -> None: ...


class CallbackFactory(Protocol):
    def __call__(self) -> BaseCallback: ...


class TabularSolver(Protocol):
    def __call__(
        self, num_states: int, num_actions: int, transitions: Iterable[Sequence[float]], alpha: float, gamma: float, /
    ) -> list[list[float]]: ...


class ProfileFactory(Protocol):
    def __call__(self, env: gym.Env, /) -> EnvProfile | None: ...
