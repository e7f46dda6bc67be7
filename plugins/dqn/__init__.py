"""MarginDQN: SB3's DQN with a compiled update and learning from demonstrations."""

import lazy_loader

# Plugin discovery imports this package, and must not pay for torch and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
