"""Scoring a policy on a user's vector env, whose envs can only step all together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rlref.core import Episode
from rlref.envs.batched import Batched
from rlref.envs.infos import means_of
from rlref.envs.vector import Envs
from rlref.maths.seeds import generator
from rlref.policy.evaluation import Protocol, Scores
from rlref.policy.policy import Policy


def play_batched(
    policy: Policy, simulator: Batched, protocol: Protocol, should_stop: Callable[[], bool] = bool
) -> Scores | None:
    """Each env has its share of the episodes in advance; one that has played it acts at random.

    An env that is cut at the cap waits until all of them are started again.
    """
    count, size = len(protocol.seeds), simulator.num_envs
    envs = Envs(simulator, replace(policy.maker.settings, restore="fresh"), protocol.seeds[0])
    rngs = [generator(seed, "actions") for seed in protocol.seeds]
    filler = generator(protocol.seeds[0], "others")
    next_episode = {env: env for env in range(min(count, size))}
    played: dict[int, tuple[Episode, bool]] = {}
    while next_episode:
        envs.start()
        playing, state = list(next_episode), policy.first_state(size)
        rewardless = np.zeros(size, int)
        while playing:
            if should_stop():
                return None
            action = envs.actions.random(filler, size, envs.observations.legal(envs.obs))
            own = [rngs[next_episode[env]] for env in playing]
            action[playing], state[playing] = policy.respond(
                envs.obs[playing], state[playing], own, protocol.deterministic, protocol.epsilon
            )
            envs.send(action)
            transition, episodes = envs.recv()
            state[transition.reset] = 0
            ended = {episode.env: episode for episode in episodes}
            at_cap = envs.lengths >= protocol.max_episode_steps
            rewardless = np.where(transition.reset | (transition.reward != 0), 0, rewardless + 1)
            at_cap |= rewardless == protocol.max_rewardless_steps
            for env in [env for env in playing if env in ended or at_cap[env]]:
                episode = ended.get(env) or envs.close_episode(env)
                played[next_episode[env]] = episode, not transition.terminated[env]
                next_episode[env] += size
                if next_episode[env] >= count:
                    del next_episode[env]
                if env not in ended or env not in next_episode:
                    playing.remove(env)
    in_order, cuts = zip(*(played[index] for index in range(count)), strict=True)
    _, returns, lengths, numbers = map(list, zip(*in_order, strict=True))
    return Scores(returns, lengths, int(np.sum(cuts)), means_of(numbers))
