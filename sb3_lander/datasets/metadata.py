"""What a dataset knows beyond its episodes: observation names, spaces, and the accounts of its logs."""

from dataclasses import dataclass, field

from ..core.episodes import Episode
from ..core.records import LogReport
from ..policies.spaces import Space
from .options import LogColumns


@dataclass(eq=False)
class DatasetMetadata:
    """Shared by the episodes of one file.

    :param observation_names: one name per value of a vector observation
    :param columns: the roles that the user gave a log's columns
    """

    observation_names: list[str] | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    reports: list[LogReport] = field(default_factory=list)
    columns: LogColumns | None = None


@dataclass(frozen=True, eq=False)
class DatasetEpisode(Episode):
    """An episode from a file. It carries the file's metadata through any demonstration source that passes it on."""

    metadata: DatasetMetadata = field(default_factory=DatasetMetadata)
