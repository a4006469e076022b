"""The live views as Arrow batches: all from one snapshot, with the same column types in every database."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from ....core.data.parsing.columns import Column, as_text
from ....core.data.parsing.ids import clean_ids
from ....core.data.parsing.times import instants
from ....core.recommend.list_kinds import LISTS, TABLES
from ....core.settings import Clock
from ....sql.dialects.id_types import IdType
from ....sql.output import experiments, named_views
from ....sql.output.runs import RunStore
from ....sql.source.reading import Reader, reading
from ....sql.source.settings import Source

_ROLES = {column.name: column.role for layout in TABLES.values() for column in layout.id_columns}
_TYPES = {"position": pa.int32(), "score": pa.float32(), "run_id": pa.int32(), "since": pa.timestamp("us", "UTC")}


@dataclass(frozen=True)
class LiveViews:
    run_id: int
    forgotten: int  # hashes on record
    names: list[str]  # without the pipeline's prefix
    _store: RunStore
    _reader: Reader
    _id_types: dict[str, IdType]

    def schemas(self) -> dict[str, pa.Schema]:
        columns = {name: list(self._reader.describe(name, self._source(name))) for name in self.names}
        by_role = {role: self._id_type(role, columns) for role in self._id_types}

        def type_of(column: str) -> pa.DataType:
            return _TYPES.get(column) or by_role.get(_ROLES.get(column, ""), pa.string())

        return {name: pa.schema({column: type_of(column) for column in columns[name]}) for name in self.names}

    def batches(self, name: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for batch in self._reader.batches(name, self._source(name), schema.names):
            yield pa.record_batch([_converted(batch[field.name], field) for field in schema], schema=schema)

    def _source(self, name: str) -> Source:
        return Source(query=f"SELECT * FROM {self._view(name)}")

    def _view(self, name: str) -> str:
        schema = self._store.schema
        return schema.qualified(f"{schema.name}_{name}")

    def _id_type(self, role: str, columns: dict[str, list[str]]) -> pa.DataType:
        id_type = self._id_types[role]
        if id_type.kind not in ("integer", "binary"):
            return pa.string()
        if id_type.loose:  # such a column may hold any value
            wanted = "blob" if id_type.kind == "binary" else "integer"
            for name in self.names:
                for column in (column for column in columns[name] if _ROLES.get(column) == role):
                    query = (
                        f"SELECT 1 AS odd FROM {self._view(name)} WHERE typeof({column}) NOT IN ('null', '{wanted}')"
                    )
                    if len(self._reader.read(name, Source(query=query), ["odd"], limit=1)[0]):
                        return pa.string()
        if id_type.kind == "binary":
            return pa.binary()
        return pa.uint64() if "bigint" in id_type.sql.lower() and "unsigned" in id_type.sql.lower() else pa.int64()


def _converted(column: Column, field: pa.Field) -> Column:
    if pa.types.is_timestamp(field.type):
        return pa.array(instants(column, Clock(), field.name), field.type)
    if _ROLES.get(field.name) in ("user", "item"):
        column = clean_ids(column, field.name)
    elif field.type == pa.string():
        column = as_text(column, field.name)
    return column.cast(field.type)


@contextmanager
def live_views(store: RunStore) -> Iterator[LiveViews]:
    schema = store.schema
    names = [*LISTS, *named_views.recorded_names(schema), *(["arms"] if experiments.exist(schema) else [])]
    id_types = {role: IdType.stored(sql, store.database) for role, sql in store.state().id_types.items()}
    forgotten = f"(SELECT COUNT(*) FROM {schema.qualified(schema.forgotten.name)})"
    pointer = Source(query=f"SELECT live_run, {forgotten} AS forgotten FROM {schema.qualified(schema.state.name)}")
    with reading(store.database, datetime.now(UTC), Clock()) as reader:
        live_run, hashes = reader.read("the live run", pointer, ["live_run", "forgotten"])
        yield LiveViews(live_run[0].as_py(), hashes[0].as_py(), names, store, reader, id_types)
