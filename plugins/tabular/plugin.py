import pluggy

from .q_table import q_learning

hookimpl = pluggy.HookimplMarker("sb3_lander")


@hookimpl
def register_tabular_solvers() -> dict[str, object]:
    return {"q_learning": q_learning}


@hookimpl
def register_algorithms() -> dict[str, str]:
    return {"q_learning": f"{__spec__.parent}.agent:TabularQ"}


@hookimpl
def register_env_wrappers() -> dict[str, str]:
    return {"discretize": f"{__spec__.parent}.discretize:Discretize"}
