from sb3_lander import hookimpl


@hookimpl
def register_algorithms() -> dict[str, str]:
    unmodified = {name.lower(): f"stable_baselines3:{name}" for name in ("DQN", "PPO", "A2C", "SAC")}
    return unmodified | {"td3": f"{__spec__.parent}.td3:TD3"}
