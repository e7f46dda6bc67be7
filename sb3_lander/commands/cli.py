"""The command line. The package imports its functions lazily, so that --help does not import torch."""

import functools
import gc
import json
import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, override

import typer
from typer import Argument, Option

import sb3_lander

from ..core.errors import Interrupted, RunError, UntrustedCodeError, UserError
from ..core.records import describe_score, describe_statistics
from . import printing

app = typer.Typer(
    description="Train, evaluate and study agents on Stable-Baselines3, from YAML.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ListOption = functools.partial(Option, default_factory=list, show_default=False)
Config = Annotated[str, Argument(metavar="CONFIG", description="A YAML file, or a bundled name such as quick.")]
Study = Annotated[str, Argument(metavar="STUDY", description="A study file, or a bundled name such as paper/study.")]
Source = Annotated[str, Argument(metavar="RUN_OR_MODEL", description="A run directory, SB3 .zip or exported .npz.")]
Overrides = Annotated[
    list[str], ListOption("--set", metavar="KEY=VALUE", description="Override a config value by its dotted path.")
]
Env = Annotated[str | None, Option(metavar="ID", description="Short for --set env.id=ID.")]
Seed = Annotated[int | None, Option(ge=0, description="The root seed, from which all other seeds are derived.")]
EpisodeSeed = Annotated[
    int | None, Option(ge=0, metavar="N", description="Replay the episode that has this seed in test_episodes.csv.")
]
OutputDir = Annotated[Path | None, Option(metavar="DIR", description="The output directory. Default: one under runs/.")]
OutputFile = Annotated[Path, Option(metavar="FILE", description="The output file.")]
Force = Annotated[bool, Option("--force", description="Overwrite the output file if it exists.")]
Json = Annotated[bool, Option("--json", description="Print JSON.")]
VecNormalizeFile = Annotated[
    Path | None, Option(metavar="FILE", description="The VecNormalize file of an external SB3 .zip, or `none`.")
]
Jobs = Annotated[int | None, Option(ge=1, description="The number of local workers. Default: one per core.")]
Plugins = Annotated[list[Path], ListOption("--plugin", metavar="FILE", description="Also load this plugin file.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", description="Run on this dask.distributed cluster.")]


def _add_env(overrides: list[str], env: str | None) -> list[str]:
    return overrides if env is None else [f"env.id={json.dumps(env, ensure_ascii=False)}", *overrides]


@app.command()
def train(config: Config, overrides: Overrides, env: Env = None, seed: Seed = None, out: OutputDir = None) -> None:
    """Train an agent, test it, and write a run directory."""
    run = sb3_lander.train(config, _add_env(overrides, env), seed=seed, out=out, show_progress=True)
    print(printing.format_run_summary(run))


@app.command()
def resume(run: Annotated[Path, Argument(metavar="RUN")], overrides: Overrides, env: Env = None) -> None:
    """Resume an interrupted run, or extend a run with --set steps=N."""
    print(printing.format_run_summary(sb3_lander.resume(run, _add_env(overrides, env), show_progress=True)))


@app.command("eval")
def evaluate(
    source: Source,
    overrides: Overrides,
    env: Env = None,
    episodes: Annotated[int | None, Option(ge=1, description="Default: the run's test episodes, or 100.")] = None,
    seed: Seed = None,
    episode_seed: EpisodeSeed = None,
    vecnormalize: VecNormalizeFile = None,
    as_json: Json = False,
) -> None:
    """Evaluate a run, a model, a scripted policy (FILE.py:NAME), or a baseline such as `random`."""
    figures = sb3_lander.evaluate(
        source, episodes, seed, _add_env(overrides, env), vecnormalize=vecnormalize, episode_seed=episode_seed
    ).figures()
    if as_json:
        print(json.dumps(figures))
        return
    print(f"Score: {describe_statistics(figures)}")
    print("Means: " + ", ".join(f"{name} {value:.4g}" for name, value in figures["metrics"].items()))


@app.command()
def compare(
    sources: Annotated[
        list[str], Argument(metavar="A B [C...]", description="Runs, models, baselines, or FILE.py:NAME.")
    ],
    overrides: Overrides,
    across: Annotated[list[str], ListOption(metavar="KEY=V1,V2", description="Repeat the comparison for each value.")],
    env: Env = None,
    task: Annotated[
        str | None, Option(metavar="RUN_OR_CONFIG", description="Use the env and wrappers of this run or config.")
    ] = None,
    episodes: Annotated[int | None, Option(ge=1, description="Default: the first run's test episodes, or 100.")] = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option(metavar="PAGE", description="An HTML page to write.")] = None,
    as_json: Json = False,
) -> None:
    """Evaluate policies on the same episodes, and report each one's paired difference from the first."""
    overrides = _add_env(overrides, env)
    comparison = sb3_lander.compare(
        sources, overrides, env=task, episodes=episodes, seed=seed, across=across, out=out, show_progress=True
    )
    print(json.dumps(comparison.as_json()) if as_json else f"{comparison}\n\nPage: {out}" if out else comparison)


@app.command()
def check(config: Config, overrides: Overrides, env: Env = None) -> None:
    """Validate a config, and print it with every default filled in."""
    print(printing.format_yaml(sb3_lander.check(config, _add_env(overrides, env))), end="")


@app.command("list")
def list_components(plugins: Plugins) -> None:
    """Show the plugins, their components and options, and the bundled configs."""
    print(sb3_lander.list_components(plugins))


@app.command("schema")
def print_schema(plugins: Plugins) -> None:
    """Print a JSON Schema of the config, installed plugins included, for editors."""
    print(json.dumps(sb3_lander.json_schema(plugins), indent=1))


@app.command("demos")
def record_demonstrations(
    config: Config,
    out: Annotated[
        Path, Option(metavar="FILE", description="An .npz file, or a Minari dataset directory such as expert-v0.")
    ],
    overrides: Overrides,
    env: Env = None,
    seed: Seed = None,
    force: Force = False,
) -> None:
    """Record a config's demonstrations."""
    stats = sb3_lander.record_demonstrations(config, out, _add_env(overrides, env), seed=seed, overwrite=force)
    print(
        f"Teacher: {describe_statistics(stats)}\nWrote {stats['kept']} episodes to {out}" if stats else f"Wrote {out}"
    )


@app.command()
def sweep(
    study: Study,
    overrides: Overrides,
    env: Env = None,
    out: OutputDir = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train every run of a study and write its report. Repeat the command to resume unfinished runs."""
    sweep_report = sb3_lander.sweep(
        study, _add_env(overrides, env), out=out, jobs=jobs, scheduler=scheduler, show_progress=True
    )
    print(f"Report: {sweep_report.page}")


@app.command()
def tune(
    study: Study,
    overrides: Overrides,
    env: Env = None,
    out: OutputDir = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Search a study's `search` space with Optuna, and test the best config on unused seeds."""
    best = sb3_lander.tune(study, _add_env(overrides, env), out=out, jobs=jobs, scheduler=scheduler, show_progress=True)
    scores = ", ".join(map(describe_score, best["test_scores"]))
    print(f"Best: {best['values']}\nValidation: {describe_score(best['validation'])}\nTest, on fresh seeds: {scores}")
    print(f"Config: {best['config']}")


@app.command()
def report(
    paths: Annotated[list[Path], Argument(metavar="PATH...", description="Runs, studies, or a report's results.npz.")],
    out: OutputFile = Path("report.html"),
) -> None:
    """Write an HTML report, and a directory with its figures and tables."""
    print(f"Report: {sb3_lander.report(paths, out).page}")


@app.command("video")
def record_video(
    source: Source,
    overrides: Overrides,
    env: Env = None,
    out: Annotated[Path | None, Option(metavar="FILE", description="A .gif or .mp4 file.")] = None,
    live: Annotated[bool, Option("--live", description="Show the episode in a window.")] = False,
    seed: Seed = None,
    episode_seed: EpisodeSeed = None,
    best_of: Annotated[int | None, Option(ge=1, metavar="N", description="Record the best of N episodes.")] = None,
    worst_of: Annotated[int | None, Option(ge=1, metavar="N", description="Record the worst of N episodes.")] = None,
    vecnormalize: VecNormalizeFile = None,
    force: Force = False,
) -> None:
    """Record a video of an episode, with its trajectory, score and Q-values."""
    episode = sb3_lander.film(
        source,
        out,
        _add_env(overrides, env),
        live=live,
        seed=seed,
        episode_seed=episode_seed,
        best_of=best_of,
        worst_of=worst_of,
        vecnormalize=vecnormalize,
        overwrite=force,
    )
    print(f"Score {describe_score(episode['score'])}, {episode['outcome']}" + (f". Wrote {out}" if out else ""))


@app.command()
def export(
    source: Source,
    out: OutputFile,
    overrides: Overrides,
    env: Env = None,
    vecnormalize: VecNormalizeFile = None,
    force: Force = False,
) -> None:
    """Write a policy as a portable SB3 .zip, as .onnx or as .npz."""
    path = sb3_lander.export(source, out, _add_env(overrides, env), vecnormalize=vecnormalize, overwrite=force)
    print(f"Wrote {path}")


@app.command("import")
def import_zoo(
    file: Annotated[
        Path, Argument(metavar="FILE", description="An RL Zoo hyperparameter file, or a saved config.yml.")
    ],
    env: Annotated[
        str | None, Option(metavar="ID", description="The entry to import, or the env of a config.yml.")
    ] = None,
    algorithm: Annotated[str | None, Option(metavar="NAME", description="Default: inferred from the entry.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", description="The output config file. Default: print it.")
    ] = None,
    force: Force = False,
) -> None:
    """Convert RL Zoo hyperparameters to a config."""
    text = sb3_lander.import_zoo(file, out, env=env, algorithm=algorithm, overwrite=force)
    print(f"Wrote {out}\n" if out else text, end="")


@app.command("tabular")
def solve_table(
    file: Annotated[
        Path, Argument(metavar="FILE", description="Rows of state, action, reward, next_state, done: CSV or JSON.")
    ],
    alpha: Annotated[float, Option(description="The learning rate, above 0 and at most 1.")],
    gamma: Annotated[float, Option(description="The discount factor, from 0 to 1.")],
    states: Annotated[int | None, Option(ge=1, description="Default: the file's largest index, plus 1.")] = None,
    actions: Annotated[int | None, Option(ge=1, description="Default: the file's largest index, plus 1.")] = None,
    count_from: Annotated[
        int | None, Option(ge=0, le=1, description="The index of the first state and action.")
    ] = None,
    solver: Annotated[str, Option(metavar="NAME", description="A registered tabular solver.")] = "q_learning",
    as_json: Json = False,
) -> None:
    """Compute a Q-table from a file of transitions."""
    table = sb3_lander.solve_table(
        file, alpha, gamma, states=states, actions=actions, solver=solver, count_from=count_from
    )
    print(json.dumps(table) if as_json else printing.format_q_table(table, table.first))


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up per call: a progress bar redirects it


def main() -> None:
    gc.set_threshold(100_000)  # garbage collection otherwise takes a fifth of torch's import time
    for name in "sb3_lander", "sb3_lander_plugins":
        logging.getLogger(name).handlers = [_StderrHandler()]
        logging.getLogger(name).propagate = False  # a user's env may give the root logger a handler too
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        app()
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        sys.exit(130)
    except (UserError, RunError, OSError) as error:
        if isinstance(error, UntrustedCodeError) and error.options:
            error.add_note(f"That is: {shlex.join(['sb3-lander', *sys.argv[1:], *error.options])}")
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
