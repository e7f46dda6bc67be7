from .algorithm import MarginDQN as MarginDQN
from .auto import AutoDQN as AutoDQN
from .demonstrations import Demonstration as Demonstration
