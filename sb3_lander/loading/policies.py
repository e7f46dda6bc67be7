"""`load_policy`: the entry point for every kind of stored policy."""

from typing import TYPE_CHECKING

from ..core.files import StrPath
from ..policies.loading import find_model_file, read_policy
from ..policies.network import Declined
from ..policies.policy import Policy

if TYPE_CHECKING:
    from ..config.document import Overrides


def load_policy(path: StrPath, *, vecnormalize: StrPath | None = None, overrides: Overrides = ()) -> Policy:
    """Load a run directory, an SB3 zip or an exported .npz, without running any code from it.

    `vecnormalize` names the file from `VecNormalize.save` for a zip that was trained with it. A plugin's custom network
    is loaded through the plugin that its run names, or that `overrides` gives as `plugins`.
    """
    file = find_model_file(path)
    policy: Policy | None
    try:
        policy = read_policy(file, vecnormalize)
    except Declined:
        from .custom_networks import load_custom_network

        if vecnormalize is not None or not (policy := load_custom_network(file, overrides)):
            raise
    policy.source_file = file.resolve()
    return policy
