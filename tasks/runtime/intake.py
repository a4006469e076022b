"""Reading a config's sources: into this process, or onto its cluster."""

from contextlib import ExitStack, closing
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import gettempdir

from ...core.data.dataset import Dataset
from ...core.data.event_log import Horizon
from ...core.data.spill import SpilledStore
from ...core.distributed.executor import LOCAL, Executor
from ...core.errors import InputError
from ...core.folders import Disk
from ...sql.dialects.database import Database
from ...sql.source.reading import Ingested, ingest
from .config import Config


class Intake(ExitStack):
    """What it has read can be used until it is closed."""

    def __init__(self, config: Config, share: slice = slice(None)) -> None:
        """`share` picks among the cluster's workers."""
        super().__init__()
        self._config = config
        self._share = share

    @cached_property
    def executor(self) -> Executor:
        if not self._config.cluster:
            return LOCAL
        if not find_spec("prefect_dask"):
            raise InputError("`cluster` needs Dask. Install recmill with the `dask` extra, or remove the key.")
        from .dask_executor import connected  # Dask is optional, and slow to import

        return self.enter_context(connected(self._config.cluster, self._share))

    def read(self, output: Database, horizon: Horizon, like: Dataset | None = None) -> Ingested:
        config = self._config
        store = None
        if self.executor is not LOCAL:
            state = config.state_root / config.name
            disk = state.path if isinstance(state, Disk) else Path(gettempdir())
            store = self.enter_context(closing(SpilledStore(self.executor, disk)))
        return ingest(config.source(), output, config.sources, horizon, like, store)
