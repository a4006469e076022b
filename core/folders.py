"""A folder of files, on a disk or in a bucket. Loading this module imports no numerical library."""

import os
import re
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from .errors import InputError, RecmillError

PARTIAL = ".partial"  # ends the name of a file that is being written, or whose writer died
_SCHEMES = ("s3", "gs", "abfs", "abfss")
_URL = re.compile(r"([A-Za-z][\w+.-]*)://([^?]*)(?:\?(.*))?", re.DOTALL)
_OPTIONS = ("endpoint_override", "region", "scheme")  # Arrow knows others, some of which are secrets
_OWNER_ONLY, _AS_UMASK_ALLOWS = 0o600, 0o666


class BucketError(RecmillError):
    """Object storage could not be reached, or refused."""


class Folder(ABC):
    """It need not exist until a file is written. A file's name may begin with subfolders, as in `models/1.npz`."""

    @property
    @abstractmethod
    def location(self) -> str:
        """Tells it from the folders of other machines."""

    @abstractmethod
    def __truediv__(self, name: str) -> Folder: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def files(self) -> dict[str, float]:
        """The names of those directly in it, each with its time of change in epoch seconds."""

    @abstractmethod
    def subfolders(self) -> list[str]: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """For reading. Raises FileNotFoundError."""

    @abstractmethod
    def writing(self, name: str, is_private: bool = True) -> AbstractContextManager[BinaryIO]:
        """Readers find the old file or the whole new one. On a disk, only its owner may read a private one."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """If it is there."""

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    def creating(self, name: str) -> AbstractContextManager[BinaryIO]:
        """For others to read, under a name that no one will look for until the file is whole."""
        return self.writing(name, is_private=False)

    def touch(self, name: str) -> None:  # noqa: B027
        """Marks a file as in use, where that costs nothing."""


def folder_at(address: str | Path, start: Path = Path()) -> Folder:
    """From a URL, or from a path relative to `start`."""
    url = _URL.fullmatch(str(address).strip())
    if url is None:
        return Disk(start / Path(address).expanduser())
    scheme, path, query = url[1].lower(), url[2].rstrip("/"), url[3] or ""
    if scheme not in _SCHEMES or not path:
        raise InputError("this is neither a folder nor a bucket. Write a path, or a URL such as s3://bucket/prefix")
    has_login = re.match(r"[^/]*:.*@", path)
    if has_login or any(option.partition("=")[0] not in _OPTIONS for option in query.split("&") if option):
        raise InputError(
            f"a bucket's URL takes no credentials, and no options but {', '.join(_OPTIONS)}. "
            "Put credentials in the usual variables, such as AWS_ACCESS_KEY_ID"
        )
    bucket, _, prefix = path.partition("/")
    return Bucket(f"{scheme}://{bucket}", query, tuple(filter(None, prefix.split("/"))))


@dataclass(frozen=True)
class Disk(Folder):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def location(self) -> str:
        return f"{socket.gethostname()}:{self.path.resolve()}"

    def __truediv__(self, name: str) -> Disk:
        return Disk(self.path / name)

    def exists(self) -> bool:
        return self.path.is_dir()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def files(self) -> dict[str, float]:
        times = {}
        for entry in self._entries():
            with suppress(FileNotFoundError):  # another process has just renamed it
                if not entry.is_dir():
                    times[entry.name] = entry.stat().st_mtime
        return times

    def subfolders(self) -> list[str]:
        return [entry.name for entry in self._entries() if entry.is_dir()]

    def _entries(self) -> list[Path]:
        """Unlike `glob`, this fails on a folder that may not be read."""
        return list(self.path.iterdir()) if self.path.exists() else []

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    @contextmanager
    def writing(self, name: str, is_private: bool = True) -> Iterator[BinaryIO]:
        partial = self.path / _partial_name(name)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(_OWNER_ONLY if is_private else _AS_UMASK_ALLOWS, exist_ok=False)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        if self.path.is_dir() and not self._entries():
            self.path.rmdir()

    def touch(self, name: str) -> None:
        (self.path / name).touch()


@dataclass(frozen=True)
class Bucket(Folder):
    """A prefix in object storage, through Arrow's file systems, which also find the credentials."""

    root: str  # such as s3://bucket
    query: str
    prefix: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join([self.root, *self.prefix])

    @property
    def location(self) -> str:
        return str(self)

    def __truediv__(self, name: str) -> Bucket:
        return Bucket(self.root, self.query, (*self.prefix, name))

    @contextmanager
    def _using(self, *names: str) -> Iterator[tuple[Any, str]]:
        """The file system, and in it the path of this folder or of a file."""
        try:
            system, root = _file_system(self.root, self.query)
            yield system, "/".join([root.rstrip("/"), *self.prefix, *names])
        except FileNotFoundError:
            raise
        except OSError as error:
            raise BucketError(
                f"Cannot use {self}: {str(error).rstrip('.')}. Check that the bucket exists, and the credentials."
            ) from None

    def exists(self) -> bool:
        return bool(self._entries())

    def has(self, name: str) -> bool:
        with self._using(name) as (system, path):
            return system.get_file_info(path).is_file

    def files(self) -> dict[str, float]:
        return {entry.base_name: entry.mtime.timestamp() for entry in self._entries() if entry.is_file}

    def subfolders(self) -> list[str]:
        return [entry.base_name for entry in self._entries() if not entry.is_file]

    def _entries(self) -> list[Any]:
        from pyarrow.fs import FileSelector

        with self._using() as (system, path):
            return system.get_file_info(FileSelector(path, allow_not_found=True))

    def open(self, name: str) -> BinaryIO:
        """Fetched whole, so that a failed connection is not taken for a damaged file."""
        with self._using(name) as (system, path), system.open_input_file(path) as file:
            return BytesIO(file.read())

    @contextmanager
    def writing(self, name: str, is_private: bool = True) -> Iterator[BinaryIO]:
        # Arrow cannot abort an upload: after an error it completes the object with what has been written.
        partial = _partial_name(name)
        with self.creating(partial) as file:
            yield file
        with self._using() as (system, path):
            system.copy_file(f"{path}/{partial}", f"{path}/{name}")
        self.remove(partial)

    @contextmanager
    def creating(self, name: str) -> Iterator[BinaryIO]:
        try:
            with self._using(name) as (system, path), system.open_output_stream(path, compression=None) as file:
                yield file
        except BaseException:
            with suppress(BucketError):
                self.remove(name)
            raise

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._using(name) as (system, path):
            system.delete_file(path)

    def remove_if_empty(self) -> None:
        """Arrow leaves an object that stands for a folder when it deletes a file."""
        if not self._entries():
            with suppress(FileNotFoundError), self._using() as (system, path):
                system.delete_dir(path)


@cache
def _file_system(root: str, query: str) -> tuple[Any, str]:
    from pyarrow import ArrowInvalid
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(f"{root}?{query}" if query else root)
    except ArrowInvalid as error:
        raise InputError(f"{root} is not a bucket's URL ({error}). Correct it.") from None


def _partial_name(name: str) -> str:
    """Beside the file."""
    folder, slash, _ = name.rpartition("/")
    return f"{folder}{slash}{secrets.token_hex(8)}{PARTIAL}"
