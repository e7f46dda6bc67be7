"""`evaluate`: the score of any policy, on episodes with fixed seeds."""

from ..config.document import Overrides, parse_overrides
from ..config.schema import Config
from ..core.errors import UserError
from ..core.files import StrPath
from ..core.seeds import derive_start_seed
from .env_factories import EnvSource, convert_to_overrides
from .sources import Source, load_agent
from .statistics import Evaluation


def get_test_seeds(config: Config, start_seed: int | None = None) -> range:
    start_seed = derive_start_seed(config.seed, "test") if start_seed is None else start_seed
    return range(start_seed, start_seed + config.evaluation.test_episodes)


def evaluate(
    source: Source,
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Overrides = (),
    *,
    env: EnvSource | None = None,
    vecnormalize: StrPath | None = None,
    episode_seed: int | None = None,
) -> Evaluation:
    """Score a run, a model file, an SB3 model, a rule (a function, class or object), or a baseline such as `random`.

    `env` is an id, an env, a function that returns an env, or a config. By default a run gets its own test episodes.
    `episode_seed` replays the episode that has this seed in `test_episodes.csv`, and with `episodes` those after it.
    """
    if episode_seed is not None and seed is not None:
        raise UserError("give --seed or --episode-seed, not both")
    episode_count = 1 if episodes is None and episode_seed is not None else episodes
    with convert_to_overrides(env) as env_overrides:
        overrides = env_overrides | parse_overrides(overrides, seed=seed, **{"evaluation.test_episodes": episode_count})
        agent = load_agent(source, overrides, vecnormalize)
        return agent.evaluate(get_test_seeds(agent.config, episode_seed))
