"""Reading only the events' new rows, by a column that rises.

A row may commit long after others with higher values, so the highest value seen is no safe place to go on from.
Instead the source counts its rows in spans of the cursor. Rows are read again from the first span whose count differs,
or for integers, whose checksum.

The recent rows are kept as they were read, so that any span of them can be replaced. The older ones are in an
`Archive`, which cannot change: if their count does, the source is read whole.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from ...core.data.archive import Archive, ArchivingStore, OutdatedError
from ...core.data.event_log import Horizon
from ...core.data.parsing.columns import present, whole_numbers
from ...core.data.parsing.ids import clean_ids
from ...core.linalg.matrices import Array
from ...core.storage import storable
from .cursor_column import CursorColumn
from .reading import EVENTS, Reader
from .settings import Sources

COUNTS = "the counts by cursor"  # in errors
# How many of the newest rows a full read keeps out of the archive: a share of all, within these bounds.
_RECENT_SHARE = 0.005
FEWEST_RECENT, _MOST_RECENT = 1_000, 200_000
_MOST_SKIPPED = 100  # ranges, each of which is a condition in a query
_ROWS_AT_ONCE = 1_000  # as Python objects


@storable
@dataclass(frozen=True, eq=False)
class Census:
    """The archive's rows, by their cursor."""

    edges: Array  # two: where their older half ends, and where the recent rows begin
    skipped: Array  # ranges x 2. Each of their integers is the cursor of one row, so no other can commit there
    tallies: Array  # a count and a checksum of the rows outside those: with no cursor, and below each edge
    rows: int


@storable
@dataclass(frozen=True, eq=False)
class Bookmark:
    """Where a reading ended, and the rows that are not in its archive."""

    census: Census
    cursors: Array  # of the recent rows, rising. Those of forgotten users are here too
    recent: tuple[pa.RecordBatch, ...]
    postponed: tuple[pa.RecordBatch, ...]  # older by their cursor, but from after the archive's as-of time


class CursorReading:
    """One reading of the events: of all their rows, or if given what an earlier one kept, of the new ones."""

    def __init__(self, sources: Sources, horizon: Horizon, kept: tuple[Archive, Bookmark] | None) -> None:
        self._sources = sources
        self._horizon = horizon
        archive, self._bookmark = kept or (None, None)
        self.store = ArchivingStore(archive)

    def batches(self, reader: Reader) -> Iterable[pa.RecordBatch]:
        """The rows for a new archive."""
        column = CursorColumn(reader, self._sources)
        if self._bookmark is None:
            return self._all_but_recent(reader, column)
        self._bookmark = self._caught_up(reader, column, self._bookmark)
        self.store.recent = [*self._bookmark.postponed, *self._bookmark.recent]
        return []

    @property
    def source_rows(self) -> int | None:
        """How many a full read would have given. None if no row has a cursor."""
        return self._bookmark and self._bookmark.census.rows + len(self._bookmark.cursors)

    def bookmark(self) -> Bookmark | None:
        """To keep, once the events are read. It holds no forgotten user."""
        if self._bookmark is None:
            return None
        postponed = self._remembered([*self.store.postponed, *self._bookmark.postponed])
        return replace(self._bookmark, recent=self._remembered(self._bookmark.recent), postponed=postponed)

    def _remembered(self, batches: Iterable[pa.RecordBatch]) -> tuple[pa.RecordBatch, ...]:
        """In as few batches as their types allow."""
        name = self._sources.interactions.user
        joined = []
        for _, alike in groupby(filter(len, batches), key=lambda batch: batch.schema):
            batch = pa.concat_batches(list(alike))
            if self._horizon.forgotten:
                users = clean_ids(batch[name], f"Column '{name}'")
                batch = batch.filter(self._horizon.is_remembered(users))
            joined.append(batch)
        return tuple(filter(len, joined))

    def _all_but_recent(self, reader: Reader, column: CursorColumn) -> Iterator[pa.RecordBatch]:
        """The newest rows so far are held back, in whatever order the rows come."""
        events = self._sources.interactions
        held: list[tuple[pa.RecordBatch, Array]] = []
        archived: list[Array] = []
        floor = None  # the lowest cursor that may be held
        for batch in reader.batches(EVENTS, events, events.source_columns()):
            if batch[column.name].null_count:
                yield batch.filter(~present(batch[column.name]))
            marked, cursors = column.values(batch)
            if not len(marked):
                continue
            held.append((marked, cursors))
            wanted = int(np.clip(_RECENT_SHARE * reader.rows[EVENTS], FEWEST_RECENT, _MOST_RECENT))
            candidates = np.concatenate([cursors for _, cursors in held])
            if len(candidates) > wanted:
                lowest_wanted = np.partition(candidates, -wanted)[-wanted]
                floor = lowest_wanted if floor is None else max(floor, lowest_wanted)
            if floor is not None:
                for rows, cursors in held:
                    if (is_older := cursors < floor).any():
                        archived.append(cursors[is_older])
                        yield rows if is_older.all() else rows.filter(is_older)
                held = [
                    (rows.filter(stays), cursors[stays]) for rows, cursors in held if (stays := cursors >= floor).any()
                ]
        if held:
            recent = np.sort(np.concatenate([cursors for _, cursors in held]))
            census = _census(column, archived, recent, reader.rows[EVENTS] - len(recent))
            self.store.recent = [rows for rows, _ in held]
            self._bookmark = Bookmark(census, recent, tuple(self.store.recent), ())

    def _caught_up(self, reader: Reader, column: CursorColumn, bookmark: Bookmark) -> Bookmark:
        census, cursors = bookmark.census, bookmark.cursors
        kept = [column.values(batch) for batch in bookmark.recent]
        if not kept:
            raise OutdatedError("all of the recent rows were forgotten users'")
        newest = max(np.sort(values)[-1] for _, values in kept)
        # Each span is twice as far from the newest row as the next, so a late row at most doubles what must be read.
        last = int(cursors.searchsorted(newest))
        starts = np.unique(cursors[np.append(last, last - 2 ** np.arange(last.bit_length() + 1)).clip(0)])

        tallies = _tallies(reader, column, np.concatenate([census.edges, starts[1:]]), census.skipped)
        of_archive, of_recent = np.split(tallies, [len(census.tallies)])
        is_changed = (of_archive != census.tallies).any(axis=1)
        # The oldest rows may go, as in a purge. They stay in the archive until the next full read.
        is_purged = of_archive[:, 0] < census.tallies[:, 0]
        is_purged[-1] = False
        if (is_changed & ~is_purged).any():
            raise OutdatedError("rows were added or deleted far behind the cursor")
        spans = pairwise(cursors.searchsorted(starts))
        differs = [
            column.tally(cursors[slice(*span)]) != tuple(now) for span, now in zip(spans, of_recent, strict=True)
        ]
        start = starts[np.append(differs, True).argmax()]

        wanted = self._sources.interactions.source_columns()
        fresh = [
            column.values(batch) for batch in reader.batches(EVENTS, column.rows_from(start), wanted) if len(batch)
        ]
        if any(values.dtype.kind != cursors.dtype.kind or (values < start).any() for _, values in fresh):
            raise OutdatedError("the database sorts the cursor in another way")
        if next(self._events_at(kept, newest)) not in self._events_at(fresh, newest):
            raise OutdatedError("the cursor has gone backward, or its newest row has changed")
        return Bookmark(
            replace(census, tallies=of_archive),
            np.sort(np.concatenate([cursors[cursors < start], *(values for _, values in fresh)])),
            (*(rows.filter(values < start) for rows, values in kept), *(rows for rows, _ in fresh)),
            bookmark.postponed,
        )

    def _events_at(self, batches: list[tuple[pa.RecordBatch, Array]], cursor: object) -> Iterator[list[str]]:
        """Who did what and when, in the rows with this cursor."""
        events = self._sources.interactions
        names = list(filter(None, [events.user, events.item, events.time]))
        for batch, cursors in batches:
            rows = batch.filter(cursors == cursor)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                for row in rows.slice(start, _ROWS_AT_ONCE).to_pylist():
                    yield [str(row[name]) for name in names]


def _tallies(reader: Reader, column: CursorColumn, edges: Array, skipped: Array) -> Array:
    """A count and a checksum of the rows with no cursor, and of those in each span."""
    names = ["span", "n", "total"]
    read = reader.read(COUNTS, column.tallies(edges, skipped), names)
    spans, counts, checksums = (
        whole_numbers(values, name, missing=0) for values, name in zip(read, names, strict=True)
    )
    tallies = np.zeros((1 + len(edges), 2), np.int64)
    tallies[1 + spans] = np.column_stack([counts, checksums])
    return tallies


def _census(column: CursorColumn, archived: list[Array], recent: Array, rows: int) -> Census:
    """Empties the list."""
    cursors = np.concatenate([recent[:0], *archived])
    archived.clear()
    cursors.sort()
    middle = cursors[len(cursors) // 2] if len(cursors) else recent[0]
    without_cursor = (rows - len(cursors), 0)
    skipped = np.empty((0, 2), np.int64)
    if cursors.dtype.kind == "i" and _has_no_repeats(cursors) and _has_no_repeats(recent):
        skipped = _longest_runs(cursors)
        gaps_and_runs = np.split(cursors, cursors.searchsorted(skipped.ravel()))
        cursors = np.concatenate(gaps_and_runs[::2])
    halves = np.split(cursors, [cursors.searchsorted(middle)])
    tallies = np.array([without_cursor, *map(column.tally, halves)], np.int64)
    return Census(np.array([middle, recent[0]]), skipped, tallies, rows)


def _has_no_repeats(rising: Array) -> bool:
    return bool((rising[1:] != rising[:-1]).all())


def _longest_runs(cursors: Array) -> Array:
    """Of consecutive integers, in rising order: where each begins, and the integer after its last."""
    if not len(cursors):
        return np.empty((0, 2), np.int64)
    bounds = np.concatenate([[0], 1 + np.flatnonzero(np.diff(cursors) != 1), [len(cursors)]])
    lengths = np.diff(bounds)
    long_runs = np.flatnonzero(lengths >= FEWEST_RECENT)  # a shorter one may be chance, in a column that is no key
    runs = np.sort(long_runs[np.argsort(-lengths[long_runs])[:_MOST_SKIPPED]])
    return np.column_stack([cursors[bounds[runs]], cursors[bounds[runs + 1] - 1] + 1])
