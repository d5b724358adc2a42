"""The steps between formats for the trainer's part of a checkpoint. Each changes it in place."""

from rlref.core import State


def from_1_to_2(trainer: State, config: State) -> None:
    """`config` is the checkpoint's own, as nested plain data."""


def from_2_to_3(trainer: State, config: State) -> None:
    pass
