"""MySQL and MariaDB."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy import exc

from . import causes
from .database import BATCH_ROWS, ONE_SPARE_CONNECTION, Database, Relation, as_batch, driver_error, execute, select_from

if TYPE_CHECKING:
    import pyarrow as pa

_DENIED_TABLE = 1142
_DENIED_COLUMN = 1143
_UNKNOWN_ZONE = 1298
_RIGHTS_TO_WRITE = {"CREATE", "CREATE VIEW", "INDEX", "INSERT", "UPDATE", "DELETE"}
# Where the two servers number one error differently, both numbers are here.
_CODES = {
    causes.UNREACHABLE: (1053, 1152, 1158, 1159, 1160, 1161, 1927, 2002, 2003, 2006, 2013, 2055),
    causes.IDLE_TOO_LONG: (4031,),
    causes.TOO_MANY_CONNECTIONS: (1040, 1203, 1226),
    causes.LOCKED: (1205, 1213, 1412),  # the last: the table was altered after our snapshot began
    causes.TIMED_OUT: (1317, 1969, 3024),
    causes.DISK_FULL: (3, 1021, 1114),
    causes.OVER_LIMIT: (1037, 1038, 1041, 1104, 1153, 1197, 1206),
    causes.SERVER_FAULT: (1030, 1034, 1194, 1195),
    causes.BAD_LOGIN: (1045, 1046, 1049, 1130, 1698, 1862),
    causes.DENIED: (1044, _DENIED_TABLE, _DENIED_COLUMN, 1227, 1370),
    causes.READ_ONLY: (1290, 1792, 1836),
    causes.BAD_VALUE: (1062, 1264, 1292, 1300, 1366, 1406, 1411, 1644, 1690, 3140, 3141),
}
_CAUSES = {code: cause for cause, codes in _CODES.items() for code in codes}
# Our own statements must mean the same on every server. The user's queries get the server's sql_mode back.
_SESSION = """
SET @given_sql_mode = @@sql_mode, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_quote_show_create = 1,
    sql_select_limit = 18446744073709551615, sql_safe_updates = 0, time_zone = '+00:00',
    wait_timeout = 604800, net_write_timeout = 3600
"""
# Ids in CHAR columns are never read with their padding.
_GIVEN_SQL_MODE = """
SET sql_mode = TRIM(BOTH ',' FROM REPLACE(CONCAT(',', @given_sql_mode, ','), ',PAD_CHAR_TO_FULL_LENGTH,', ','))
"""
_MARIADB_KEEP_ALIVE = """
SET idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0
"""


@dataclass(frozen=True)
class _Snapshot:
    connection: sa.Connection
    session_id: int


class Mysql(Database):
    LABEL = "MySQL"
    TAKES_OUTPUT = True
    ID_TYPES: ClassVar[Mapping[str, str]] = {
        "integer": "bigint",
        "text": "varchar(700)",
        "uuid": "char(36)",
        "binary": "varbinary(700)",
    }

    def create_engine(self) -> sa.Engine:
        url = self.url.set(drivername="mysql+pymysql", query={"charset": "utf8mb4", **self.url.query})
        return sa.create_engine(url, connect_args={"init_command": _SESSION}, **ONE_SPARE_CONNECTION)

    def own_connection(self) -> sa.Connection:
        connection = super().own_connection()
        if _is_mariadb(connection):
            execute(connection, _MARIADB_KEEP_ALIVE)
            connection.commit()
        return connection

    def time_literal(self, local: datetime) -> str:
        return f"'{local.replace(tzinfo=None)}'"

    def schemas(self) -> list[str | None]:
        """If the URL names a database, the server's others are other applications'."""
        return [None] if self.url.database else super().schemas()

    def cause(self, error: BaseException) -> causes.Cause | None:
        return _CAUSES.get(_code(error)) or super().cause(error)

    def message(self, error: BaseException) -> str:
        match driver_error(error).args:
            case (int(code), str(text)):
                return f"{text} (error {code})"
            case _:
                return super().message(error)

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[_Snapshot]:
        with self.own_connection() as connection:
            execute(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            execute(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            execute(connection, _GIVEN_SQL_MODE)
            yield _Snapshot(connection, execute(connection, "SELECT CONNECTION_ID()").scalar_one())

    def align_clock(self, snapshot: Any, local_as_of: datetime) -> None:
        """In a local session, one local `:as_of` is right beside both a DATETIME and a TIMESTAMP."""
        offset = f"{local_as_of:%z}"
        execute(snapshot.connection, f"SET time_zone = '{offset[:3]}:{offset[3:5]}'")
        if local_as_of.fold:  # the hour that comes twice when clocks go back, which only its offset names
            return
        try:
            execute(snapshot.connection, f"SET time_zone = '{local_as_of.tzinfo}'")
        except exc.DBAPIError as error:
            if _code(error) != _UNKNOWN_ZONE:  # a server knows zones by name only if their tables were loaded
                raise

    def cancel(self, snapshot: Any) -> None:
        with self.engine.connect() as connection:
            execute(connection, f"KILL QUERY {snapshot.session_id}")

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        """A text type ends in its collation."""
        if relation.table is None:
            return self._describe_query(snapshot.connection, relation)
        columns = execute(snapshot.connection, f"SHOW FULL COLUMNS FROM {relation.sql}")
        return {row.Field: f"{row.Type} COLLATE {row.Collation}" if row.Collation else row.Type for row in columns}

    def _describe_query(self, connection: sa.Connection, relation: Relation) -> dict[str, str | None]:
        """Of a query's types, only one collation matters: see `id_type`."""
        no_rows = select_from(relation, ["*"], limit=0)
        with execute(connection, no_rows) as result:
            names = list(result.keys())
        # The outer join gives one row of NULLs, which still have their collations.
        asked = ", ".join(f"COLLATION({self.source_column(name)})" for name in names)
        one_row = f"SELECT {asked} FROM (SELECT 1) one LEFT JOIN ({no_rows}) src ON 1 = 1"
        collations = execute(connection, one_row).one()
        return {
            name: f"text COLLATE {collation}" if collation == "utf8mb4_bin" else None
            for name, collation in zip(names, collations, strict=True)
        }

    def withholds_columns(self, snapshot: Any, relation: Relation) -> bool:
        try:
            execute(snapshot.connection, select_from(relation, ["*"], limit=0)).close()
        except exc.DBAPIError as error:
            if _code(error) in (_DENIED_TABLE, _DENIED_COLUMN):
                return True
            raise
        return False

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        import pyarrow as pa
        from pymysql.constants import FIELD_TYPE

        with execute(snapshot.connection, self.select(relation, columns, limit=0)) as result:
            cursor: Any = result.cursor
            field_types = [column[1] for column in cursor.description]
        values = map(_readable, map(self.source_column, columns), field_types, strict=True)
        instants = [index for index, field_type in enumerate(field_types) if field_type == FIELD_TYPE.TIMESTAMP]
        with execute(snapshot.connection, select_from(relation, values, limit), stream_results=True) as result:
            while rows := result.fetchmany(BATCH_ROWS):
                batch = as_batch(rows, columns)
                for index in instants:
                    batch = batch.set_column(index, columns[index], batch[index].cast(pa.timestamp("us", "UTC")))
                yield batch

    def id_type(self, declared: str) -> str:
        """Text compares by its bytes, so that a lookup of `a` never returns the list of `A`.

        In a join a binary collation prevails over any other, but two binary ones of one character set clash. So a
        source's own is kept.
        """
        base, _, collation = declared.partition(" COLLATE ")
        if re.match(r"\w*text|enum|set", base):  # these cannot be indexed whole
            base = self.ID_TYPES["text"]
        if "char" not in base:
            return base
        if collation != "utf8mb4_bin":  # each server has just two for utf8mb4; the other heeds trailing spaces
            with self.engine.connect() as connection:
                collation = "utf8mb4_nopad_bin" if _is_mariadb(connection) else "utf8mb4_0900_bin"
        return f"{base} CHARACTER SET utf8mb4 COLLATE {collation}"

    def can_write(self, schema: str | None) -> bool:
        with self.engine.connect() as connection:
            grants = execute(connection, "SHOW GRANTS").scalars().all()  # those of active roles too
        target = schema or self.url.database or ""
        held = set()
        for grant in grants:
            match = re.match(r"GRANT (?P<rights>.+) ON `?(?P<databases>.+?)`?\.\* TO", grant)
            if match and _covers(match["databases"], target):
                held.update(match["rights"].split(", "))
        return "ALL PRIVILEGES" in held or held >= _RIGHTS_TO_WRITE

    def limited(
        self, change: sa.Delete | sa.Update, table: sa.Table, where: sa.ColumnElement[bool], rows: int
    ) -> sa.Executable:
        return change.where(where).with_dialect_options(mysql_limit=rows)

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        key = hashlib.sha256(f"{self.url.database} {name}".encode()).hexdigest()  # locks are shared by the whole server
        with self.own_connection() as connection:
            acquired = connection.scalar(sa.select(sa.func.get_lock(key, 0)))
            connection.commit()
            yield bool(acquired)


def _code(error: BaseException) -> Any:
    return next(iter(driver_error(error).args), None)


def _is_mariadb(connection: sa.Connection) -> bool:
    return getattr(connection.dialect, "is_mariadb", False)


def _covers(pattern: str, database: str) -> bool:
    """A grant names its databases as LIKE does, or all of them as `*`."""
    wildcards = {"*": ".*", "%": ".*", "_": "."}
    tokens = re.findall(r"\\?.", pattern)  # a character, with the backslash that escapes it
    regex = "".join(wildcards.get(token) or re.escape(token[-1]) for token in tokens)
    return bool(re.fullmatch(regex, database))


def _readable(column: str, field_type: int) -> str:
    """A zero date becomes NULL. The driver would give it as text, and its whole batch would follow."""
    from pymysql.constants import FIELD_TYPE

    if field_type == FIELD_TYPE.TIMESTAMP:
        # Unlike DATETIME it is an instant, read in microseconds whatever the session's zone.
        return f"CAST(NULLIF(UNIX_TIMESTAMP({column}), 0) * 1000000 AS SIGNED)"
    if field_type in (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME):
        return f"CASE WHEN YEAR({column}) > 0 AND MONTH({column}) > 0 AND DAYOFMONTH({column}) > 0 THEN {column} END"
    return f"CAST({column} AS UNSIGNED)" if field_type == FIELD_TYPE.BIT else column
