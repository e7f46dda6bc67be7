from sb3_lander import hookimpl


@hookimpl
def register_algorithms() -> dict[str, str]:
    return {"margin_dqn": f"{__spec__.parent}.algorithm:MarginDQN", "auto_dqn": f"{__spec__.parent}.auto:AutoDQN"}


@hookimpl
def register_loss_terms() -> dict[str, str]:
    return {"conservative": f"{__spec__.parent}.conservative:conservative"}
