"""What a reader must know before trusting a task's numbers."""

from rlref.report.runs import show
from rlref.report.tasks import Task, Variant
from rlref.settings.env import FROM_PYTHON

_IF_UNEQUAL = {
    "total_steps": "final scores come from unequal budgets",
    "eval.epsilon": "the evaluations are not alike",
    "eval.every_steps": "times to the threshold are not equally fine",
}


def all_flags(task: Task) -> list[str]:
    of_variants = [f"{v.label}: {flag}" for v in task.ranking for flag in variant_flags(v, task)]
    return task_flags(task) + of_variants


def task_flags(task: Task) -> list[str]:
    finished = [run for variant in task.variants for run in variant.finished]
    flags = []
    for key, consequence in _IF_UNEQUAL.items():
        values = {show(run.config[key]) for run in finished if key in run.config}
        if len(values) > 1:
            listed = ", ".join(sorted(values, key=lambda value: (len(value), value)))
            flags.append(f"{key} differs ({listed}): {consequence}.")
    if len(devices := {run.device for run in finished if run.device}) > 1:
        flags.append(f"The device differs ({', '.join(sorted(devices))}): minutes do not compare.")
    envs = [(run.config.get("env.id"), run.config.get("env.spec"), run.code) for run in finished]
    if (FROM_PYTHON, None, {}) in envs and len(finished) > 1:
        flags.append("Only class and spaces show that these older runs were on the same env.")
    return flags


def variant_flags(variant: Variant, task: Task) -> list[str]:
    flags = [f"{run.name}: {flag}." for run in variant.runs + variant.repeats for flag in run.flags]
    if variant.is_baseline:
        return flags
    scores = variant.scores
    if len(scores) == 1:
        flags.append("one finished seed gives no interval and no comparison.")
    elif len(set(scores)) == 1:
        flags.append(f"all {len(scores)} seeds scored the same, which gives no interval.")
    if len(lengths := {run.steps for run in variant.logged}) > 1:
        flags.append(
            f"logs of unequal length ({min(lengths):,.0f} to {max(lengths):,.0f} steps); "
            "the mean curve ends with the shortest."
        )
    if early := sum(run.stopped_early for run in variant.finished):
        flags.append(
            f"stop_at_return ended {early} of {len(scores)} seeds early; "
            "compare steps to the threshold rather than final scores."
        )
    at_the_end = (len(run.log.evaluations) == 1 and not run.stopped_early for run in variant.logged)
    if task.threshold is not None and any(at_the_end):
        flags.append("evaluated only at the end, so the time to the threshold is an upper bound.")
    return flags
