"""How a config key is declared: with its type, range and meaning."""

from collections.abc import Callable, Collection
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

if TYPE_CHECKING:
    from rlref.settings.schema import Settings

Auto = Literal["auto"]
Shape = Literal["linear", "exponential"]
Flat = dict[str, Any]
"""Settings by their dotted keys, as the command line names them."""


class Needs(NamedTuple):
    """When a key has an effect: as the user is told it, and as a test of the run's settings."""

    text: str
    holds: Callable[[Flat], Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `key`, which must be set, or from `key=this or that`."""
        dotted, _, values = text.partition("=")
        if not values:
            return cls(text, lambda s: s[dotted])
        return cls(text, lambda s: str(s[dotted]).lower() in values.lower().split(" or "))


def key(default: Any, doc: str, **rules: Any) -> Any:
    """A setting. Its rules:

    low, high, above: bounds; the first two are inclusive.
    size: it takes "2GB".
    needs: without this it is refused when typed, and left out of the saved config.
        It is a `Needs`, or text such as `agent.noisy=true`.
    change_needs: without this it may not differ from its default.
    instead_of: a key of the same section; exactly one of the two is set.
    box_actions: it may differ from its default only where actions are a Box.
    """
    metadata = {"doc": doc, **rules}
    for rule in ("needs", "change_needs"):
        if isinstance(rules.get(rule), str):
            metadata[rule] = Needs.parse(rules[rule])
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


class Section:
    """A group of keys, with the rules that span them."""

    def fitted(self, run: "Settings", chosen: Collection[str]) -> Self:
        """Bends the recipe's numbers, never the `chosen` ones, where they are impossible."""
        return self

    def check(self, run: "Settings") -> None:
        """Refuses values that do not go together."""

    def switches(self) -> list[str]:
        """The options that are on, for the start-up summary."""
        return []
