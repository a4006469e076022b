"""What a run has to tell: its progress as it goes, and its row in the record of runs.

Stages write to the journal and never read from it. What one stage needs from another, it takes as an argument.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from ...core.publishing.gate.verdict import Check
from ...sql.output.records import Details

# Each record has `stage`, and `seconds`, which is None until the stage has ended.
PROGRESS = logging.getLogger("recmill.progress")


class Journal:
    def __init__(self, as_of: datetime) -> None:
        self.as_of = as_of  # later than asked for, if the run had to catch up with another
        self.details = Details()
        self.dropped: Mapping[str, int] | None = None
        self.seconds: dict[str, float] = {}
        self.stage = ""
        self.outcome = ""  # a few words on what the present stage did
        self.has_ended = False  # well, so that nothing can fail it any more

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        self.stage = stage
        self.outcome = ""
        self.progress("")
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 3)
        if self.outcome:
            PROGRESS.info("%s", self.outcome, extra={"stage": stage, "seconds": self.seconds[stage]})

    def progress(self, text: str) -> None:
        PROGRESS.info("%s", text, extra={"stage": self.stage, "seconds": None})

    def warn(self, text: str) -> None:
        """Of something that the record of runs has no place for."""
        PROGRESS.warning("%s", text, extra={"stage": self.stage, "seconds": 0.0})

    def tell_terminal(self, text: str) -> None:
        """For text that names users. It is dropped unless the command line has taken the log for itself."""
        if not PROGRESS.propagate:
            self.warn(text)

    def add_notes(self, notes: Iterable[str]) -> None:
        self.details.notes = list(dict.fromkeys([*self.details.notes, *notes]))

    def add_checks(self, checks: list[Check]) -> None:
        """A check that is made again replaces its earlier result."""
        names = {check.name for check in checks}
        self.details.gate = [check for check in self.details.gate if check.name not in names] + checks

    def columns(self) -> dict[str, Any]:
        """Those of the run's row that are known so far."""
        facts = self.details.facts.stored()
        counts = {name: facts.get(name) for name in ("events", "users", "items", "recommendations")}
        return counts | {
            "as_of": self.as_of,
            "dropped": None if self.dropped is None else dict(self.dropped),
            "stage_seconds": self.seconds,
            "details": self.details.stored(),
        }
