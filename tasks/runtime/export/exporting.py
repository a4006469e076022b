"""Bringing the export up to date with whatever is live now. Runs, rollbacks and `forget` all call this."""

import secrets
import time
from dataclasses import replace

from ....core.errors import InputError, RecmillError
from ....core.folders import Folder
from ....sql.output import exports
from ....sql.output.records import ExportRecord
from ....sql.output.runs import RunStore
from ..config import Config
from ..state_names import output_key
from . import files
from .files import FileSet, Manifest
from .views import live_views

RETRY_SECONDS = [1.0, 4.0]
_FEWEST_SETS = 2  # a consumer may still be reading the one that was replaced


def export_live(config: Config, store: RunStore) -> Manifest:
    """A failure is recorded for `status`, and raised."""
    folder = config.export_folder
    with store.lock("export"):
        pauses = iter(RETRY_SECONDS)
        while True:
            try:
                with store.translate_errors():
                    return _bring_up_to_date(config, store, folder)
            except (RecmillError, OSError) as error:
                reason = config.scrub(error.anonymous if isinstance(error, RecmillError) else str(error))
                exports.record(store, replace(_record_of(store, folder), error=reason))
                pause = next(pauses, None)
                if pause is None or isinstance(error, InputError):
                    raise RecmillError(f"The export to {folder} failed: {reason}") from None
                time.sleep(pause)


def _record_of(store: RunStore, folder: Folder, export_id: str | None = None) -> ExportRecord:
    for record in exports.recorded(store):
        if record.export_id == export_id or record.location == folder.location:
            return replace(record, location=folder.location)
    return ExportRecord(export_id or secrets.token_hex(16), folder.location, None, len(store.forgotten()))


def _bring_up_to_date(config: Config, store: RunStore, folder: Folder) -> Manifest:
    manifest = files.read_manifest(folder, config.name)
    record = _record_of(store, folder, manifest and manifest.export_id)
    exports.record(store, record)  # before any user is written there
    while manifest is None or not _is_current(config, store, folder, manifest):
        files.keep_only(folder, [manifest, *manifest.earlier] if manifest else [])
        manifest = _write_set(config, store, folder, record.export_id, manifest)
    files.keep_only(folder, [manifest, *manifest.earlier])
    exports.record(store, ExportRecord(manifest.export_id, folder.location, manifest.run_id, manifest.forgotten))
    return manifest


def _is_current(config: Config, store: RunStore, folder: Folder, manifest: Manifest) -> bool:
    assert config.export is not None
    wanted = output_key(store), store.state().live_run, len(store.forgotten()), config.export.format
    found = manifest.output, manifest.run_id, manifest.forgotten, manifest.format
    return found == wanted and files.is_whole(folder, manifest)


def _write_set(config: Config, store: RunStore, folder: Folder, export_id: str, last: Manifest | None) -> Manifest:
    assert config.export is not None
    token = files.new_token()
    written = {}
    with live_views(store) as views:
        for name, schema in views.schemas().items():
            file = f"run={views.run_id}/{name}-{token}.{config.export.format}"
            written[name] = files.write_view(folder, file, schema, views.batches(name, schema))
    (run,) = store.runs(run_id=views.run_id)
    manifest = Manifest(
        run_id=run.run_id,
        token=token,
        name=config.name,
        as_of=run.as_of,
        format=config.export.format,
        views=written,
        export_id=export_id,
        output=output_key(store),
        forgotten=views.forgotten,
        earlier=_sets_to_keep(config, store, last, views.forgotten),
    )
    if not files.is_whole(folder, manifest):
        raise RecmillError("another process removed its files while they were being written.")
    files.write_manifest(folder, manifest)
    return manifest


def _sets_to_keep(config: Config, store: RunStore, last: Manifest | None, forgotten: int) -> list[FileSet]:
    """Beside a new one. None stays if it may hold a user who has been forgotten since."""
    if last is None or (forgotten and (last.output, last.forgotten) != (output_key(store), forgotten)):
        return []
    kept_runs = {run.run_id for run in store.stored()}
    sets = [FileSet(run_id=last.run_id, token=last.token), *(each for each in last.earlier if each.run_id in kept_runs)]
    return sets[: max(config.output.keep, _FEWEST_SETS) - 1]
