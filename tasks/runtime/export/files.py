"""An export's folder: a set of files for each export, and latest.json, which names the current set.

No file is ever replaced, since each set has a token of its own. So a consumer gets all of one set, or an error.
"""

import re
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ....core.errors import InputError
from ....core.folders import PARTIAL, Folder

LATEST = "latest.json"
_OUR_FOLDER = re.compile(r"run=\d+")
_OUR_PARTIAL = re.compile(rf"[0-9a-f]{{16}}{re.escape(PARTIAL)}")
_OUR_FILE = re.compile(r"\w+-([0-9a-f]{12})\.(parquet|jsonl)")
_LINES_AT_ONCE = 50_000  # each becomes a Python object


class ViewFile(BaseModel):
    file: str  # from the export's folder
    rows: int


class FileSet(BaseModel):
    run_id: int
    token: str


class Manifest(FileSet):
    """latest.json. Consumers read it, so the names are a format."""

    name: str
    as_of: datetime
    format: str
    views: dict[str, ViewFile]
    export_id: str  # the folder's, in the record of exports
    output: str  # stands for the tables that it is from
    forgotten: int
    earlier: list[FileSet]  # those that are still there, newest first


def new_token() -> str:
    return secrets.token_hex(6)


def read_manifest(folder: Folder, name: str) -> Manifest | None:
    """Raises if the folder is in other use."""
    try:
        with folder.open(LATEST) as file:
            manifest = Manifest.model_validate_json(file.read())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{folder / LATEST} was not written by recmill. Remove it, or change `export.to`.") from None
    if manifest.name != name:
        raise InputError(f"{folder} holds the export of '{manifest.name}'. Give each pipeline its own `export.to`.")
    return manifest


def is_whole(folder: Folder, manifest: Manifest) -> bool:
    return all(folder.has(view.file) for view in manifest.views.values())


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    with folder.writing(LATEST, is_private=False) as file:
        file.write(manifest.model_dump_json(indent=2).encode())


def write_view(folder: Folder, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> ViewFile:
    """In the format that `name` ends with."""
    write = _write_parquet if name.endswith(".parquet") else _write_lines
    with folder.creating(name) as file:
        return ViewFile(file=name, rows=write(file, schema, batches))


def _write_parquet(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    rows = 0
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += len(batch)
    return rows


def _write_lines(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    rows = 0
    for batch in batches:
        for start in range(0, len(batch), _LINES_AT_ONCE):
            entries = batch.slice(start, _LINES_AT_ONCE).to_pylist()
            file.write(b"".join(to_json(entry, bytes_mode="hex") + b"\n" for entry in entries))
        rows += len(batch)
    return rows


def keep_only(folder: Folder, sets: Iterable[FileSet]) -> None:
    """Removes the other sets, and what a failed export left. Files that are not ours stay."""
    tokens = {each.token for each in sets}
    for name in filter(_OUR_PARTIAL.fullmatch, folder.files()):
        folder.remove(name)
    for subfolder in filter(_OUR_FOLDER.fullmatch, folder.subfolders()):
        run_folder = folder / subfolder
        for name in run_folder.files():
            ours = _OUR_FILE.fullmatch(name)
            if (ours and ours[1] not in tokens) or _OUR_PARTIAL.fullmatch(name):
                run_folder.remove(name)
        run_folder.remove_if_empty()
