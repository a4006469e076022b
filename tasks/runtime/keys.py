"""Names for results in the state folder, by which a restarted run finds what it had finished."""

import hashlib
from importlib.metadata import version

from ...core.data.dataset import Dataset
from ...core.models.workspace import Workspace
from ...core.selection import training


def result_key(data: Dataset, workspace: Workspace, *settings: str) -> str:
    """Changes with all that a result depends on."""
    data_key = workspace.once(data, "key", lambda: training.data_key(data))
    return hashlib.sha256(" ".join([version("recmill"), data_key, *settings]).encode()).hexdigest()[:32]
