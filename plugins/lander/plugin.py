from sb3_lander import hookimpl


@hookimpl
def register_env_profiles() -> dict[str, str]:
    return {"lander": f"{__spec__.parent}.profile:create_profile"}


@hookimpl
def register_env_wrappers() -> dict[str, str]:
    return {"engine_failure": f"{__spec__.parent}.engine_failure:EngineFailure"}


@hookimpl
def register_reward_terms() -> dict[str, str]:
    names = "fuel", "tilt", "touchdown_speed", "pad_distance", "late_shaping"
    return {name: f"{__spec__.parent}.terms:{name}" for name in names}


@hookimpl
def register_demo_sources() -> dict[str, str]:
    return {"heuristic": f"{__spec__.parent}.heuristic:record_heuristic_episodes"}
