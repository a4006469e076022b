"""The checks before a publication. Each compares with what the live run recorded, never with a rescoring of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field, SecretStr

from .settings import Settings

_FEWEST_EVENTS, _FEWEST_USERS = 200, 50  # below these, ordinary days differ too much for a ratio to mean anything


class Gate(Settings):
    min_volume: float = Field(default=0.5, ge=0)
    """The fewest events, as a share of the live run's."""
    max_event_age_hours: float | None = Field(default=None, gt=0)
    """The longest that the newest event may lie before the as-of time. Unset: any."""
    min_completeness: float = Field(default=0.5, ge=0)
    """The lowest share of list places filled, as a share of the live run's."""
    min_coverage: float = Field(default=0.2, ge=0)
    """The fewest distinct items recommended, as a share of the live run's."""
    min_lift: float = Field(default=0.6, ge=0)
    """The lowest lift over popularity, as a share of the live run's. It fails only if the two intervals say so."""
    webhook: SecretStr | None = None
    """A URL that gets a JSON POST when a run is refused or fails."""


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    finding: str
    forcible: bool = True


def _against(name: str, what: str, now: float, before: float, least: float, spelling: str) -> Check:
    finding = (
        f"{what}: {now:{spelling}} now, {before:{spelling}} in the live run; at least {least:.0%} of that is needed"
    )
    return Check(name, now >= least * before, finding)


def input_checks(gate: Gate, facts: Mapping[str, Any], live: Mapping[str, Any]) -> list[Check]:
    checks = []
    if live.get("events", 0) >= _FEWEST_EVENTS:
        checks.append(_against("volume", "events", facts["events"], live["events"], gate.min_volume, ",.0f"))
    if limit := gate.max_event_age_hours:
        age = facts.get("event_age_hours")
        finding = (
            "no event has a time"
            if age is None
            else f"the newest event is {age:,.1f} hours old; the limit is {limit:g}"
        )
        checks.append(Check("freshness", age is not None and age <= limit, finding))
    return checks


def output_checks(gate: Gate, facts: Mapping[str, Any], live: Mapping[str, Any]) -> list[Check]:
    # Users who have had every item get no rows, and that is right; the popular list then shows that there is stock.
    has_rows = bool(facts["users"] and facts["popular"] + facts["recommendations"])
    stock = f"{facts['recommendations']:,} rows for {facts['users']:,} users from {facts['items']:,} available items"
    checks = [
        Check("output", has_rows, stock, forcible=False),
        Check(
            "finite",
            facts["finite"],
            "all scores are finite" if facts["finite"] else "some scores are not finite",
            forcible=False,
        ),
    ]
    if live.get("users", 0) >= _FEWEST_USERS and live["top_n"] == facts["top_n"]:
        filled, before = (run["recommendations"] / max(run["users"] * run["top_n"], 1) for run in (facts, live))
        checks.append(_against("completeness", "list places filled", filled, before, gate.min_completeness, ".0%"))
        checks.append(
            _against("coverage", "distinct items", facts["distinct"], live["distinct"], gate.min_coverage, ",.0f")
        )
    if facts.get("lift") and live.get("lift"):
        what = "lift over popularity, at best now and at worst then"
        checks.append(_against("lift", what, facts["lift"]["high"], live["lift"]["low"], gate.min_lift, ".2f"))
    return checks
