"""The accepted runs that a run is judged by.

Each run records its own references. The next one takes those and the run itself, and thins them. So the memory spans
months at any pace of refreshes, costs a few dozen records, and goes back with a rollback.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from .facts import Record

RECENT_DAYS = 28  # a loss is summed over this long
_LATEST_RUNS = 6
_DAILY_FOR_DAYS = 10
_WEEKLY_FOR_DAYS = 126  # the time before a peak must be remembered when the peak leaves a 90-day window


@dataclass(frozen=True)
class History:
    now: Record
    earlier: Sequence[Record]  # newest first

    def comparable(self, subject: str) -> list[Record]:
        """The runs since the config last changed what `subject` means."""
        definition = self.now.facts.definitions.get(subject)
        return list(takewhile(lambda run: run.facts.definitions.get(subject) == definition, self.earlier))

    def normal(self, check: str, subject: str) -> list[Record]:
        """The recent comparable runs, back to the last that was forced past this check. The latest always counts."""
        runs: list[Record] = []
        for run in self.comparable(subject):
            if not runs or self.now.days_from(run) <= RECENT_DAYS:
                runs.append(run)
            if check in run.forced:
                break
        return runs

    def references(self) -> list[int]:
        """The runs worth remembering: the latest, the first of each day and week, and each check's last forced one."""
        # A run by 0.1.0 says too little to be of use once a later one is there.
        runs = [run for run in self.earlier if run.facts.is_surveyed]
        kept = {run.run_id for run in runs[:_LATEST_RUNS]}
        for period_days, for_days in ((1, _DAILY_FOR_DAYS), (7, _WEEKLY_FOR_DAYS)):
            young = [run for run in runs if self.now.days_from(run) <= for_days]
            first_of_period = {run.hour // (24 * period_days): run.run_id for run in young}
            kept.update(first_of_period.values())
        last_forced = {check: run.run_id for run in reversed(runs) for check in run.forced}
        kept.update(last_forced.values())
        return [run.run_id for run in runs if run.run_id in kept]
