"""`recmill experiment`. It needs only the output database."""

from typing import Any, TypedDict

from ...sql.output import experiments
from ...sql.output.runs import RunStore


class Standing(TypedDict):
    name: str
    run_id: int  # that last measured it
    verdict: str
    results: list[dict[str, Any]]  # its rows of the experiments view


def standings(store: RunStore) -> list[Standing]:
    """The latest first."""
    by_name: dict[str, list[dict[str, Any]]] = {}
    for row in experiments.results(store.schema):
        by_name.setdefault(row["experiment"], []).append(row)
    found = []
    for name, rows in by_name.items():
        (run,) = store.runs(run_id=rows[0]["run_id"])
        found.append(Standing(name=name, run_id=run.run_id, verdict=run.details.experiment or "", results=rows))
    return found
