"""PostgreSQL: ADBC reads straight into Arrow, and COPY writes inside SQLAlchemy's transaction."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import sqlalchemy as sa
from sqlalchemy import event

from ...core.errors import InputError
from . import causes
from .database import ONE_SPARE_CONNECTION, Database, IdLimits, Relation, TableName, driver_error, execute, select_from

if TYPE_CHECKING:
    import pyarrow as pa

# What ADBC reads exactly. All else is read as text.
_NATIVE = re.compile(
    r"(smallint|integer|bigint|real|double precision|boolean|bytea|text|character varying(\(\d+\))?)(\[\])?"
)
_BAD_ENCODING = causes.Cause(
    InputError,
    "Some text is not in the encoding that the database expects. To read Latin-1 from a SQL_ASCII database, select "
    "convert_from(convert(convert_to(title, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8') in a query.",
)
# By SQLSTATE, or else by its class, which is its first two characters.
_CAUSES = {
    "08": causes.UNREACHABLE,
    "22": causes.BAD_VALUE,
    "22021": _BAD_ENCODING,
    "23": causes.BAD_VALUE,
    "25006": causes.READ_ONLY,
    "25P03": causes.IDLE_TOO_LONG,
    "25P04": causes.TIMED_OUT,
    "28": causes.BAD_LOGIN,
    "3D": causes.BAD_LOGIN,
    "40001": causes.STANDBY_CONFLICT,
    "40P01": causes.LOCKED,
    "42501": causes.DENIED,
    "53": causes.OVER_LIMIT,
    "53100": causes.DISK_FULL,
    "53300": causes.TOO_MANY_CONNECTIONS,
    "54": causes.OVER_LIMIT,
    "55P03": causes.LOCKED,
    "57": causes.UNREACHABLE,
    "57014": causes.TIMED_OUT,
    "57P05": causes.IDLE_TOO_LONG,
    "58": causes.SERVER_FAULT,
    "72000": causes.STANDBY_CONFLICT,  # "snapshot too old"
    "P0": causes.BAD_VALUE,  # raised by a function of the user's
    "XX": causes.SERVER_FAULT,
}
# libpq gives no code for a failure to connect, or for a connection that just ends. The first match counts.
_CAUSES_BY_TEXT = {
    "too many (clients|connections)|connection slots": causes.TOO_MANY_CONNECTIONS,
    "authentication failed|does not exist|no password|no pg_hba|not permitted|permission denied|invalid|bad value": (
        causes.BAD_LOGIN
    ),
    "connect|resolve host|server closed|terminating|shutting down|SSL SYSCALL": causes.UNREACHABLE,
}
# An index entry holds 2,704 bytes, of which its header and our other key columns take a few dozen.
_MAX_ID_BYTES = 2_600
# A session that holds a lock or a snapshot idles while others work. Not every version has each of these settings.
_KEEP_ALIVE = """
SELECT set_config(name, wanted, {local}) FROM pg_settings JOIN (VALUES
    ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
    ('tcp_keepalives_idle', '60'), ('tcp_keepalives_interval', '10')
) ours (name, wanted) USING (name)
"""
_COLUMN_RIGHTS = """
SELECT attname, has_column_privilege(attrelid, attnum, 'SELECT') FROM pg_attribute
WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# A partition's rows are in its parent. 'e' marks a member of an extension.
_USER_TABLES = """
SELECT n.nspname::text AS schema, c.relname::text AS name, n.nspname = current_schema() AS is_default
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
AND NOT EXISTS (
    SELECT FROM pg_depend d WHERE d.deptype = 'e'
    AND (d.classid, d.objid) IN (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, n.oid))
)
ORDER BY 1, 2
"""
# NULL for the user's own types, which begin at this number: our tables must not depend on them.
_BUILT_IN_TYPE = "SELECT CASE WHEN %(oid)s::oid < 16384 THEN format_type(%(oid)s::oid, %(modifier)s::int) END"
_READ_BATCH_BYTES = 48 * 2**20
_COPY_BATCH_ROWS = 20_000  # the server parses one batch while we format the next
# Both ends must notice a dead peer: the server to free our locks, and we to stop waiting.
_CLIENT_SETTINGS = {
    "connect_timeout": "20",
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "application_name": "recmill",
}


class _Snapshot(NamedTuple):
    describer: Any  # psycopg's connection
    reader: Any  # ADBC's


class Postgres(Database):
    LABEL = "PostgreSQL"
    TAKES_OUTPUT = True
    WRITE_ROWS = 500_000
    UPDATE_THREADS = 2
    ID_TYPES: ClassVar[Mapping[str, str]] = {"integer": "bigint", "text": "text", "uuid": "uuid", "binary": "bytea"}

    def create_engine(self) -> sa.Engine:
        options = {**_CLIENT_SETTINGS, **self.url.query, "client_encoding": "utf8"}  # Arrow's text is UTF-8
        engine = sa.create_engine(self.url.set(drivername="postgresql+psycopg", query=options), **ONE_SPARE_CONNECTION)
        event.listen(engine, "connect", _prepare_session)
        event.listen(engine, "before_cursor_execute", _escape_unstorable, retval=True)
        return engine

    def time_literal(self, local: datetime) -> str:
        return f"TIMESTAMPTZ '{local.isoformat()}'"

    def tables(self, schema: str | None) -> list[TableName]:
        with self.engine.connect() as connection:
            rows = execute(connection, _USER_TABLES).all()
        if schema:
            return [TableName(schema, row.name) for row in rows if row.schema == schema]
        return [TableName(None if row.is_default else row.schema, row.name) for row in rows]

    def is_failure(self, error: BaseException) -> bool:
        from_stream = isinstance(error, OSError) and "libpq" in str(error)
        return type(error).__module__.startswith("adbc") or from_stream or super().is_failure(error)

    def cause(self, error: BaseException) -> causes.Cause | None:
        if state := getattr(driver_error(error), "sqlstate", None):
            return _CAUSES.get(state) or _CAUSES.get(state[:2])
        for pattern, cause in _CAUSES_BY_TEXT.items():
            if re.search(pattern, self.message(error), re.IGNORECASE):
                return cause
        return super().cause(error)

    def message(self, error: BaseException) -> str:
        """Only the first line that the server sent: its DETAIL and CONTEXT quote whole rows."""
        raised: Any = driver_error(error)
        if hasattr(raised, "diag"):  # psycopg
            primary = raised.diag.message_primary
        else:
            details = dict(getattr(raised, "details", None) or ())
            primary = details.get(b"PG_DIAG_MESSAGE_PRIMARY", b"").decode(errors="replace")
        return primary or super().message(error)

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[_Snapshot]:
        with self.engine.connect() as describer, self._connect_reader() as reader:
            describer.execution_options(postgresql_readonly=True)
            with reader.cursor() as cursor:
                cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                cursor.execute(_KEEP_ALIVE.format(local="true"))
                cursor.fetchall()
                cursor.execute("SELECT set_config('TimeZone', $1, true)", (zone,))
                cursor.fetchall()
            yield _Snapshot(describer.connection.driver_connection, reader)

    def _connect_reader(self) -> Any:
        try:
            from adbc_driver_postgresql import dbapi
        except ImportError:
            raise InputError("The ADBC driver is not installed. Install recmill with the `postgres` extra.") from None
        from psycopg.conninfo import make_conninfo

        _, parameters = self.engine.dialect.create_connect_args(self.engine.url)
        address = make_conninfo(**{key: value for key, value in parameters.items() if key != "context"})
        return dbapi.connect(address, autocommit=True)

    def cancel(self, snapshot: Any) -> None:
        snapshot.reader.adbc_cancel()
        snapshot.describer.cancel_safe(timeout=5)

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        granted = [name for name, readable in _column_rights(snapshot.describer, relation) if readable]
        # With none granted, `*` draws the server's own complaint.
        wanted = [self.quote(name) for name in granted] or ["*"]
        with snapshot.describer.transaction(), snapshot.describer.cursor() as cursor:
            result = cursor.execute(select_from(relation, wanted, limit=0)).pgresult
            names = [column.name for column in cursor.description]
            types = [{"oid": result.ftype(index), "modifier": result.fmod(index)} for index in range(len(names))]
            declared = [cursor.execute(_BUILT_IN_TYPE, column_type).fetchone()[0] for column_type in types]
        return dict(zip(names, declared, strict=True))

    def withholds_columns(self, snapshot: Any, relation: Relation) -> bool:
        return not all(readable for _, readable in _column_rights(snapshot.describer, relation))

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        from adbc_driver_manager._reader import AdbcRecordBatchReader

        types = self.describe(snapshot, relation)
        values = [_readable(self.source_column(name), types[name] or "") for name in columns]
        aliased = [f"{value} AS c{index}" for index, value in enumerate(values)]
        # Not the cursor's own methods: `execute` swallows Ctrl-C, and `fetch_record_batch` drops an error's SQLSTATE.
        with snapshot.reader.cursor() as cursor:
            statement = cursor.adbc_statement
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_READ_BATCH_BYTES)})
            statement.set_sql_query(select_from(relation, aliased, limit))
            stream, _ = statement.execute_query()
            with closing(AdbcRecordBatchReader._import_from_c(stream.address)) as batches:
                for batch in batches:
                    yield batch.rename_columns(list(columns))

    def id_limits(self) -> IdLimits:
        with self.engine.connect() as connection:
            return connection.info["id_limits"]

    def can_write(self, schema: str | None) -> bool:
        may_create = sa.func.has_schema_privilege(schema or sa.func.current_schema(), "CREATE")
        is_writable = sa.func.current_setting("transaction_read_only") == "off"
        with self.engine.connect() as connection:
            return bool(connection.scalar(sa.select(may_create & is_writable)))

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        with self.own_connection() as connection:
            acquired = connection.scalar(sa.select(sa.func.pg_try_advisory_lock(sa.func.hashtextextended(name, 0))))
            connection.commit()
            yield bool(acquired)

    def insert(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        import pyarrow as pa
        from pyarrow import csv

        for index, column in enumerate(rows.columns):
            if pa.types.is_large_binary(column.type):
                in_hex = pa.array([value and f"\\x{value.hex()}" for value in column.to_pylist()], pa.string())
                rows = rows.set_column(index, rows.column_names[index], in_hex)
        statement = f"COPY {self.target(table, rows.column_names)} FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy(statement) as copy:
            for batch in rows.to_batches(_COPY_BATCH_ROWS):
                text = pa.BufferOutputStream()
                csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
                copy.write(memoryview(text.getvalue()).cast("B"))

    def limited(
        self, change: sa.Delete | sa.Update, table: sa.Table, where: sa.ColumnElement[bool], rows: int
    ) -> sa.Executable:
        address = sa.literal_column("ctid")
        some = sa.select(address).select_from(table).where(where).limit(rows).correlate(None)
        # Only an array of addresses is sure to be fetched without a scan.
        return change.where(address == sa.any_(sa.func.array(some.scalar_subquery())))

    def prefer_index(self, connection: sa.Connection) -> None:
        """Until autovacuum has sampled the ids, the planner expects a few hundred of them to match every row."""
        execute(connection, "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off")

    def batch_seconds(self) -> float:
        """Each batch passes over the dead rows of those before it, so they are as long as the timeout allows."""
        setting = sa.text("SELECT setting::int FROM pg_settings WHERE name = 'statement_timeout'")
        with self.engine.connect() as connection:
            milliseconds = connection.scalar(setting)
        return milliseconds / 1000 / 4 if milliseconds else 5.0

    def after_load(self, table: sa.Table) -> None:
        with self.writing() as connection:
            execute(connection, f"ANALYZE {self.target(table, ['generation', 'valid_from', 'valid_until'])}")


def _prepare_session(connection: Any, record: Any) -> None:
    connection.execute(_KEEP_ALIVE.format(local="false"))
    stored_as = connection.info.parameter_status("server_encoding")
    unchecked = stored_as == "SQL_ASCII"  # such a database keeps our UTF-8 as plain bytes
    encoding = "utf-8"
    if stored_as != "UTF8" and not unchecked:
        connection.execute("SELECT set_config('client_encoding', %s, true)", [stored_as])  # until the commit
        encoding = connection.info.encoding  # Python's name for it
    connection.commit()
    record.info["id_limits"] = IdLimits(_MAX_ID_BYTES, encoding, takes_nul=False, counts_bytes=unchecked)


def _escape_unstorable(connection: sa.Connection, _cursor: Any, statement: str, parameters: Any, *_: Any) -> Any:
    """A run's error may quote text that the database cannot hold. Ids never change here: `IdType` has vetted them."""
    if not isinstance(parameters, dict):
        return statement, parameters
    encoding = connection.info["id_limits"].encoding

    def escaped(text: str) -> str:
        return text.replace("\0", r"\x00").encode(encoding, "backslashreplace").decode(encoding)

    return statement, {key: escaped(value) if type(value) is str else value for key, value in parameters.items()}


def _column_rights(connection: Any, relation: Relation) -> list[tuple[str, bool]]:
    """Each column of a table, and whether we may read it. Nothing for a query."""
    if relation.table is None:
        return []
    with connection.transaction():
        return connection.execute(_COLUMN_RIGHTS, [relation.sql]).fetchall()


def _readable(column: str, declared: str) -> str:
    """The column as a type that ADBC reads exactly."""
    if _NATIVE.fullmatch(declared):
        return column
    if declared.endswith("[]"):
        return f"{column}::text[]"
    if declared == "date" or declared.startswith("timestamp"):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    if declared.startswith("numeric"):
        return f"trim_scale({column})::text"
    return f"{column}::text"
