"""The names of a pipeline's state folder, and of the files in it. This imports no numerical library."""

import hashlib

from ...core.folders import Folder
from ...sql.output.records import Run
from ...sql.output.runs import RunStore


def edition_key(run: Run) -> str:
    return f"{run.run_id}-{run.started_at:%Y%m%d%H%M%S%f}"  # run ids alone repeat in a restored database


def output_key(store: RunStore) -> str:
    return hashlib.sha256(f"output {store.state().salt}".encode()).hexdigest()[:8]


def possible_folders(root: Folder, store: RunStore) -> tuple[Folder, Folder]:
    """The usual one, and the one beside it for when another output has that."""
    name = store.schema.name
    return root / name, root / f"{name}-{output_key(store)}"
