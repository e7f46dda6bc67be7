"""sb3-lander: a plugin-based agent toolkit on Stable-Baselines3."""

import lazy_loader

# The stub beside this file lists the names. Each is imported on first use, so that help and acting import no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
