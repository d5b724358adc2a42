"""Gymnasium spaces as the networks and the storage see them."""

from rlref.spaces.actions import Actions
from rlref.spaces.images import (
    MAX_BOARD_CELLS,
    Layout,
    board_layout,
    image_layout,
    is_coded_board,
    is_pixels,
)
from rlref.spaces.observations import MASK_KEY, Leaf, Observations, require_modest_observation
from rlref.spaces.ranges import FLOAT32_MAX, categories, finite_range
from rlref.spaces.saving import space_from_json, space_to_json

__all__ = [
    "FLOAT32_MAX",
    "MASK_KEY",
    "MAX_BOARD_CELLS",
    "Actions",
    "Layout",
    "Leaf",
    "Observations",
    "board_layout",
    "categories",
    "finite_range",
    "image_layout",
    "is_coded_board",
    "is_pixels",
    "require_modest_observation",
    "space_from_json",
    "space_to_json",
]
