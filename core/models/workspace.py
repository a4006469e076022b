"""Work that several fits can share."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.side import Side
from ..data.splits import Split, latest_cut
from ..data.steps import Steps
from ..distributed.executor import LOCAL, Executor
from ..folders import Disk, Folder
from ..settings import Protocol
from .similarity import Recipe, Similarity


class Workspace:
    """Remembers what depends only on a side's features, across settings and folds.

    With a `folder`, symbolic analyses also last between runs. Searches run on its `executor`.
    """

    def __init__(self, folder: Path | Folder | None = None, executor: Executor = LOCAL) -> None:
        self.executor = executor
        self._folder = Disk(folder) if isinstance(folder, Path) else folder
        self._results: dict[Hashable, tuple[Any, Any]] = {}
        self._training: dict[Hashable, tuple[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """On a worker it starts empty: CHOLMOD's factors can neither travel nor be shared by threads."""
        return Workspace, ()

    def once[T](self, source: Any, key: Hashable, make: Callable[[], T]) -> T:
        """make(), once for this key and this very `source` object, which is kept alive so that its id stays its own."""
        if (id(source), key) not in self._results:
            self._results[id(source), key] = source, make()
        return self._results[id(source), key][1]

    def while_training[T](self, data: AnyDataset, key: Hashable, make: Callable[[], T]) -> T:
        """As `once`, for what is large: it lasts until `end_training`."""
        if (id(data), key) not in self._training:
            self._training[id(data), key] = data, make()
        return self._training[id(data), key][1]

    def made_while_training(self, data: AnyDataset, key: Hashable) -> Any:
        """None if it has not been."""
        return self._training.get((id(data), key), (None, None))[1]

    def end_training(self) -> None:
        self._training.clear()

    def steps(self, data: Dataset) -> Steps:
        return self.while_training(data, "steps", lambda: Steps(data))

    def latest_cut(self, data: Dataset, protocol: Protocol, repeats: bool) -> Split:
        return self.while_training(data, (protocol, repeats), lambda: latest_cut(data, protocol, repeats))

    def similarity(self, side: Side, recipe: Recipe) -> Similarity:
        return self.once(side.features.matrix, recipe, lambda: Similarity(side, recipe, self._folder))

    def similarities(self) -> list[Similarity]:
        return [value for _, value in self._results.values() if isinstance(value, Similarity)]
