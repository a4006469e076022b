"""Exporting the live lists as files. `after` only puts the stage after the publication."""

from ..core.errors import RecmillError
from .runtime.context import RunContext
from .runtime.export.exporting import export_live
from .runtime.stage import failing_as_a_warning, stage
from .runtime.values import Ended
from .runtime.webhook import call_webhook


@stage("export")
def export_lists(run: RunContext, after: Ended) -> None:
    with failing_as_a_warning(run):
        try:
            manifest = export_live(run.config, run.store)
        except RecmillError as error:
            if failure := call_webhook(run.config, run.run_id, run.kind, run.as_of, "warning", str(error)):
                run.journal.warn(failure)
            raise
        rows = sum(view.rows for view in manifest.views.values())
        run.journal.outcome = f"{rows:,} rows of run {manifest.run_id} in {run.config.export_folder}"
