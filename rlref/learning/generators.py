"""The process's global generators, which a user's hook may draw from."""

import random

import numpy as np
import torch

from rlref.core import State
from rlref.maths.seeds import generator


def seed_generators(seed: int) -> None:
    """Python's and NumPy's. `Runtime.seed_torch` seeds the others."""
    number = int(generator(seed, "hooks").integers(2**32))
    random.seed(number)
    np.random.seed(number)


def generator_states(device: torch.device) -> State:
    states: State = {"python": random.getstate(), "numpy": np.random.get_state()}
    states["cpu"] = torch.get_rng_state()
    if device.type == "cuda":
        states["cuda"] = torch.cuda.get_rng_state(device)
    return states


def set_generator_states(states: State, device: torch.device) -> None:
    for name, state in states.items():
        if name == "python":
            random.setstate((state[0], tuple(state[1]), state[2]))
        elif name == "numpy":
            np.random.set_state(tuple(state))
        elif name == "cpu":
            torch.set_rng_state(state)
        elif device.type == "cuda":
            torch.cuda.set_rng_state(state, device)
