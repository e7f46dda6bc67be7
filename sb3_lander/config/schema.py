"""The pydantic models of a config."""

import functools
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import pydantic
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from ..core.episodes import Observation
from ..core.records import EnvDescription, Task, Values
from ..extensions.registry import Component, Registry, load_registry
from ..extensions.user_files import split_reference
from . import sb3_options
from .env_specs import DEFAULT_ENV, NO_ENV, get_env_spec
from .options import Count, Options, PositiveCount, build_options_model

SECTIONS = ("wrappers", "rewards", "demos", "losses", "callbacks")
DEFAULT_ALGORITHM = "auto_dqn"
type Section = dict[str, Values]
Episodes = Annotated[int, Field(ge=0, le=1_000_000)]


class Env(Options):
    id: str = Field(
        DEFAULT_ENV,
        description="A Gymnasium id, `module:Id`, or `file.py:Name` for a class or function of your own",
    )
    options: Values = Field({}, description="Keyword arguments of the env")
    n_envs: int = Field(1, gt=0, le=1024, description="The number of parallel envs in training")
    max_episode_steps: PositiveCount | None = Field(
        None, description="The step at which episodes are truncated; by default the env's own limit"
    )
    normalize: bool = Field(False, description="Train on normalized observations and rewards (VecNormalize)")
    action_masks: bool | None = Field(
        None, description="Take only the actions that the env allows; by default if it provides masks"
    )


class Evaluation(Options):
    test_episodes: Episodes = Field(100, gt=0, description="The number of episodes for the reported score")
    validation_episodes: Episodes = Field(
        20, description="Episodes per validation, for model selection; 0 keeps the last one"
    )
    every: PositiveCount | None = Field(None, description="Steps between validations; by default a tenth of the run")
    start: Count = Field(0, description="No validation comes before this step, except at the run's end")
    average_steps: Count = Field(
        0, description="Evaluate and save a moving average of the weights over about this many steps"
    )


class Keep(Options):
    """Selects the episodes of a demonstration source that are used for training."""

    min_score: float | None = None
    outcomes: list[str] | None = Field(None, description="How an episode may end, as the env's profile names it")
    at_most: dict[str, float] = Field({}, description="Upper bounds on episode metrics, such as zone_entries: 0")
    at_least: PositiveCount = Field(1, description="Fewer passing episodes than this is an error")


class PlaceholderSpec(NamedTuple):
    """What replaces the env under `env: false`: two `policies.spaces.Space` descriptions, and sample observations."""

    observation_space: Any
    action_space: Any
    observations: Observation = None


class Config(Options):
    """A validated config. It is not modified after `resolve`: a change is made on a copy."""

    plugins: list[Path] = Field([], description="Python files that implement hooks")
    seed: int = Field(0, ge=0, lt=1 << 32)
    steps: Count | None = Field(None, description="The budget in env steps; 0 learns from the demonstrations alone")
    episodes: PositiveCount | None = Field(None, description="The budget in episodes; the first reached ends the run")
    env: Env = Field(default_factory=Env)
    wrappers: Section = {}
    rewards: Section = {}
    demos: Section = {}
    algorithm: Values = {}
    losses: Section = {}
    callbacks: Section = {}
    mirror: bool = Field(False, description="Learn from mirror images too, if the task is known to be symmetric")
    init_from: Path | None = Field(None, description="A run or model whose weights training starts from")
    evaluation: Evaluation = Field(default_factory=Evaluation)
    checkpoint_seconds: float = Field(8.0, ge=0, description="Time between checkpoints")
    threads: int = Field(1, gt=0, le=1024, description="Threads for torch and BLAS; results can depend on it")
    tensorboard: bool = Field(False, description="Write SB3's log to the run's tensorboard directory")
    _placeholder: PlaceholderSpec | None = None
    _observation_names: list[str] | None = None

    @pydantic.field_validator(*SECTIONS, mode="before")
    @classmethod
    def _normalize_section(cls, section: object) -> object:
        """`name:` takes the defaults, and `name: false` removes an inherited component."""
        if not isinstance(section, dict):
            return section or {}
        return {
            name: {} if entry is None or entry is True else entry
            for name, entry in section.items()
            if entry is not False
        }

    @pydantic.field_validator("env", mode="before")
    @classmethod
    def _normalize_env(cls, env: object) -> object:
        return {"id": NO_ENV} if env is False else env

    @property
    def observation_names(self) -> list[str] | None:
        """The observation's columns, from the run's log or `init_from`. The saved model carries them."""
        return self._observation_names

    @property
    def placeholder(self) -> PlaceholderSpec | None:
        return self._placeholder

    def copy_with_dataset(
        self, observation_names: list[str] | None, placeholder: PlaceholderSpec | None = None
    ) -> Self:
        """Return a copy with the settings that come from a dataset or a model instead of from YAML."""
        config = self.model_copy()
        config._observation_names, config._placeholder = observation_names, placeholder
        return config

    def copy_with_action_masks(self, action_masks: bool | None) -> Self:
        return self.model_copy(update={"env": self.env.model_copy(update={"action_masks": action_masks})})

    @property
    def has_env(self) -> bool:
        return self.env.id != NO_ENV

    @functools.cached_property
    def env_spec(self) -> EnvSpec:
        return get_env_spec(self.env.id)

    @functools.cached_property
    def registry(self) -> Registry:
        return load_registry(self.plugins)

    def components(self) -> list[Component]:
        references = [(kind, name) for kind in SECTIONS for name in getattr(self, kind)]
        references += [("algorithm", self.algorithm["name"])] if self.algorithm else []
        return [self.registry.get(kind, name) for kind, name in references]

    def options(self, component: Component) -> Values:
        return self.algorithm if component.kind == "algorithm" else getattr(self, component.kind)[component.name]

    def bind(self, kind: str, name: str) -> functools.partial[Any]:
        """Return a component's factory with its options bound."""
        component = self.registry.get(kind, name)
        options = get_options_model(component).model_validate(self.options(component))
        factory_keys = options.model_fields_set - _HOST_OPTIONS.get(kind, {}).keys()
        return functools.partial(component.factory, **{key: value for key, value in options if key in factory_keys})

    def list_paths(self, kind: str | None = None) -> list[Path]:
        """Return the files and directories that the config refers to, or only those of one `kind` of component."""
        values: list[object] = [] if kind else [*self.plugins, self.init_from, self.env.id]
        for component in self.components():
            if kind in (None, component.kind):
                values += dict(get_options_model(component).model_validate(self.options(component))).values()
        references = (Path(parts[0]) if (parts := split_reference(value)) else value for value in values)
        return [value for value in references if isinstance(value, Path)]

    def task(self) -> Task:
        wrappers = {}
        for name, options in self.wrappers.items():
            rendering_options = getattr(self.registry.get("wrappers", name).factory, "rendering_options", ())
            wrappers[name] = {key: value for key, value in options.items() if key not in rendering_options}
        env_id = Path(self.env.id).name if split_reference(self.env.id) else self.env.id  # without the directory
        env = EnvDescription(id=env_id, options=dict(self.env.options), max_episode_steps=self.env.max_episode_steps)
        if self.env.action_masks:
            env["action_masks"] = True
        return Task(env=env, wrappers=wrappers)

    def to_dict(self) -> Values:
        return self.model_dump(mode="json") | ({} if self.has_env else {"env": False})


_LEADING_ARGUMENTS = {"wrappers": 1, "demos": 2, "solvers": 5, "profiles": 1}
_HOST_OPTIONS: dict[str, Values] = {
    "rewards": {"weight": (float, 1.0)},
    "losses": {"weight": (float, 1.0)},
    "demos": {"keep": (Keep, Field(default_factory=Keep))},
    "algorithm": {"name": (str, ...), "policy": (str | None, None)},
}


@functools.lru_cache(256)
def get_options_model(component: Component) -> type[Options]:
    kind = component.kind
    type_overrides = sb3_options.TYPE_OVERRIDES if kind == "algorithm" else {}
    skip, host_fields = _LEADING_ARGUMENTS.get(kind, 0), _HOST_OPTIONS.get(kind, {})
    if hasattr(component.factory, "default_weight"):
        host_fields = {"weight": (float, component.factory.default_weight)}
    return build_options_model(component.factory, skip, type_overrides=type_overrides, host_fields=host_fields)
