"""The events that a pipeline with a cursor keeps in its state folder, and reading with them.

Each run and refresh leaves a bookmark, which names the archive of the last full read.
"""

import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version

from ...core.data.archive import Archive, OutdatedError
from ...core.data.dataset import Dataset
from ...core.data.event_log import Horizon
from ...core.errors import InputError
from ...core.publishing.forgotten import Forgotten
from ...core.storage import storable
from ...sql.dialects.database import Database
from ...sql.output.records import Run
from ...sql.source.cursor import COUNTS, Bookmark, CursorReading
from ...sql.source.reading import EVENTS, Ingested, ingest
from .config import Config
from .state_folder import StateFolder
from .state_names import edition_key


@storable
@dataclass(frozen=True, eq=False)
class SavedBookmark:
    bookmark: Bookmark
    source_key: str


@dataclass(frozen=True, eq=False)
class CursorRead:
    ingested: Ingested
    rows_read: int  # of the events, from the source
    reading: CursorReading
    archive_key: str | None  # None if the archive is new
    why_whole: str | None = None  # if it was meant to read only the new rows


def read_by_cursor(
    config: Config, output: Database, folder: StateFolder, horizon: Horizon, like: Dataset | None, since: Run | None
) -> CursorRead:
    """Only what is new `since` that run read its events, where that gives what a full read would."""

    def read(kept: tuple[Archive, Bookmark] | None, archive_key: str | None) -> CursorRead:
        reading = CursorReading(config.sources, horizon, kept)
        ingested = ingest(config.source(), output, config.sources, horizon, like, reading.store, reading.batches)
        rows_read = ingested.source_rows[EVENTS]
        source_rows = ingested.source_rows | {EVENTS: reading.source_rows or rows_read}
        source_rows.pop(COUNTS, None)
        return CursorRead(replace(ingested, source_rows=source_rows), rows_read, reading, archive_key)

    why_whole = None
    if since:
        try:
            return read(_load(config, folder, since), since.details.archive)
        except InputError as error:  # if the data is at fault, the full read says so too
            why_whole = error.anonymous.rstrip(".")
    return replace(read(None, None), why_whole=why_whole)


def _load(config: Config, folder: StateFolder, run: Run) -> tuple[Archive, Bookmark]:
    if run.details.archive is None:
        raise OutdatedError(f"run {run.run_id} kept no events")
    saved = folder.load("bookmarks", edition_key(run))
    if saved and saved.source_key != _source_key(config):
        raise OutdatedError("the events were kept from another source, with other settings or by another version")
    archive = saved and folder.load("archives", run.details.archive)
    if archive is None:
        raise OutdatedError("the kept events are gone or damaged, as after a `forget` or a rollback")
    return archive, saved.bookmark


def keep(config: Config, folder: StateFolder, run: Run, read: CursorRead, forgotten: Forgotten) -> str | None:
    """For the refresh after `run`, which left out these users. Returns the archive's key, if anything was kept."""
    bookmark = read.reading.bookmark()
    if bookmark is None:
        return None
    folder.remove_unused_events()  # runs that fail one after another never reach retention
    key = edition_key(run)
    if read.archive_key is None:
        folder.save_events("archives", key, read.reading.store.archive, forgotten)
    folder.save_events("bookmarks", key, SavedBookmark(bookmark, _source_key(config)), forgotten)
    return read.archive_key or key


def _source_key(config: Config) -> str:
    """Changes with all that decides which rows are read, and how they are cleaned."""
    sources = config.sources
    address = config.source().url._replace(username=None, password=None, query={})
    settings = [
        version("recmill"),
        str(address),
        sources.interactions.model_dump_json(),
        sources.clock.model_dump_json(),
    ]
    return hashlib.sha256(" ".join(settings).encode()).hexdigest()[:32]
