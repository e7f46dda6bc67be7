from pathlib import Path

import imageio.v3 as imageio
import pytest

from sb3_lander import evaluate


@pytest.mark.parametrize("name", ["landing.gif", "landing.mp4"])
def test_video_records_selected_episode(name, lander_run, cli):
    overrides = {"env.max_episode_steps": 12, "wrappers.no_fly_zone": {}}
    result = cli(
        "video",
        lander_run.path,
        "--out",
        name,
        "--worst-of",
        3,
        *(f"--set={key}={value}" for key, value in overrides.items()),
    )
    assert f"Score {evaluate(lander_run, 3, overrides=overrides).scores.min():.1f}" in result.out
    frames = imageio.imread(name, index=None)
    assert frames.shape[1:3] == (400, 600) and len(frames) > 5 and (frames[0] != frames[-1]).any()


def test_live_window_shows_each_step(lander_run, cli, monkeypatch):
    flips = []
    monkeypatch.setattr("pygame.display.flip", lambda: flips.append(1))
    assert cli("video", lander_run.path, "--live", "--set=env.max_episode_steps=3").code == 0 and len(flips) >= 3


def test_episode_seed_replays_test_episode(lander_run, rows, cli):
    row = rows(lander_run.test_episodes)[7]
    (replayed,) = evaluate(lander_run, episode_seed=int(row["seed"])).rows
    assert (replayed["score"], replayed["length"]) == (float(row["score"]), int(row["length"]))
    overrides = "--episode-seed", row["seed"], "--set", "env.max_episode_steps=4"
    score = cli("eval", lander_run.path, *overrides).out.split()[1]
    assert f"Score {score}," in cli("video", lander_run.path, "--out", "one.gif", *overrides).out


def test_failed_write_preserves_existing_video(lander_run, python):
    Path("video.mp4").write_text("good")
    Path(".4000000.partial.video.mp4").write_text("from a killed writer")
    code = """
        import resource, sys
        from sb3_lander import film
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        try:
            film(sys.argv[1], "video.mp4", ["env.max_episode_steps=3"], overwrite=True)
        except Exception as error:
            print(repr(error))
    """
    assert python(code, lander_run.path).startswith("RunError('ffmpeg wrote 0 of ")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"video.mp4": "good"}
