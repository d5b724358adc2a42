"""PQN (Gallici et al. 2024): Q(lambda) on rollouts, with no replay and no target network.

It imports only rlref's public names, so a copy of this folder is an agent of your own.
"""

from .settings import PQNSettings

SETTINGS = PQNSettings
