"""What a pipeline keeps on disk between runs. All of it can be rebuilt by `recmill run`.

A folder belongs to one output, which records every folder with users in it. Forgetting is a duty that is recorded
there too: a folder carries out what is new when it is opened, and never saves a forgotten user.
"""

import hashlib
import secrets
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...core import storage
from ...core.errors import InputError
from ...core.evaluation.comparison import Comparison
from ...core.models import registry  # noqa: F401  (makes every model storable)
from ...core.publishing.edition import Edition
from ...core.publishing.forgetting import without
from ...core.publishing.forgotten import Forgotten
from ...core.recommend.recommender import Recommender
from ...sql.output.records import KeptRun, Run
from ...sql.output.runs import RunStore
from ...sql.output.schema import KEPT

_ANALYSES_KEPT = 8
_ABANDONED_SECONDS = 6 * 3600
_WITH_USERS = ("models", "editions", "overviews")
_IDENTITY = "identity.npz"


@storage.storable
@dataclass(frozen=True)
class Choice:
    """The last search, for later runs to reuse."""

    comparison: Comparison
    config_key: str
    as_of: int


@storage.storable
@dataclass(frozen=True)
class FolderIdentity:
    output: str  # stands for the tables that the folder belongs to
    folder_id: str
    forgotten: str  # the fingerprint of what it has carried out


def edition_key(run: Run) -> str:
    return f"{run.run_id}-{run.started_at:%Y%m%d%H%M%S%f}"  # run ids alone repeat in a restored database


class StateFolder:
    def __init__(self, path: Path, store: RunStore) -> None:
        """Use `open`."""
        self.path = path
        self.analyses = path / "analyses"
        self.reports = path / "reports"
        self._store = store
        self._lock = FileLock(path / "folder.lock")

    @classmethod
    def open(cls, root: Path, store: RunStore) -> StateFolder:
        """`root`, or a folder beside it if another output has that. It finishes any forgetting that it owes."""
        beside = cls(root.with_name(f"{root.name}-{_output_key(store)}"), store)
        folder = cls(root, store)
        if beside.path.exists() or not folder._may_be_ours():
            folder = beside
        if folder.path.is_dir() and folder._owes_forgetting():
            folder.forget()
        return folder

    @property
    def location(self) -> str:
        return f"{socket.gethostname()}:{self.path.resolve()}"

    @property
    def folder_id(self) -> str | None:
        identity = self._identity()
        return identity and identity.folder_id

    def _identity(self) -> FolderIdentity | None:
        with suppress(InputError):
            return storage.load(self.path / _IDENTITY)
        return None

    def _may_be_ours(self) -> bool:
        if identity := self._identity():
            return identity.output == _output_key(self._store)
        # Format 1 had no identity, so its editions tell whose it is.
        editions = {path.stem for path in self.path.glob("editions/*.npz")}
        return not editions or any(edition_key(run) in editions for run in self._store.runs())

    def _owes_forgetting(self) -> bool:
        identity = self._identity()
        return identity is None or identity.forgotten != self._store.forgotten().fingerprint

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No other process changes the folder meanwhile."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            yield

    def save(self, kind: str, key: object, content: Any) -> None:
        with self.locked():
            if self._owes_forgetting():
                self.forget()
            if kind in _WITH_USERS:
                # In this order, a `forget` on another host either finds this folder on record, or is heard of here.
                self._record()
                content = without(content, self._store.forgotten())
            self._write(kind, key, content)

    def _write(self, kind: str, key: object, content: Any) -> None:
        storage.save(self.path / kind / f"{key}.npz", storage.Labelled(f"{kind} {key}", content))

    def load(self, kind: str, key: object) -> Any:
        """None if it is missing, damaged or another's."""
        with suppress(InputError):
            saved = storage.load(self.path / kind / f"{key}.npz")
            if isinstance(saved, storage.Labelled) and saved.label == f"{kind} {key}":
                return saved.content
        return None

    def has(self, kind: str, key: object) -> bool:
        return (self.path / kind / f"{key}.npz").exists()

    def published(self, run: KeptRun) -> tuple[Recommender, Edition]:
        """The model and the lists of a training or refresh."""
        model = self.load("models", run.model_key)
        edition = self.load("editions", edition_key(run))
        if model is None or edition is None:
            is_pinned = self._store.state().pinned
            remedy = "`recmill rollback --release` and then `recmill run`" if is_pinned else "`recmill run`"
            raise InputError(
                f"The model of the live run is missing from {self.path}, or differs from it. Keep `state_dir` on "
                f"lasting storage; {remedy} rebuilds it."
            )
        return model, edition

    def forget(self) -> list[str]:
        """Take every forgotten user out of the files. Returns those that could not be read, and are left alone."""
        with self.locked():
            forgotten = self._store.forgotten()
            unread = self._rewrite_without(forgotten) if forgotten.digests else []
            folder_id = self.folder_id or secrets.token_hex(16)
            identity = FolderIdentity(_output_key(self._store), folder_id, "" if unread else forgotten.fingerprint)
            storage.save(self.path / _IDENTITY, identity)
            if any(any(self.path.glob(f"{kind}/*.npz")) for kind in _WITH_USERS):
                self._store.record_folder(folder_id, self.location, 0 if unread else len(forgotten.digests))
        return unread

    def _rewrite_without(self, forgotten: Forgotten) -> list[str]:
        unread = []
        for path in self.reports.glob("*"):
            path.unlink()
        for kind in _WITH_USERS:
            for path in _files(self.path / kind):
                if path.suffix == ".partial":  # saving holds the lock, so its writer is dead
                    path.unlink()
                elif (content := self.load(kind, path.stem)) is None:
                    unread.append(str(path))
                elif (cleaned := without(content, forgotten)) is not content:
                    self._write(kind, path.stem, cleaned)
        return unread

    def _record(self) -> None:
        identity = self._identity()
        assert identity is not None
        if all(row.folder_id != identity.folder_id for row in self._store.folders()):
            forgotten = self._store.forgotten()
            is_clean = identity.forgotten == forgotten.fingerprint
            self._store.record_folder(identity.folder_id, self.location, len(forgotten.digests) if is_clean else 0)

    def remove_unused(self, models_too: bool) -> None:
        """Only a training removes models, since one that is under way has saved its own and not yet recorded it."""
        with self.locked():
            runs = self._store.stored()
            being_written = [run for run in runs if run.storage != KEPT]
            scored = [run for run in reversed(runs) if run.storage == KEPT and run.kind != "rollback"]
            last_scored = {run.generation: run for run in scored}
            self._keep_only("editions", map(edition_key, [*last_scored.values(), *being_written]))
            self._keep_only("overviews", (str(run.run_id) for run in runs))
            if models_too:
                self._keep_only("models", (run.model_key for run in runs))
                self._keep_only("comparisons", ())
                newest_first = sorted(self.analyses.glob("*.npz"), key=lambda path: -path.stat().st_mtime)
                for path in newest_first[_ANALYSES_KEPT:]:
                    path.unlink()
            for path in self.path.glob("*/*.partial"):
                with suppress(FileNotFoundError):  # analyses alone are saved without the lock
                    if path.parent != self.analyses or path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        path.unlink()

    def _keep_only(self, kind: str, keys: Iterable[str]) -> None:
        wanted = set(keys)
        for path in self.path.glob(f"{kind}/*.npz"):
            if path.stem not in wanted:
                path.unlink()


def _output_key(store: RunStore) -> str:
    return hashlib.sha256(f"output {store.state().salt}".encode()).hexdigest()[:8]


def _files(folder: Path) -> list[Path]:
    """Unlike `glob`, this fails on a folder that may not be read."""
    return list(folder.iterdir()) if folder.exists() else []
