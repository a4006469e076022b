"""Starting a run: its lock, its row in the record of runs, and its context."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime

import attrs

from ..sql.output.records import Kind
from .runtime.config import Config
from .runtime.context import Request, RunContext
from .runtime.failures import record_failure
from .runtime.intake import Intake
from .runtime.journal import Journal
from .runtime.stage import stage
from .runtime.state_folder import StateFolder


@contextmanager
def start_run(
    config: Config, kind: Kind, as_of: datetime, force: bool = False, share: slice | None = None
) -> Iterator[RunContext]:
    """Whatever ends the run early goes into its record, and to the webhook.

    One run of a kind is under way at a time, except those given a `share` of the cluster's workers: they run side by
    side, under a lock that their caller holds.
    """
    store = config.run_store()
    intake = Intake(config, share or slice(None))
    request = Request(config, config.grids(), kind, as_of, force, store, intake, Journal(as_of))
    run_id = 0
    with closing(store.database), intake, ExitStack() as lock:
        try:
            run_id, folder = begin(request, None if share else lock)
            yield RunContext(**attrs.asdict(request, recurse=False), run_id=run_id, folder=folder)
        except BaseException as error:
            if not request.journal.has_ended:
                record_failure(request, run_id, error)
            raise


@stage("begin")
def begin(request: Request, lock: ExitStack | None) -> tuple[int, StateFolder]:
    store, config = request.store, request.config
    store.open(create=True)
    folder = StateFolder.open(config.state_root, store)
    if lock:
        lock.close()  # a retry starts over
        request.journal.progress(f"waiting for any other {request.kind} to end")
        lock.enter_context(store.run_lock(request.kind))
    return store.begin(request.kind, request.as_of, config.key("rules", "lists")), folder
