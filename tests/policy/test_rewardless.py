"""`eval.max_rewardless_steps` spares a run the rest of an episode in which nothing happens."""

import gymnasium as gym
import pytest

import rlref
from tests.support import rows, train
from tests.toys import Toy

WORDS = "storage.rollout_steps=4 env.num_envs=2 total_steps=8 eval.episodes=3"


class Stalemate(Toy):
    """Pays at steps 4 and 8, and never again."""

    def outcome(self, action):
        return {4: 3.0, 8: -1.0}.get(self.t, 0.0), False, self.t >= 50


def stalemates(num_envs):
    return gym.vector.SyncVectorEnv([Stalemate] * num_envs)


@pytest.mark.parametrize("factory", [Stalemate, stalemates])
@pytest.mark.parametrize(("limit", "length", "score"), [(3, 3, 0), (4, 12, 2), ("null", 50, 2)])
def test_the_count_starts_again_at_each_reward(tmp_path, factory, limit, length, score):
    result = train(tmp_path, f"{WORDS} eval.max_rewardless_steps={limit}", factory)
    [row] = rows(tmp_path, "eval/return")
    assert (row["eval/length"], row["eval/return"], row["eval/truncated"]) == (length, score, 3)
    assert rlref.evaluate(result, episodes=1)["lengths"] == [50]
