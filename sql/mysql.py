"""MySQL and MariaDB."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa

from .database import ONE_SPARE_CONNECTION, Database, Relation, execute

if TYPE_CHECKING:
    import pyarrow as pa

_TRANSIENT_CODES = {1040, 1053, 1205, 1213, 1927, 2002, 2003, 2006, 2013, 4031}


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
        start = {"init_command": "SET time_zone = '+00:00', wait_timeout = 604800"}
        return sa.create_engine(url, connect_args=start, **ONE_SPARE_CONNECTION)

    def is_transient(self, error: BaseException) -> bool:
        code = next(iter(getattr(error, "orig", error).args), None)
        return code in _TRANSIENT_CODES or super().is_transient(error)

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[sa.Connection]:
        with self.own_connection() as connection:
            execute(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            execute(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            yield connection

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        if relation.table is None:
            return super().describe(snapshot, relation)
        return {row.Field: row.Type for row in execute(snapshot, f"SHOW COLUMNS FROM {relation.sql}")}

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa
        from pymysql.constants import FIELD_TYPE

        with execute(snapshot, self.select(relation, columns, None) + " LIMIT 0") as result:
            cursor: Any = result.cursor
            kinds = [column[1] for column in cursor.description]
        for batch in super().batches(snapshot, relation, columns, limit):
            for at, (name, kind) in enumerate(zip(columns, kinds, strict=True)):
                if kind == FIELD_TYPE.TIMESTAMP and pa.types.is_timestamp(
                    batch[at].type
                ):  # unlike DATETIME, an instant
                    batch = batch.set_column(at, name, batch[at].cast(pa.timestamp("us", "UTC")))
                elif kind == FIELD_TYPE.BIT:
                    batch = batch.set_column(
                        at, name, pa.array([v and int.from_bytes(v) for v in batch[at].to_pylist()])
                    )
            yield batch

    def id_type(self, declared: str) -> str:
        """Text compares byte for byte, so that a lookup of `a` never returns the list of `A`."""
        if re.match(r"\w*text|enum|set", declared):  # these cannot be indexed whole
            declared = self.ID_TYPES["text"]
        if "char" not in declared:
            return declared
        collation = "utf8mb4_nopad_bin" if getattr(self.engine.dialect, "is_mariadb", False) else "utf8mb4_0900_bin"
        return f"{declared} CHARACTER SET utf8mb4 COLLATE {collation}"

    def can_write(self, schema: str | None) -> bool:
        with self.engine.connect() as connection:
            grants = [re.match(r"GRANT (.+) ON `?(.+?)`?\.\* TO", row[0]) for row in execute(connection, "SHOW GRANTS")]
        target = schema or self.url.database or ""
        held = {
            right
            for found in grants
            if found and fnmatchcase(target, found[2].replace("%", "*").replace("\\", ""))
            for right in found[1].split(", ")
        }
        return "ALL PRIVILEGES" in held or held >= {"CREATE", "CREATE VIEW", "INDEX", "INSERT", "UPDATE", "DELETE"}

    @contextmanager
    def try_lock(self, name: str) -> Iterator[tuple[bool, sa.Connection]]:
        key = hashlib.sha256(f"{self.url.database} {name}".encode()).hexdigest()  # locks are shared by the whole server
        with self.own_connection() as connection:
            acquired = connection.scalar(sa.select(sa.func.get_lock(key, 0)))
            connection.commit()
            yield bool(acquired), connection
