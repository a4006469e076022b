"""The users to leave out, held as salted hashes so that the list does not itself name them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Forgotten:
    salt: str = ""
    digests: frozenset[str] = frozenset()

    def digest(self, user: object) -> str:
        spelling = user.hex() if isinstance(user, bytes) else user
        return hashlib.sha256(f"{self.salt}{spelling}".encode()).hexdigest()

    def including(self, spellings: Iterable[str]) -> Forgotten:
        return Forgotten(self.salt, self.digests | set(map(self.digest, spellings)))

    def __len__(self) -> int:
        return len(self.digests)

    def __contains__(self, user: object) -> bool:
        return self.digest(user) in self.digests

    def __call__(self, ids: Any) -> list[int]:
        """The positions of forgotten users in an Arrow array of ids."""
        if not self.digests:
            return []
        return [position for position, user in enumerate(ids.to_pylist()) if user in self]

    @property
    def fingerprint(self) -> str:
        """Changes whenever the set does."""
        return hashlib.sha256("".join(sorted(self.digests)).encode()).hexdigest()[:32]
