"""Before format 3, PPO could give each choice of a MultiDiscrete as many outputs as the widest."""

import numpy as np

from rlref.core import State


def has_padding(agent: State) -> bool:
    """Whether a saved agent section asks for that. Format 1 had no other way."""
    return not agent.get("ragged_actions", agent.get("kind") != "ppo")


def remove_padding(state: State, action_space: State) -> bool:
    """Keeps the rows of real options, in all output layers below `state`. True if any went."""
    counts = np.array(action_space.get("counts", [1]))
    real = (np.arange(counts.max()) < counts[:, None]).ravel()
    if not real.all():
        _keep_rows(state, real)
    return not real.all()


def _keep_rows(node: State, real: np.ndarray) -> None:
    for name, value in list(node.items()):
        if isinstance(value, dict):
            _keep_rows(value, real)
        elif str(name).endswith("policy_output.weight"):
            for each in (name, name.removesuffix("weight") + "bias", *_moments(node, value.shape)):
                node[each] = np.asarray(node[each])[real]


def _moments(tensors: State, shape: tuple[int, ...]) -> list[str]:
    """The optimiser's tensors go by number. The layer's are those just before the value layer's."""
    rows, features = shape
    layers = [(rows, features), (rows,), (1, features), (1,)]
    shapes = [getattr(tensors.get(f"mean_{i}"), "shape", None) for i in range(len(tensors))]
    first = next((i for i in range(len(shapes)) if shapes[i : i + 4] == layers), None)
    if first is None:  # a policy, a weight average, or SGD
        return []
    return [f"{moment}_{i}" for moment in ("mean", "square") for i in (first, first + 1)]
