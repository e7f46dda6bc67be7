from sb3_lander import hookimpl


@hookimpl
def register_reward_terms() -> dict[str, str]:
    return {"time": f"{__spec__.parent}.terms:time"}
