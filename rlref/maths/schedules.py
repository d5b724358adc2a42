"""Values that change with the step. They hold no state, so a resume cannot restart them."""


def anneal(start: float, end: float, step: int, over_steps: float, shape: str = "linear") -> float:
    """`start` at step 0, `end` from `over_steps` on; linear or exponential in between."""
    if step >= over_steps or start == end:
        return end
    progress = step / over_steps
    if shape == "exponential":
        return float(start * (end / start) ** progress)
    return start + (end - start) * progress


def crossed(every: int, before: int, now: int) -> bool:
    """Whether a multiple of `every` lies in (before, now]. `now % every == 0` would skip some."""
    return every > 0 and now // every > before // every
