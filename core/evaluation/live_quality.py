"""Whether live lists have become clearly worse than they were. Importing this loads no numerical library."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

_FEWEST_EARLIER = 3
_MOST_EARLIER = 12
_FALL = 0.8  # the whole interval must lie below this share of the usual


def quality_warning(lifts: Sequence[Mapping[str, Any]]) -> str | None:
    """`lifts` are rows of the metrics view, the latest first. Seasons move a lift less than a plain figure."""
    if len(lifts) <= _FEWEST_EARLIER or lifts[0]["ci_high"] is None:
        return None
    latest = lifts[0]
    usual = median(row["value"] for row in lifts[1 : 1 + _MOST_EARLIER])
    if latest["ci_high"] >= _FALL * usual:
        return None
    return (
        f"Live quality has fallen: the lists of run {latest['run_id']} did {latest['value']:.2f} times as well as best "
        f"sellers (at most {latest['ci_high']:.2f}), where earlier ones did {usual:.2f} times."
    )
