"""`train` and `resume`: from a config to a finished run directory."""

import contextlib
import logging
import math
import shlex
from collections.abc import Mapping
from pathlib import Path

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from ..config.document import ConfigSource, Overrides, parse_overrides
from ..config.schema import Config
from ..core import plain_state
from ..core.errors import Interrupted, RunError, UserError, as_user_error
from ..core.files import StrPath, write_bytes
from ..core.migrations import migrate_checkpoint
from ..core.progress import open_progress_reporter
from ..core.records import Values
from ..datasets import demonstrations
from ..envs.env_checker import check_own_env
from ..envs.validation import load_config, validate_config
from ..extensions.faults import as_run_error, describe_with_source
from ..extensions.source_trees import freeze_sources
from ..policies.sb3_reader import read_zip
from ..storage.checkpoints import read_states
from ..storage.manifest import read_manifest, update_manifest
from ..storage.run_directory import Run, create_run_directory
from ..storage.stored_code import bind_stored_code, format_overrides
from .final_evaluation import run_final_evaluation
from .resume_checks import check_resume_changes
from .setup import TrainingSetup, set_up_training
from .trainer import Trainer

log = logging.getLogger(__name__)


@freeze_sources()
def train(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    seed: int | None = None,
    out: StrPath | None = None,
    show_progress: bool = False,
) -> Run:
    """Train from a config file, a bundled name or a mapping. `overrides` maps dotted paths to values."""
    resolved_config = load_config(config, parse_overrides(overrides, seed=seed))
    if out is not None:
        Run(Path(out).expanduser()).check_directory_empty()
    with set_up_training(resolved_config, None) as setup:
        name = "run" if isinstance(config, Mapping) else Path(config).stem
        run = Run(create_run_directory(name) if out is None else Path(out).expanduser())
        with run.hold_lock():
            run.check_directory_empty()
            run.write_config(resolved_config.to_dict())
            _train_and_test(Trainer(run, setup), setup, show_progress)
    return run


@freeze_sources()
def resume(path: StrPath, overrides: Overrides = (), *, show_progress: bool = False) -> Run:
    """Continue a stopped run as if it had never stopped. A larger `steps` or `episodes` extends a finished run."""
    run, overrides = Run(Path(path).expanduser()), parse_overrides(overrides)
    own_inputs = bind_stored_code(document := (stored := run.read_config()).override(overrides), run.path)
    check_resume_changes(stored, overrides, read_manifest(run.path))
    config = validate_config(document)
    budget, stored_budget = [config.steps, config.episodes], [stored.data.get("steps"), stored.data.get("episodes")]
    if run.is_finished():
        result = run.result
        is_spent = (config.steps or math.inf) <= result["steps"] or (config.episodes or math.inf) <= result["episodes"]
        if is_spent or budget == result.setdefault("budget", stored_budget):
            _restore_model_file(run)
            log.info("%s has spent its budget; raise `steps` or `episodes` with --set to extend it", run.path)
            return run
    with run.hold_lock(), set_up_training(config, run) as setup:
        with as_run_error():
            (trainer := Trainer(run, setup)).restore(has_same_budget=budget == stored_budget)
        if run.is_finished():
            run.write_result(result)  # with its budget, so that it is not mistaken for the extension's result
        run.write_config(config.to_dict(), own_inputs)
        _train_and_test(trainer, setup, show_progress)
    return run


def _restore_model_file(run: Run) -> None:
    """If a finished run's model.zip is damaged, replace it by the copy in its checkpoint."""
    try:
        with as_user_error(run.model):
            read_zip(run.model)
    except UserError as error:
        for state in map(migrate_checkpoint, read_states(run.checkpoints)):
            selector_state = state["components"]["selector"]
            if selector_state["selected_content"] and selector_state["selected_step"] == run.result["chosen_step"]:
                log.warning("%s. Restoring it from the checkpoint.", error)
                return write_bytes(run.model, plain_state.restore(selector_state["selected_content"]))
        raise


def check(config: ConfigSource, overrides: Overrides = ()) -> Values:
    """Validate a config as `train` would, run Gymnasium's checker on an env of your own, and read its logs.

    Return the config with every default filled in.
    """
    check_own_env(resolved := load_config(config, overrides))
    verify_training_setup(resolved)
    logs = {
        name: options
        for name, options in resolved.demos.items()
        if hasattr(resolved.registry.get("demos", name).factory, "works_without_env")
    }
    if resolved.has_env and logs:
        demonstrations.collect_demonstrations(resolved.model_copy(update={"demos": logs}))
    return resolved.to_dict()


def verify_training_setup(config: Config) -> None:
    """Build everything that training would. Demonstrations are read only if they define the spaces."""
    for path in config.list_paths("demos"):
        if not path.exists():
            raise UserError(f"demos: {path} does not exist")
    with set_up_training(config, None, with_demonstrations=False):
        pass


def _train_and_test(trainer: Trainer, setup: TrainingSetup, show_progress: bool) -> None:
    run, config, model = trainer.run, setup.config, setup.model
    command = f"sb3-lander resume {shlex.quote(str(run.path))}"
    log.info("Run directory: %s", run.path)
    try:
        with trainer.stop_request.handle_signals(), contextlib.ExitStack() as exit_stack:
            setup.dataset.store(run, config)
            if config.tensorboard:
                model.set_logger(Logger(None, [TensorBoardOutputFormat(str(run.path / "tensorboard"))]))
                exit_stack.callback(model.logger.close)
            with open_progress_reporter(show_progress) as report_progress:
                trainer.learn(report_progress)
            run_final_evaluation(trainer, setup)
    except KeyboardInterrupt as interruption:
        raise Interrupted(f"Stopped. To continue: {command}") from interruption
    except Exception as error:
        failure = RunError(
            f"the run stopped at {trainer.mode.unit} {trainer.mode.get_step():,}: {describe_with_source(error)}"
        )
        failure.add_note(f"After fixing that, run: {command}")  # a note, because a study is resumed in another way
        if inputs := read_manifest(run.path).inputs:
            failure.add_note(f"If you edit the run's code or data, add: {format_overrides(run.read_config(), inputs)}")
        raise failure from error
    finally:
        with contextlib.suppress(OSError):  # a full disk has already been reported
            for path in update_manifest(config.to_dict(), run.path):
                log.warning("%s changed during training. The run keeps the version that it started with.", path)
