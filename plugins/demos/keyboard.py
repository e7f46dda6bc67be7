"""A demonstration source that records keyboard input."""

from collections.abc import Iterator

import gymnasium as gym
from pydantic import PositiveInt

from sb3_lander import Episode, UserError, find_task_env, make_env, play


class _QuitError(Exception):
    pass


def record_keyboard_episodes(
    env: gym.Env,
    seed: int,
    *,
    episodes: PositiveInt = 5,
    fps: PositiveInt = 30,
    keys: dict[str, int] = {"left": 1, "up": 2, "right": 3},  # noqa: B006
) -> Iterator[Episode]:
    """Record keyboard control in a window. `keys` maps key names to actions, no key is action 0, and Escape quits."""
    import pygame

    pressed_keys: list[int] = []

    def read_action(observation: object) -> int:
        frame = pygame.surfarray.make_surface(rendered_env.render().swapaxes(0, 1))  # type: ignore[union-attr]
        (pygame.display.get_surface() or pygame.display.set_mode(frame.get_size())).blit(frame, (0, 0))
        pygame.display.flip()
        clock.tick(fps)
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                raise _QuitError
            if event.type in (pygame.KEYDOWN, pygame.KEYUP) and event.key in actions:
                pressed_keys[:] = [key for key in pressed_keys if key != event.key]
                if event.type == pygame.KEYDOWN:
                    pressed_keys.append(event.key)
        return actions[pressed_keys[-1]] if pressed_keys else 0

    if not all(env.action_space.contains(action) for action in (0, *keys.values())):
        raise UserError(f"the action space must contain 0 and every action in keys={keys}, got {env.action_space}")
    if (task_env := find_task_env(env)) is None:
        raise UserError("the keyboard source requires an env from make_env")
    pygame.display.init()
    try:
        actions, clock = {pygame.key.key_code(name): action for name, action in keys.items()}, pygame.time.Clock()
        with make_env(task_env.source_config, render_mode="rgb_array") as rendered_env:
            for index in range(episodes):
                pygame.display.set_caption(f"Episode {index + 1} of {episodes}. Keys: {', '.join(keys)}. Escape ends.")
                yield play(rendered_env, read_action, seed + index)
    except _QuitError:
        return
    finally:
        pygame.display.quit()
