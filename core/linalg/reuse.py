"""Reusing what depends only on a model and its catalogue, from one short call to the next.

A batch lays the catalogue's arrays out once for thousands of rows, and then frees them. For one row that work would be
nearly all of the time. So a caller that will come again keeps a `Memo`, and the functions marked `reused` look there.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

_BY_VALUE = frozenset({int, float, str, type(None)})


class Memo:
    """Results by the identity of their arguments. Each lasts until one of those is freed. Threads may share one."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Any, list[weakref.ref[Any]]]] = {}

    def __len__(self) -> int:
        return len(self._results)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """In this thread."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def result[T](self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        key = (function, *[(value,) if type(value) in _BY_VALUE else id(value) for value in arguments])
        if known := self._results.get(key):
            return known[0]
        owner = weakref.ref(self)  # so that a memo, and all that it holds, is freed as soon as it is dropped

        def forget(_: object) -> None:
            if (memo := owner()) is not None:
                memo._results.pop(key, None)

        watchers = [weakref.ref(value, forget) for value in arguments if type(value) not in _BY_VALUE]
        # Of two threads that race here, both get the first one's result, so that what follows from it is shared too.
        return self._results.setdefault(key, (function(*arguments), watchers))[0]


_current: ContextVar[Memo | None] = ContextVar("memo", default=None)


def is_reusing() -> bool:
    """Whether a layout made now will serve later calls too."""
    return _current.get() is not None


def reused[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For a pure function of arrays that no one changes, and whose result no one changes.

    A result that refers to an argument keeps it alive, so such a function must be given only what lasts anyway.
    """

    @wraps(function)
    def reusing(*arguments: P.args, **named: P.kwargs) -> T:
        memo = _current.get()
        return function(*arguments, **named) if memo is None or named else memo.result(function, arguments)

    return reusing
