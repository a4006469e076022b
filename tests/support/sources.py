"""Reading a source with no flow around it."""

from contextlib import contextmanager
from datetime import UTC, datetime

from recmill.core.settings import Clock
from recmill.sql.dialects.connect import open_database
from recmill.sql.source.reading import reading
from recmill.sql.source.settings import Source

NOW = datetime(2024, 6, 1, tzinfo=UTC)


@contextmanager
def reader_of(url, folder, as_of=NOW, zone=None):
    with reading(open_database(url, folder), as_of, Clock(time_zone=zone)) as reader:
        yield reader


def read(project, *columns, as_of=NOW, zone=None, **source):
    """The first column's values."""
    with reader_of(project.url, project.folder, as_of, zone) as reader:
        return reader.read("[source]", Source(**source), columns)[0].to_pylist()
