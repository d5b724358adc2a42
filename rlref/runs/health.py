"""What a run's log says about its health. See docs/logged-keys.md.

A check goes by the keys that are logged, whichever agent logs them.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from statistics import fmean, median
from typing import Any

import numpy as np

from rlref.settings.keys import Flat

MAX_KL = 0.5
MIN_ENTROPY = 0.01
MIN_EXPLAINED = 0.1
VALUE_MARGIN, LONGEST_HORIZON = 3.0, 1000
MAX_SHARE_LOST = 0.5
ROWS = 5
"""A state must last this many periodic rows, each with new updates, to count."""
FEW_EPISODES, MANY_EPISODES = 10, 200
BELOW_BASELINE = "There is no gain over the baseline"

Row = Mapping[str, Any]


class Health:
    def __init__(self, config: Flat) -> None:
        self._config = config
        self.findings: dict[str, str] = {}  # by kind: each is said once
        self._first: list[float] = []
        self._recent: deque[float] = deque(maxlen=MANY_EPISODES)
        self._episodes, self._largest_return, self._largest_rate = 0, 0.0, 0.0
        self._is_cut = False  # an evaluation has met a time limit
        self._rows: deque[Row] = deque(maxlen=ROWS)  # the periodic ones
        self._most_explained = -math.inf
        self._best: Row = {}
        self._last: Row = {}
        self._final: Row = {}

    def read(self, rows: Iterable[Row]) -> list[str]:
        """Takes in the log's next rows, and returns what they newly show."""
        known = len(self.findings)
        for row in rows:
            if (score := row.get("episode/return")) is not None:
                self._episodes += 1
                self._recent.append(score)
                if self._episodes <= MANY_EPISODES:
                    self._first.append(score)
                self._note_size(score, row["episode/length"])
            elif (score := row.get("eval/return")) is not None:
                self._note_size(score, row["eval/length"])
                self._best = row if score >= self._best.get("eval/return", score) else self._best
                self._last, self._is_cut = row, self._is_cut or bool(row["eval/truncated"])
            elif "final/return" in row:
                self._final = row
            elif row.get("train/updates", 0) > (
                self._rows[-1]["train/updates"] if self._rows else 0
            ):
                self._rows.append(row)
                self._check_policy(row)
                self._check_values(row)
                self._check_critic(row)
        return list(self.findings.values())[known:]

    def conclude(self, best_return: float | None = None) -> list[str]:
        """Returns what only the end of the run shows. `best_return` is best.safetensors' own."""
        known = len(self.findings)
        # They differ if a resume changed the episodes, and the log's scores then do not compare.
        if self._config["eval.episodes"] and best_return in (None, self._best.get("eval/return")):
            self._check_fall()
        self._check_gain()
        self._check_baselines()
        return list(self.findings.values())[known:]

    def _note_size(self, score: float, length: float) -> None:
        self._largest_return = max(self._largest_return, abs(score))
        self._largest_rate = max(self._largest_rate, abs(score) / max(length, 1))

    def _lasting(self, key: str) -> list[float]:
        values = [row[key] for row in self._rows if row.get(key) is not None]
        return values if len(values) == ROWS else []

    def _is_stuck(self) -> bool:
        """Its return has not risen by two standard errors, over a few episodes or over many."""
        has_head_start = self._config.get("init_from") or self._config.get("demos.source")
        if has_head_start or self._episodes < 2 * FEW_EPISODES:
            return False
        for count in (FEW_EPISODES, MANY_EPISODES):
            count = min(count, self._episodes // 2)
            first, last = self._first[:count], list(self._recent)[-count:]
            if fmean(last) - fmean(first) > 2 * _error(np.std(first), np.std(last), count):
                return False
        return True

    def _is_half_over(self, row: Row) -> bool:
        return 2 * row["step"] >= self._config["total_steps"]

    def _check_policy(self, row: Row) -> None:
        if (kl := row.get("train/approx_kl") or 0) > MAX_KL:
            self.findings.setdefault(
                "jump",
                f"The policy jumps: train/approx_kl is {kl:.3g} at step {row['step']:,}, where a "
                "steady run stays below 0.1. Lower agent.lr, or set agent.target_kl=0.02.",
            )
        if not (entropies := self._lasting("train/entropy")) or "train/temperature" in row:
            return  # a temperature holds the entropy where it was asked to be
        # A Gaussian's is negative long before it is too narrow, so that is given more time.
        is_gone = (entropy := median(entropies)) > -MIN_ENTROPY or self._is_half_over(row)
        if entropy < MIN_ENTROPY and is_gone and self._is_stuck():
            self.findings.setdefault(
                "collapse",
                f"The policy has collapsed: train/entropy is {entropy:.2g} at step "
                f"{row['step']:,}, so it tries nothing new, and its return has not risen. Lower "
                f"agent.lr{self._if_known('agent.entropy_weight', ', or raise')}.",
            )

    def _check_values(self, row: Row) -> None:
        others = ("env.clip_rewards", "env.train_wrappers", "agent._target_")  # than are scored
        if not self._largest_return or any(map(self._config.get, others)):
            return
        values, largest = self._lasting("train/q"), self._largest_return
        if self._is_cut or not self._last:  # a value goes on past a time limit
            horizon = 1 / max(1 - self._config["agent.gamma"], 1 / LONGEST_HORIZON)
            largest = max(largest, horizon * self._largest_rate)
        if values and min(map(abs, values)) > VALUE_MARGIN * largest:
            self.findings.setdefault(
                "values",
                f"The values are beyond any possible return: train/q is {values[-1]:.3g} at step "
                f"{row['step']:,}, and no episode's rewards could add up to more than about "
                f"{largest:.3g}. Lower agent.lr or agent.gamma"
                f"{self._if_known('agent.target_every_steps', ', or raise')}.",
            )

    def _check_critic(self, row: Row) -> None:
        """Once a task is solved there may be nothing left to explain, so it must never have."""
        if not (explained := self._lasting("train/explained_variance")):
            return
        self._most_explained = max(self._most_explained, median(explained))
        if self._most_explained > MIN_EXPLAINED or not self._is_half_over(row):
            return
        # Where rewards do not depend on the state, a run gains though there is nothing to explain.
        if self._is_stuck() or self._config.get("agent.value_weight") == 0:
            self.findings.setdefault(
                "critic",
                f"The critic explains nothing: train/explained_variance has stayed below "
                f"{MIN_EXPLAINED} up to step {row['step']:,}. Show the agent what decides its "
                f"rewards, lower agent.gamma{self._if_known('agent.value_weight', ', or raise')}.",
            )

    def _check_fall(self) -> None:
        if not self._last:
            return
        (best, spread), (last, noise) = (
            (row["eval/return"], row["eval/return_std"]) for row in (self._best, self._last)
        )
        start = fmean(self._first[:FEW_EPISODES] or [best])
        others = ("env.eval_kwargs", "eval.scenarios", "eval.max_episode_steps")  # than in training
        gain = abs(best) if best <= start or any(map(self._config.get, others)) else best - start
        episodes = self._config["eval.episodes"] * max(len(self._config["eval.scenarios"]), 1)
        if best - last > max(MAX_SHARE_LOST * gain, 3 * _error(spread, noise, episodes)):
            self.findings["fall"] = (
                f"The final policy is far below the best: it scores {last:.4g}, and the one of "
                f"step {self._best['step']:,} scored {best:.4g} on the same episodes. Use "
                "best.safetensors, or train with a lower agent.lr or agent.lr_end_fraction."
            )

    def _check_gain(self) -> None:
        if not self._is_stuck():
            return
        first, last = fmean(self._first[:FEW_EPISODES]), fmean(list(self._recent)[-FEW_EPISODES:])
        self.findings["gain"] = (
            f"There is no gain over the first episodes: they returned {first:.4g}, and the last "
            f"{last:.4g}. Raise total_steps, or try another agent.lr."
            if self._largest_return
            else f"All {self._episodes:,} training episodes returned 0, so there may have been "
            "nothing to learn from. If random play never earns a reward, add one for progress in "
            "env.train_wrappers."
        )

    def _check_baselines(self) -> None:
        score = self._final.get("final/return")
        for key, theirs in self._final.items():
            if key.startswith("baseline/") and theirs >= score:
                self.findings[key] = (
                    f"{BELOW_BASELINE} {key.partition('/')[2]}: it scores "
                    f"{theirs:.6g} on the final episodes, and the agent {score:.6g}. Raise "
                    "total_steps, or search over agent.lr and agent.gamma."
                )

    def _if_known(self, key: str, advice: str) -> str:
        return f"{advice} {key}" if self._config.get(key) is not None else ""


def _error(spread: Any, other_spread: Any, count: int) -> float:
    """The standard error of the difference between two means, each of `count` episodes."""
    return math.hypot(spread, other_spread) / math.sqrt(count)
