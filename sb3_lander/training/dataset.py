"""A run's demonstrations: gathered from its sources, or read back from its directory on resume."""

from typing import NamedTuple

from ..config.schema import Config
from ..core.episodes import Episode
from ..core.errors import as_user_error
from ..core.records import ScoreStatistics
from ..datasets.demo_file import read_demo_file, read_metadata, write_demonstrations
from ..datasets.demonstrations import collect_demonstrations, configure_task
from ..datasets.held_out import split_held_out
from ..datasets.metadata import DatasetMetadata
from ..loading.policies import load_policy
from ..storage.run_directory import Run


class RunDataset(NamedTuple):
    """`metadata` is None for a run of release 0.2.0 or earlier, which held out only whole episodes."""

    episodes: list[Episode]
    teacher: ScoreStatistics | None = None  # the expert's scores, under their key in result.json
    metadata: DatasetMetadata | None = None
    is_stored: bool = True

    def split(self, config: Config) -> tuple[list[Episode], list[Episode]]:
        """Return the training and the held-out episodes. With an env, none is held out."""
        if config.has_env:
            return self.episodes, []
        return split_held_out(self.episodes, split_episodes=self.metadata is not None)

    def store(self, run: Run, config: Config) -> None:
        if self.metadata and not self.is_stored:
            write_demonstrations(run.demonstrations, self.episodes, config.task(), self.teacher, self.metadata)


def load_dataset(config: Config, run: Run | None) -> tuple[RunDataset, Config]:
    """Return the dataset, and `config` with its observation names and, with `env: false`, its spaces."""
    if run and run.demonstrations.exists():
        header, episodes = read_demo_file(run.demonstrations)
        config = configure_task(config, episodes, metadata := read_metadata(header))
        return RunDataset(episodes, header["teacher"], metadata if "logs" in header else None), config
    with as_user_error("init_from"):
        initial_policy = load_policy(config.init_from) if config.init_from and config.init_from.exists() else None
    if not config.demos:
        return RunDataset([]), config.copy_with_dataset(initial_policy.observation_names if initial_policy else None)
    episodes, expert_statistics, metadata = collect_demonstrations(config, initial_policy)
    dataset = RunDataset(episodes, expert_statistics, metadata, is_stored=False)
    return dataset, configure_task(config, episodes, metadata)
