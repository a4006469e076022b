"""The failures that callers tell apart."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Self

_MOST_CHOICES = 40  # that an error lists


class RecmillError(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1

    def __init__(self, message: str, user_ids: Iterable[str] = ()) -> None:
        """`user_ids` are the pieces of the message that name users. Only a terminal may show them."""
        super().__init__(message)
        self.user_ids = tuple(user_ids)
        self.for_terminal = message

    @property
    def anonymous(self) -> str:
        """The message as it may be stored, since any of its users may later ask to be forgotten."""
        message = str(self)
        for piece in self.user_ids:
            message = message.replace(piece, "<user ids: `recmill check` shows them>")
        return message

    def redacted(self, scrub: Callable[[str], str]) -> Self:
        """A copy that is safe to log. Only its `for_terminal` still names users."""
        copy = type(self)(scrub(self.anonymous))
        copy.for_terminal = scrub(self.for_terminal)
        return copy


class InputError(RecmillError, ValueError):
    """The configuration or the data is at fault. The message names the cause and the remedy."""

    exit_code = 2


class RefusedError(RecmillError):
    """The lists were not fit to publish."""

    exit_code = 3


class DivergedError(RefusedError):
    """A fit or its scores stopped being finite numbers."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that points to the nearest known name, or lists them all."""
    by_folded = {word.casefold(): word for word in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    choices = ", ".join(sorted(by_folded.values())[:_MOST_CHOICES])
    return f"Choose from: {choices or '(there are none)'}."
