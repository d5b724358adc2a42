"""The rows of metrics.jsonl, as charts and callbacks get them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


class EpisodeMeans:
    """Episodes are too many to chart, so their means go with the next row of another kind."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def fold(self, row: Mapping[str, Any]) -> dict[str, Any] | None:
        """None for an episode's row; any other, with the means since the last such."""
        if "episode/return" in row:
            for name in row.keys() - {"episode/env"}:
                self._totals[name] += row[name]
                self._counts[name] += 1
            return None
        folded = {**row, **{name: self._totals[name] / n for name, n in self._counts.items()}}
        if self._counts:
            folded["episode/count"] = self._counts["episode/return"]
        self._totals.clear()
        self._counts.clear()
        return folded


def fruitless_episodes(path: Path) -> int:
    """The number of training episodes if every one of them returned 0; otherwise 0."""
    count = 0
    for row in read_rows(path):
        if row.get("episode/return", 0) != 0:
            return 0
        count += "episode/return" in row
    return count


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Passes over a line that a kill has cut short."""
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict) and "step" in row:
                    yield row
