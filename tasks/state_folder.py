"""What a pipeline keeps on disk between runs. All of it can be rebuilt by `recmill run`."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import storage
from ..core.edition import Edition
from ..core.errors import InputError
from ..core.evaluation.comparison import Comparison
from ..core.forgetting import edition_without, recommender_without
from ..core.models import registry  # noqa: F401  (makes every model storable)
from ..core.recommender import Recommender
from ..sql.ledger import Forgotten, Run

_ANALYSES_KEPT, _ABANDONED_SECONDS = 8, 6 * 3600


@storage.storable
@dataclass(frozen=True)
class Labelled:
    """A file's content with the name it was saved under, so that a swapped file is noticed."""

    label: str
    content: Any


@storage.storable
@dataclass(frozen=True)
class Choice:
    """The last search, for later runs to reuse."""

    comparison: Comparison
    config_key: str
    as_of: int


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.analyses, self.reports = path, path / "analyses", path / "reports"

    def save(self, kind: str, key: object, content: Any) -> None:
        storage.save(self.path / kind / f"{key}.npz", Labelled(f"{kind} {key}", content))

    def load(self, kind: str, key: object) -> Any:
        """None if it is missing, damaged or another's."""
        with suppress(InputError):
            found = storage.load(self.path / kind / f"{key}.npz")
            if isinstance(found, Labelled) and found.label == f"{kind} {key}":
                return found.content
        return None

    @staticmethod
    def edition_key(run: Run) -> str:
        return f"{run.run_id}-{run.started_at:%Y%m%d%H%M%S%f}"  # run ids alone repeat in a restored or second database

    def published(self, head: Run) -> tuple[Recommender, Edition]:
        model, edition = self.load("models", head.model_key), self.load("editions", self.edition_key(head))
        if model is None or edition is None:
            raise InputError(
                f"The model of the live run is missing from {self.path}, or differs from it. Keep `state_dir` on "
                "lasting storage; `recmill run` rebuilds it."
            )
        return model, edition

    def tidy(self, kept: Iterable[Run], heads: Iterable[Run], training: bool) -> None:
        """Remove what no kept run needs.

        Only a training may touch models, since one may be about to publish its own.
        """
        kept = list(kept)
        self._keep_only("editions", map(self.edition_key, heads))
        self._keep_only("overviews", (str(run.run_id) for run in kept))
        if training:
            self._keep_only("models", (run.model_key for run in kept))
            self._keep_only("comparisons", ())
            for path in sorted(self.analyses.glob("*.npz"), key=lambda path: -path.stat().st_mtime)[_ANALYSES_KEPT:]:
                path.unlink()
        idle = ("editions", "overviews", "models", "comparisons") if training else ("editions", "overviews")
        for path in self.path.glob("*/*.partial"):
            with suppress(FileNotFoundError):
                if path.parent.name in idle or path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()

    def _keep_only(self, kind: str, keys: Iterable[str]) -> None:
        wanted = set(keys)
        for path in self.path.glob(f"{kind}/*.npz"):
            if path.stem not in wanted:
                path.unlink(missing_ok=True)

    def forget(self, forgotten: Forgotten) -> None:
        for kind in ("models", "editions", "overviews"):
            for path in self.path.glob(f"{kind}/*"):
                if (content := self.load(kind, path.stem)) is None:
                    path.unlink(missing_ok=True)
                elif (cleaned := without(content, forgotten)) is not content:
                    self.save(kind, path.stem, cleaned)
        for path in self.reports.glob("*"):
            path.unlink()


def without(content: Any, forgotten: Forgotten) -> Any:
    """A stored model, edition or overview with no trace of these users; the same object if it had none."""
    if isinstance(content, dict):
        samples = [sample for sample in content["samples"] if forgotten.digest(sample["user"]) not in forgotten.digests]
        return content if len(samples) == len(content["samples"]) else content | {"samples": samples}
    is_model = isinstance(content, Recommender)
    if not (users := forgotten((content.data if is_model else content.frame).users.ids)):
        return content
    return recommender_without(content, users) if is_model else edition_without(content, users)
