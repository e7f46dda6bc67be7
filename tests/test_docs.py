"""Runs each page's samples from top to bottom, with reduced budgets.

A block whose first line is `# name.ext` is saved under that name. Shell lines that install the project or run the
benchmarks are the only ones skipped. On Python 3.15, the Minari line may end in the message about h5py.
"""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from sb3_lander.config import resolve
from sb3_lander.evaluation import sources
from sb3_lander.studies import study

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NO_H5PY = "h5py has no wheel for this Python"
SKIPPED_COMMANDS = ("make ", "pip ", "source ", "python -m benchmarks")


@pytest.fixture(autouse=True)
def shorten_budgets(monkeypatch, tmp_path, in_this_process):
    resolve_component, resolve_env = resolve._resolve_component, resolve._resolve_env
    resolve_training, open_study, score = (
        resolve._resolve_training,
        study.Study.__init__,
        sources.Agent.evaluate,
    )
    settings = study.Study.generate_settings

    def resolve_short_component(*arguments):
        options = resolve_component(*arguments)
        options |= {key: 2 for key in ("episodes", "pretrain_steps") if options.get(key)}
        return options | ({"keep": {"at_least": 1}} if "keep" in options else {})

    def resolve_short_env(env, document):
        env.max_episode_steps = 6
        resolve_env(env, document)

    def resolve_short_run(config, document):
        if config.steps == 0 or not config.has_env:
            config.algorithm["pretrain_steps"] = 32
        else:
            config.steps = 128 if (config.steps or 0) < 400_000 else 256
        config.evaluation.test_episodes = 2
        config.evaluation.validation_episodes = min(config.evaluation.validation_episodes, 2)
        resolve_training(config, document)

    def open_short_study(self, *arguments):
        open_study(self, *arguments)
        self.seeds, self.file.trials, self.file.final_seeds = [0], 2, 1

    monkeypatch.setattr(resolve, "_resolve_component", resolve_short_component)
    monkeypatch.setattr(resolve, "_resolve_env", resolve_short_env)
    monkeypatch.setattr(resolve, "_resolve_training", resolve_short_run)
    monkeypatch.setattr(study.Study, "__init__", open_short_study)
    monkeypatch.setattr(study.Study, "generate_settings", lambda self: [next(iter(settings(self)))])
    monkeypatch.setattr(sources.Agent, "evaluate", lambda self, seeds: score(self, seeds[:2]))
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 10)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_run_and_the_links_resolve(page, cli):
    text = page.read_text(encoding="utf-8")
    for language, sample in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if name_match := re.match(r"# (\w+\.\w+)\n", sample):
            Path(name_match[1]).write_text(sample)
        if language == "python":
            exec(compile(sample, page.name, "exec"), {})
        elif language == "yaml":
            assert name_match, sample
            if "\nbase:" not in sample:
                assert (completed := cli("train", name_match[1])).code == 0, completed.err
        elif language == "sh":
            for line in sample.splitlines():
                if not line.startswith(SKIPPED_COMMANDS):
                    program, *arguments = shlex.split(line.split(" > ")[0], comments=True)
                    completed = cli(*arguments)
                    assert program == "sb3-lander" and (completed.code == 0 or NO_H5PY in completed.err), (
                        line,
                        completed.err,
                    )
    for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_api_reference_is_what_the_docstrings_give():
    script = runpy.run_path(ROOT / "docs" / "write_api.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["render_page"](), "run: python docs/write_api.py"
