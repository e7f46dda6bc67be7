"""Records a video of one episode, with its trajectory, running score and Q-values."""

import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..config.document import Overrides, parse_overrides
from ..core.episodes import SUMMARY_KEY, ActionFunction
from ..core.errors import RunError, UserError
from ..core.files import StrPath, check_output_path, replace_atomically
from ..core.records import Summary, Values, describe_score
from ..core.seeds import isolate_global_generators
from ..envs.building import build_env
from ..envs.recorder import TaskEnv
from ..extensions.faults import as_run_error
from ..extensions.profile import Point
from ..policies.policy import Policy
from .actors import is_policy
from .episodes import iterate_episode
from .runner import build_actor
from .scoring import get_test_seeds
from .sources import Agent, load_agent

_TRAJECTORY_COLOR, _PANEL_COLOR = (90, 200, 255), (25, 25, 35)
_GREEDY_COLOR, _OTHER_COLOR = (120, 230, 120), (170, 170, 170)
_LINE_HEIGHT, _MAX_LISTED_ACTIONS = 17, 8
_GIF_FPS = 25  # viewers slow down a GIF that is much faster
_FONT = ImageFont.load_default(13)


def _annotate_frame(
    frame: np.ndarray, env: TaskEnv, trajectory: list[Point], q_values: list[float], caption: str
) -> np.ndarray:
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    if len(trajectory) > 1:
        draw.line(trajectory, _TRAJECTORY_COLOR, 2)
    listed_values = q_values[:_MAX_LISTED_ACTIONS]
    names = env.profile.action_names or [f"action {action}" for action in range(len(listed_values))]
    draw.rectangle((4, 4, 196, 12 + _LINE_HEIGHT * (len(listed_values) + 1)), _PANEL_COLOR)
    draw.text((10, 8), f"score {describe_score(env.raw_recorder.score)}   {caption}", "white", _FONT)
    for action, value in enumerate(listed_values):
        greedy_action = np.argmax(q_values if env.mask is None else np.where(env.mask, q_values, -np.inf))
        y, color = 8 + _LINE_HEIGHT * (action + 1), _GREEDY_COLOR if action == greedy_action else _OTHER_COLOR
        bar_width = 42 * (value - min(q_values)) / (np.ptp(q_values) or 1)
        draw.text((10, y), names[action], color, _FONT)
        draw.text((140, y), describe_score(value, max(map(abs, q_values))), color, _FONT, anchor="ra")
        draw.rectangle((146, y + 4, 148 + bar_width, y + 11), color)
    return np.asarray(image)


def _record_baseline(agent: Agent, seed: int) -> ActionFunction:
    """A baseline runs its episode itself, so return a rule that replays its actions."""
    source = agent.bind_baseline(1)
    with build_env(agent.config) as env:
        actions = iter(next(iter(source(env, seed))).actions)
    return lambda _: next(actions)


def _render_frames(
    controller: Policy | ActionFunction, env: TaskEnv, seed: int, frame_stride: int, summary: Summary
) -> Iterator[np.ndarray]:
    """Yield every `frame_stride`-th frame of an episode, and fill `summary` at its end."""
    trajectory, profile = [], env.profile
    for step, (_, (observation, *_, info)) in enumerate(iterate_episode(env, build_actor(env, controller), seed)):
        trajectory += [profile.to_pixel(profile.position())] if profile.position and profile.to_pixel else []
        q_values: list[float] = []
        with isolate_global_generators():  # drawing must not change the episode
            with contextlib.suppress(UserError):  # only some policies have a value for each action
                q_values = controller.q_values(observation).tolist() if is_policy(controller) else []
            frame = np.asarray(env.render())  # at every step, because rendering is what ages the exhaust
        if step and SUMMARY_KEY in info:
            summary |= info[SUMMARY_KEY]
            last_frame = _annotate_frame(frame, env, trajectory, q_values, summary["outcome"].replace("_", " "))
            yield from [last_frame] * (30 // frame_stride)
        elif step % frame_stride == 0:
            yield _annotate_frame(frame, env, trajectory, q_values, f"step {step}")


def _show_frames(frames: Iterator[np.ndarray], fps: float) -> Iterator[np.ndarray]:
    """Yield the frames, and show them in a window until it is closed."""
    import pygame

    pygame.display.init()
    clock = pygame.time.Clock()
    try:
        for frame in frames:
            yield frame
            if any(event.type == pygame.QUIT for event in pygame.event.get()):
                break
            surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
            (pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())).blit(surface, (0, 0))
            pygame.display.flip()
            clock.tick(fps)
    finally:
        pygame.display.quit()
    yield from frames


def _write_video(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    is_gif, frame_count = path.suffix.lower() == ".gif", 0
    options: Values = {"duration": 1000 / fps, "loop": 0} if is_gif else {"fps": fps, "macro_block_size": 2}
    with imageio.get_writer(path, **options) as writer:
        for frame in frames:
            writer.append_data(frame)
            frame_count += 1
    if not is_gif:  # imageio does not look at how ffmpeg ended
        try:
            written_count = imageio_ffmpeg.count_frames_and_secs(path)[0]
        except RuntimeError:
            written_count = 0
        if written_count != frame_count:
            raise RunError(f"ffmpeg wrote {written_count} of {frame_count} frames; is the disk full?")


def film(
    source: StrPath,
    out: StrPath | None,
    overrides: Overrides = (),
    *,
    live: bool = False,
    seed: int | None = None,
    episode_seed: int | None = None,
    best_of: int | None = None,
    worst_of: int | None = None,
    vecnormalize: StrPath | None = None,
    overwrite: bool = False,
) -> Summary:
    """Record a video of the first test episode, or of the best or worst of the first N. Return its summary."""
    if out is None and not live:
        raise UserError("give --out FILE.gif, --out FILE.mp4 or --live")
    if best_of and worst_of:
        raise UserError("give --best-of or --worst-of, not both")
    if episode_seed is not None and (seed is not None or best_of or worst_of):
        raise UserError("--episode-seed names the episode, so leave out --seed, --best-of and --worst-of")
    path = None if out is None else check_output_path(out, (".gif", ".mp4"), overwrite)
    config = (agent := load_agent(source, parse_overrides(overrides, seed=seed), vecnormalize)).config
    episode_seed = get_test_seeds(config, episode_seed).start
    if episode_count := best_of or worst_of:
        scores = agent.evaluate(range(episode_seed, episode_seed + episode_count)).scores
        episode_seed += int(scores.argmax() if best_of else scores.argmin())

    summary: Summary = {}
    with as_run_error(), contextlib.ExitStack() as exit_stack:
        controller = _record_baseline(agent, episode_seed) if isinstance(agent.controller, str) else agent.controller
        env = exit_stack.enter_context(build_env(config, render_mode="rgb_array"))
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UserError(f"{config.env.id} cannot be rendered: its metadata lacks the render mode `rgb_array`")
        is_gif, fps = path is not None and path.suffix.lower() == ".gif", env.metadata.get("render_fps", 30)
        frame_stride = max(round(fps / _GIF_FPS), 1) if is_gif else 1
        frames = _render_frames(controller, env, episode_seed, frame_stride, summary)
        frames = _show_frames(frames, fps / frame_stride) if live else frames
        if path is None:
            collections.deque(frames, 0)
        else:
            with replace_atomically(path) as temporary:
                _write_video(temporary, frames, fps / frame_stride)
    return summary
