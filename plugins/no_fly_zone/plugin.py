from sb3_lander import hookimpl


@hookimpl
def register_env_wrappers() -> dict[str, str]:
    return {"no_fly_zone": f"{__spec__.parent}.wrapper:NoFlyZone"}


@hookimpl
def register_reward_terms() -> dict[str, str]:
    return {"no_fly": f"{__spec__.parent}.term:no_fly"}
