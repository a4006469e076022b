"""Saving as arrays plus versioned JSON in one .npz file. Loading runs no code from the file.

The JSON manifest mirrors the value, and names each array's entry in the file.
"""

import io
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pydantic import BaseModel

from .errors import InputError
from .folders import Disk, Folder

FORMAT = 2  # it only added classes, and fields with defaults, so format 1 needs no migration
_CLASSES: dict[str, Any] = {}
# What a missing file raises, or a damaged one, by where the damage lies.
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile)


def storable[C: type](cls: C) -> C:
    """Let a dataclass or a settings class be saved. Its name and field names become part of the format."""
    _CLASSES[cls.__name__] = cls
    return cls


@storable
@dataclass(frozen=True)
class Labelled:
    """A file's content with the name it was saved under, so that a swapped file is noticed."""

    label: str
    content: Any


def save(path: str | Path, value: Any) -> None:
    """Write the whole file or nothing."""
    save_in(Disk(Path(path).parent), Path(path).name, value)


def load(path: str | Path) -> Any:
    return load_from(Disk(Path(path).parent), Path(path).name)


def save_in(folder: Folder, name: str, value: Any) -> None:
    with folder.writing(name) as file:
        _write(file, value)


def load_from(folder: Folder, name: str) -> Any:
    return _read(partial(folder.open, name), str(folder / name))


def save_labelled(folder: Folder, kind: str, key: object, content: Any) -> None:
    save_in(folder, f"{kind}/{key}.npz", Labelled(f"{kind} {key}", content))


def load_labelled(folder: Folder, kind: str, key: object) -> Any:
    """None if it is missing, damaged or another's."""
    with suppress(InputError):
        saved = load_from(folder, f"{kind}/{key}.npz")
        if isinstance(saved, Labelled) and saved.label == f"{kind} {key}":
            return saved.content
    return None


def as_bytes(value: Any) -> bytes:
    file = io.BytesIO()
    _write(file, value)
    return file.getvalue()


def from_bytes(content: bytes) -> Any:
    return _read(partial(io.BytesIO, content), "a stored value")


def _write(file: BinaryIO, value: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    encoded = _encode(value, arrays, numbers={})
    manifest = json.dumps({"format": FORMAT, "value": encoded})
    np.savez(file, allow_pickle=False, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)


def _read(opened: Callable[[], BinaryIO], name: str) -> Any:
    try:
        with opened() as file, zipfile.ZipFile(file) as archive:
            manifest = json.loads(_array(archive, "manifest").tobytes())
            if manifest["format"] <= FORMAT:
                return _decode(manifest["value"], archive, objects={})
    except _UNREADABLE as error:
        raise InputError(f"Cannot read {name} as a file saved by recmill ({error}). Restore or remove it.") from None
    raise InputError(f"{name} was saved by a newer recmill (format {manifest['format']}). Upgrade recmill.")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        if entry.read(1):  # an entry's checksum is tested only at its end
            raise ValueError(f"{name} is longer than its header says")
    return array


def _encode(value: Any, arrays: dict[str, np.ndarray], numbers: dict[int, int]) -> Any:
    """The value as JSON; its arrays go into `arrays`.

    Dataclass objects are numbered by their id() in `numbers`, so that one that is shared is stored once.
    """

    def nested(inner: Any) -> Any:
        return _encode(inner, arrays, numbers)

    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if sp.issparse(value):
        return {"sparse": nested([value.data, value.indices, value.indptr]), "shape": value.shape}
    if isinstance(value, pa.Array):
        return {"arrow": nested(_arrow_bytes(value))}
    if isinstance(value, pa.RecordBatch):
        return {"batch": nested(dict(zip(value.column_names, value.columns, strict=True)))}
    if isinstance(value, BaseModel):
        return {"settings": type(value).__name__, "values": value.model_dump(mode="json")}
    if is_dataclass(value):
        if id(value) in numbers:
            return {"same": numbers[id(value)]}
        number = len(numbers)
        numbers[id(value)] = number
        names = [field.name for field in fields(value) if field.metadata.get("stored", True)]
        content = {name: nested(getattr(value, name)) for name in names}
        return {"class": type(value).__name__, "number": number, "fields": content}
    if isinstance(value, dict):
        return {"dict": {key: nested(item) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [nested(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _arrow_bytes(array: pa.Array) -> np.ndarray:
    batch = pa.record_batch([array], ["values"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _decode(value: Any, archive: zipfile.ZipFile, objects: dict[int, Any]) -> Any:
    """Undoes `_encode`, except that a list comes back as a tuple. `objects` are those made so far, by number."""

    def nested(inner: Any) -> Any:
        return _decode(inner, archive, objects)

    match value:
        case {"array": name}:
            return _array(archive, name)
        case {"sparse": content, "shape": shape}:
            matrix = sp.csr_array(nested(content), shape=tuple(shape))
            matrix.check_format()
            return matrix
        case {"arrow": content}:
            return pa.ipc.open_stream(pa.py_buffer(nested(content))).read_next_batch().column(0)
        case {"batch": columns}:
            return pa.record_batch(nested(columns))
        case {"settings": name, "values": values}:
            return _CLASSES[name].model_validate(values)
        case {"same": number}:
            return objects[number]
        case {"class": name, "number": number, "fields": content}:
            objects[number] = _CLASSES[name](**{key: nested(item) for key, item in content.items()})
            return objects[number]
        case {"dict": content}:
            return {key: nested(item) for key, item in content.items()}
        case list():
            return tuple(nested(item) for item in value)
    return value
