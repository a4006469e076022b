"""What stays the same throughout a run."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from ...core.evaluation.candidates import Candidate
from ...sql.output.records import Kind
from ...sql.output.runs import RunStore
from .config import Config
from .intake import Intake
from .journal import Journal
from .state_folder import StateFolder


@attrs.frozen(eq=False, repr=False)
class Request:
    """A run that is not yet on record. Like all that stages pass along, it is opaque to Prefect; see `values`."""

    config: Config
    grids: Mapping[str, Sequence[Candidate]]  # for each key of [models]
    kind: Kind
    as_of: datetime
    force: bool
    store: RunStore
    intake: Intake
    journal: Journal


@attrs.frozen(eq=False, repr=False)
class RunContext(Request):
    run_id: int
    folder: StateFolder
