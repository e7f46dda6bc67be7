from sb3_lander import hookimpl


@hookimpl
def register_env_wrappers() -> dict[str, str]:
    factories = {
        "sensor_noise": "SensorNoise",
        "sensor_delay": "add_sensor_delay",
        "action_delay": "ActionDelay",
        "sticky_action": "add_sticky_actions",
    }
    return {name: f"{__spec__.parent}.wrappers:{factory}" for name, factory in factories.items()}
