"""The env that was built to identify a run, on its way to the check and the memory plan."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlref.envs.make import Built, EnvMaker


class Specimen(AbstractContextManager["Specimen"]):
    """Holds one env at most, and on exit closes one that nobody has taken."""

    _built: Built | None = None

    def keep(self, maker: EnvMaker, built: Built) -> None:
        self.close()
        self._built, self._construction = built, maker.construction

    def take(self, maker: EnvMaker) -> Built | None:
        """None if it has no env, or if this maker would build another."""
        if self._built is not None and self._construction != maker.construction:
            self.close()
        built, self._built = self._built, None
        return built

    def close(self) -> None:
        built, self._built = self._built, None
        if built is not None:
            built.close()

    def __exit__(self, *error: object) -> None:
        self.close()
