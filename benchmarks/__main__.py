import argparse
from pathlib import Path

from . import (
    auto,
    features,
    interfaces,
    kills,
    logs,
    offline,
    optimality,
    own_things,
    paper,
    products,
    same_work,
    scores,
    time_to_score,
)

BENCHMARKS = {
    "auto": auto.report_scores,
    "optimality": optimality.main,
    "taught": auto.report_demonstration_scores,
    "units": auto.report_unit_invariance,
    "auto-ablation": auto.report_ablation,
    "auto-times": auto.report_two_core_times,
    "race": auto.report_time_to_score,
    "other-kinds": auto.report_held_out_tasks,
    "tutorial": own_things.report_tutorial,
    "offline": offline.main,
    "masks": own_things.report_maskable_ppo,
    "own-speeds": own_things.report_speeds,
    "logs": logs.main,
    "features": features.main,
    "evaluation": interfaces.benchmark_evaluation,
    "same-work": same_work.main,
    "products": products.main,
    "whole-process": same_work.report_process_times,
    "time-to-score": time_to_score.main,
    "scores": scores.main,
    "ablation": scores.benchmark_ablation,
    "interfaces": interfaces.main,
    "scaling": interfaces.benchmark_scaling,
    "sweep": interfaces.benchmark_sweep,
    "report": interfaces.benchmark_report,
    "kills": kills.main,
    "paper": paper.main,
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Print the tables of the docs (Linux).")
parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(BENCHMARKS)}")
parser.add_argument("--sbx", metavar="PYTHON", help="an interpreter that has sbx-rl and gymnasium[box2d]")
parser.add_argument("--d3rlpy", metavar="PYTHON", help="an interpreter that has d3rlpy and gymnasium[box2d]")
parser.add_argument(
    "--logs", type=lambda text: Path(text).resolve(), default="../shared/outside/logs", help="for offline"
)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--peer-seeds", type=int, default=1, help="for time-to-score and race")
parser.add_argument("--limit", type=float, default=900, help="seconds that a peer gets in time-to-score")
parser.add_argument("--configs", nargs="*", choices=scores.SEEDS, help="for scores")
parser.add_argument("--out", type=lambda text: Path(text).resolve(), default="runs/benchmarks")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
for name in options.names or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    BENCHMARKS[name](options)
