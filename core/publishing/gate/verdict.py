"""The gate's settings, and the verdict on its checks. Loading it imports no numerical library."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field, SecretStr

from ...errors import RefusedError
from ...settings import Settings


class Gate(Settings):
    min_volume: float = Field(default=0.8, ge=0)
    """The lowest share of a recent run's events that must still be there, not counting those that have aged out."""
    max_duplication: float = Field(default=1.3, ge=0)
    """The most that the rows for each distinct event may rise, as a multiple of the last run's."""
    min_rows: float = Field(default=0.75, ge=0)
    """The fewest rows in any other source, available items, and lists in a view, as a share of recent runs'."""
    min_overlap: float = Field(default=0.6, ge=0)
    """The lowest overlap of user ids, item ids and users' histories with the last run's, as a share of the expected."""
    max_event_age_hours: float | None = Field(default=None, gt=0)
    """The longest that the newest event may lie before the as-of time. Unset: any."""
    min_completeness: float = Field(default=0.5, ge=0)
    """The lowest share of a view's list places filled, as a share of recent runs'."""
    min_coverage: float = Field(default=0.2, ge=0)
    """The fewest distinct items recommended, as a share of the last run's."""
    min_lift: float = Field(default=0.6, ge=0)
    """The lowest lift over popularity, as a share of the live training's. It fails only if the two intervals say so."""
    webhook: SecretStr | None = None
    """A URL that gets a JSON POST when a run is refused or fails, or live quality falls."""
    webhook_on_success: bool = False
    """Whether it also gets one when a run ends well."""


@dataclass(frozen=True)
class Check:
    name: str  # stored with the run, and matched by later runs to learn what was forced
    passed: bool
    finding: str
    forcible: bool = True


def verdict(checks: Sequence[Check], force: bool) -> list[str]:
    """Raises if the checks refuse the run. Returns a note for each that was forced."""
    failed = [check for check in checks if not check.passed]
    refusing = [check for check in failed if not (force and check.forcible)]
    if not refusing:
        return [f"Forced past the gate: {check.finding}." for check in failed]
    reasons = "".join(f"\n  {check.name}: {check.finding}" for check in refusing)
    if all(check.forcible for check in refusing):
        remedy = "If this is expected, run once with --force; later runs then take it as normal."
    else:
        remedy = "--force cannot override this."
    raise RefusedError(f"The gate refused to publish, and the live lists are unchanged.{reasons}\n{remedy}")
