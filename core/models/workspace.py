"""Work that several fits can share."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from ..data.side import Side
from ..distributed.executor import LOCAL, Executor
from .similarity import Recipe, Similarity

T = TypeVar("T")


class Workspace:
    """Remembers what depends only on a side's features, across settings and folds.

    With a `folder`, symbolic analyses also last between runs. Searches run on its `executor`.
    """

    def __init__(self, folder: Path | None = None, executor: Executor = LOCAL) -> None:
        self.executor = executor
        self._folder = folder
        self._results: dict[Hashable, tuple[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """On a worker it starts empty: CHOLMOD's factors can neither travel nor be shared by threads."""
        return Workspace, ()

    def once(self, source: Any, key: Hashable, make: Callable[[], T]) -> T:
        """make(), once for this key and this very `source` object, which is kept alive so that its id stays its own."""
        if (id(source), key) not in self._results:
            self._results[id(source), key] = source, make()
        return self._results[id(source), key][1]

    def similarity(self, side: Side, recipe: Recipe) -> Similarity:
        return self.once(side.features.matrix, recipe, lambda: Similarity(side, recipe, self._folder))

    def similarities(self) -> list[Similarity]:
        return [value for _, value in self._results.values() if isinstance(value, Similarity)]
