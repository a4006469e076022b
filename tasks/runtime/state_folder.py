"""What a pipeline keeps between runs, on a disk or in a bucket. All of it can be rebuilt by `recmill run`.

A folder belongs to one output, which records every folder with users in it. Forgetting is a duty that is recorded
there too: a folder carries out what is new when it is opened, and never saves a forgotten user.
"""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock

from ...core import storage
from ...core.errors import InputError
from ...core.evaluation.comparison import Comparison
from ...core.folders import PARTIAL, Disk, Folder
from ...core.models import registry  # noqa: F401  (makes every model storable)
from ...core.publishing import storefront  # noqa: F401  (makes it storable)
from ...core.publishing.edition import Edition
from ...core.publishing.forgetting import without
from ...core.publishing.forgotten import Forgotten
from ...core.publishing.live_pointer import LivePointer
from ...core.recommend.recommender import Recommender
from ...sql.output.records import RUNNING, KeptRun
from ...sql.output.runs import RunStore
from ...sql.output.schema import KEPT
from .state_names import edition_key, output_key, possible_folders

_ANALYSES_KEPT = 8
_ABANDONED_SECONDS = 6 * 3600
_WITH_USERS = ("models", "editions", "overviews")
_KEPT_EVENTS = ("archives", "bookmarks")  # forgetting deletes them, since the source can be read again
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


class StateFolder:
    def __init__(self, path: Folder, store: RunStore) -> None:
        """Use `open`, unless `path` is known to be this output's."""
        self.path = path
        self.analyses = path / "analyses"
        self.reports = path / "reports"
        self._store = store
        self._is_locked = False

    @classmethod
    def open(cls, root: Folder, store: RunStore) -> StateFolder:
        """The one with the pipeline's name, unless another output has that. It finishes any forgetting that it owes."""
        folder, beside = (cls(path, store) for path in possible_folders(root, store))
        if beside.path.exists() or not folder._may_be_ours():
            folder = beside
        if folder.path.exists() and folder._owes_forgetting():
            folder.forget()
        return folder

    @property
    def folder_id(self) -> str | None:
        identity = self._identity()
        return identity and identity.folder_id

    def _identity(self) -> FolderIdentity | None:
        with suppress(InputError):
            return storage.load_from(self.path, _IDENTITY)
        return None

    def _may_be_ours(self) -> bool:
        if identity := self._identity():
            return identity.output == output_key(self._store)
        # Format 1 had no identity, so its editions tell whose it is.
        editions = self._keys("editions")
        return not editions or any(edition_key(run) in editions for run in self._store.runs())

    def _owes_forgetting(self) -> bool:
        identity = self._identity()
        return identity is None or identity.forgotten != self._store.forgotten().fingerprint

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No other process changes the folder meanwhile. Its holder may take the lock again."""
        if self._is_locked:
            yield
            return
        with self._lock():
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def _lock(self) -> AbstractContextManager[object]:
        if isinstance(self.path, Disk):
            return FileLock(self.path.path / "folder.lock")
        return self._store.lock("state")  # a bucket has no locks

    def save(self, kind: str, key: object, content: Any) -> None:
        with self.locked():
            if self._owes_forgetting():
                self.forget()
            if kind not in _WITH_USERS:
                self._write(kind, key, content)
                return
            # In this order, a `forget` on another host either finds this folder on record, or is heard of here.
            self._record()
            forgotten = self._store.forgotten()
            self._write(kind, key, without(content, forgotten))
            if self._store.forgotten() != forgotten:  # the database's lock may have been lost unnoticed
                self.forget()

    def save_events(self, kind: str, key: str, content: Any, left_out: Forgotten) -> None:
        """Nothing is kept if more users have been forgotten than the events leave out."""
        with self.locked():
            if self._owes_forgetting():
                self.forget()
            self._record()
            if self._store.forgotten() == left_out:
                self._write(kind, key, content)
            if self._store.forgotten() != left_out:
                self.forget()

    def _write(self, kind: str, key: object, content: Any) -> None:
        storage.save_labelled(self.path, kind, key, content)

    def load(self, kind: str, key: object) -> Any:
        """None if it is missing, damaged or another's."""
        return storage.load_labelled(self.path, kind, key)

    def has(self, kind: str, key: object) -> bool:
        return self.path.has(f"{kind}/{key}.npz")

    def _keys(self, kind: str) -> set[str]:
        return {name.removesuffix(".npz") for name in (self.path / kind).files() if name.endswith(".npz")}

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
            identity = FolderIdentity(output_key(self._store), folder_id, "" if unread else forgotten.fingerprint)
            storage.save_in(self.path, _IDENTITY, identity)
            if any(map(self._keys, _WITH_USERS + _KEPT_EVENTS)):
                self._store.record_folder(folder_id, self.path.location, 0 if unread else len(forgotten.digests))
        return unread

    def _rewrite_without(self, forgotten: Forgotten) -> list[str]:
        unread = []
        for name in self.reports.files():
            self.reports.remove(name)
        for kind in _KEPT_EVENTS:
            self._keep_only(kind, ())
        for kind in _WITH_USERS:
            files = self.path / kind
            for name in files.files():
                key = name.removesuffix(".npz")
                if name.endswith(PARTIAL):  # saving holds the lock, so its writer is dead
                    files.remove(name)
                elif (content := self.load(kind, key)) is None:
                    unread.append(str(files / name))
                elif (cleaned := without(content, forgotten)) is not content:
                    self._write(kind, key, cleaned)
        return unread

    def _record(self) -> None:
        identity = self._identity()
        assert identity is not None
        if all(row.folder_id != identity.folder_id for row in self._store.folders()):
            forgotten = self._store.forgotten()
            carried_out = len(forgotten.digests) if identity.forgotten == forgotten.fingerprint else 0
            self._store.record_folder(identity.folder_id, self.path.location, carried_out)

    def remove_unused(self, models_too: bool) -> None:
        """Only a training removes models, since one that is under way has saved its own and not yet recorded it."""
        with self.locked():
            runs = self._store.stored()
            being_written = [run for run in runs if run.storage != KEPT]
            scored = [run for run in reversed(runs) if run.storage == KEPT and run.kind != "rollback"]
            last_scored = {run.generation: run for run in scored}
            editions = [edition_key(run) for run in (*last_scored.values(), *being_written)]
            self._keep_only("editions", editions)
            pointer = LivePointer.read(self.path)
            self._keep_only("storefronts", [*editions, pointer.storefront] if pointer else editions)
            self._keep_only("overviews", (str(run.run_id) for run in runs))
            self.remove_unused_events()
            if models_too:
                self._keep_only("models", (run.model_key for run in runs))
                self._keep_only("comparisons", ())
                self._keep_only("choices", ["last"])
                self._remove_old_analyses()

    def remove_unused_events(self) -> None:
        """All but those of the live lists, and of runs that are under way."""
        with self.locked():
            runs = self._store.runs(status=RUNNING)  # first, since one of them may go live meanwhile
            if live := self._store.live():
                runs.append(self._store.last_scored(live.generation))
            self._keep_only("bookmarks", map(edition_key, runs))
            self._keep_only("archives", [*map(edition_key, runs), *filter(None, (run.details.archive for run in runs))])

    def _keep_only(self, kind: str, keys: Iterable[str]) -> None:
        """Partial files go too: saving holds the lock, so their writers are dead."""
        wanted = {f"{key}.npz" for key in keys}
        files = self.path / kind
        for name in files.files():
            if name.endswith((".npz", PARTIAL)) and name not in wanted:
                files.remove(name)

    def _remove_old_analyses(self) -> None:
        """These alone are saved without the lock."""
        times = self.analyses.files()
        newest_first = sorted((name for name in times if name.endswith(".npz")), key=lambda name: -times[name])
        abandoned = [
            name for name in times if name.endswith(PARTIAL) and times[name] < time.time() - _ABANDONED_SECONDS
        ]
        for name in newest_first[_ANALYSES_KEPT:] + abandoned:
            self.analyses.remove(name)
