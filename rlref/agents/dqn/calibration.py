"""The input statistics, the reward scale and the atoms, which DQN takes from its warm-up.

Stored data is raw, so they must stop moving once targets depend on them. A run says when the env
has outgrown them.
"""

import logging
import math

import torch

from rlref.agents.dqn.network import QNetwork
from rlref.agents.dqn.settings import DQNSettings
from rlref.core import Transition
from rlref.maths.returns import ReturnStatistics
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)

MIN_CALIBRATION_STEPS = 1000
"""Statistics freeze after the warm-up, or after this many steps if that is later."""
MAX_SUPPORT_GRACE_STEPS = 50_000
"""Random play may overshoot the atoms, so a run's first tenth, up to this, draws no warning."""
MAX_SCALED_REWARD = 30
"""Three times what the warm-up's largest reward can be, in units of the scale."""
_ANY_REWARD = (-math.inf, math.inf)


class Calibration:
    def __init__(self, network: QNetwork, run: Settings, rewards: ReturnStatistics) -> None:
        assert isinstance(run.agent, DQNSettings)
        self._network, self._settings, self._rewards = network, run.agent, rewards
        self._grace_steps = min(run.total_steps / 10, MAX_SUPPORT_GRACE_STEPS)
        self._categorical = run.agent.head == "categorical"
        self._warned_of_support = False
        if run.agent.v_min is not None or run.init_from is None:
            self._set_support()
        # Weights from a policy file come with the statistics that they were learnt under.
        self.freeze(inputs=run.init_from is not None, rewards=run.init_from is not None)

    def freeze(self, inputs: bool, rewards: bool) -> None:
        self.inputs_frozen, self.rewards_frozen = inputs, rewards
        self.covered_rewards = self._covered_rewards() if rewards else _ANY_REWARD

    def add(self, transition: Transition, step: int, updates: int) -> None:
        if not self.inputs_frozen:
            self._network.inputs.update(transition.obs)
        if not self.rewards_frozen:
            flags = (transition.terminated[None], transition.truncated[None])
            self._rewards.add(transition.reward[None], *flags)
            if self._settings.normalize_rewards:
                self._network.reward_scale.fill_(self._rewards.scale)
            self._set_support()
        if updates > 0 and step >= MIN_CALIBRATION_STEPS:
            self.freeze(inputs=True, rewards=self._rewards.totals.squared_returns > 0)

    def _set_support(self) -> None:
        if self._categorical:
            low, high = self._settings.v_min, self._settings.v_max
            if low is None or high is None:
                low, high = self._rewards.return_bounds()
            self._network.support.copy_(torch.linspace(low, high, self._settings.atoms))
            self._network.support.div_(self._network.reward_scale)

    def _support_ends(self) -> tuple[float, float]:
        low, *_, high = (self._network.support * self._network.reward_scale).cpu().tolist()
        return low, high

    def _covered_rewards(self) -> tuple[float, float]:
        if not self._categorical:
            limit = MAX_SCALED_REWARD * float(self._network.reward_scale)
            return (-limit, limit) if self._settings.normalize_rewards else _ANY_REWARD
        low, high = self._support_ends()
        # Atoms that leave out 0 are for returns far larger than any one reward.
        slack = (high - low) / (2 * self._settings.atoms)
        return (low - slack, high + slack) if low <= 0 <= high else _ANY_REWARD

    def warn_of_reward(self, reward: float, step: int) -> None:
        self.covered_rewards = _ANY_REWARD  # once is enough
        if self._categorical:
            low, high = self._support_ends()
            effect = (
                f"the atoms, {low:.3g} to {high:.3g}, so it is clipped and the best action may be "
                "missed. Set agent.v_min and agent.v_max to cover the returns"
            )
        else:
            effect = (
                f"those that set the reward scale ({float(self._network.reward_scale):.3g}), so it "
                "is learnt slowly and the best action may be missed. Raise storage.warmup_steps "
                "until it meets such rewards, or scale them yourself and set "
                "agent.normalize_rewards=false"
            )
        log.warning(f"A reward of {reward:.3g} at step {step:,} lies beyond {effect}.")

    def check_support(self, share_beyond: float, step: int) -> None:
        if step >= self._grace_steps and share_beyond > 0.2 and not self._warned_of_support:
            self._warned_of_support = True
            low, high = self._support_ends()
            log.warning(
                f"{share_beyond:.0%} of the targets pile up at the edge of the support, "
                f"{low:.3g} to {high:.3g}. Widen it with agent.v_min and agent.v_max."
            )
