"""Formats results for the terminal."""

from typing import TYPE_CHECKING

from ..core.records import Values, describe_statistics

if TYPE_CHECKING:
    from ..storage.run_directory import Run


def format_run_summary(run: Run) -> str:
    result = run.result
    evaluations = {
        "Teacher:": result.get("teacher_test", result["teacher"]),
        "Pre-trained:": result["pretrained"],
        "Test score:": result["test"],
    }
    lines = {label: describe_statistics(figures) for label, figures in evaluations.items() if figures}
    if difference := result.get("lead"):
        lines["Lead:"] = f"{describe_statistics(difference)} over the teacher, on the same episodes"
    if not result["test"]:
        lines["Test score:"] = "not measured, because there is no env"
    for entry in result.get("held_out", ()):
        if entry["step"] == result["chosen_step"]:
            lines["Held out:"] = f"it takes the log's action in {entry['agreement']:.1%} of the better episodes' steps"
    unit, total = ("update", result["updates"]) if "updates" in result else ("step", result["steps"])
    lines["Model:"] = f"{run.model} (chosen at {unit} {result['chosen_step']:,} of {total:,})"
    return "\n".join(f"{label:13}{text}" for label, text in lines.items())


def format_yaml(config: Values) -> str:
    from ..config import yaml_reader

    return yaml_reader.dump(config)


def format_q_table(table: list[list[float]], first_index: int) -> str:
    lines = [["state", *(f"action {action + first_index}" for action in range(len(table[0])))]]
    lines += [[str(state), *(f"{value:.6g}" for value in row)] for state, row in enumerate(table, first_index)]
    return "\n".join(" ".join(f"{cell:>12}" for cell in line) for line in lines)
