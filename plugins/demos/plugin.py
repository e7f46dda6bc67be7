from sb3_lander import hookimpl


@hookimpl
def register_demo_sources() -> dict[str, str]:
    factories = {name: f"rollouts:record_{name}_episodes" for name in ("expert", "random", "policy")}
    factories |= {"file": "stored:file", "minari": "stored:minari", "keyboard": "keyboard:record_keyboard_episodes"}
    return {name: f"{__spec__.parent}.{factory}" for name, factory in factories.items()}
