"""What a flow's run is as of, and what Prefect's UI calls it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from prefect.runtime import deployment, flow_run

from ..core.errors import InputError
from ..tasks.runtime import dates
from ..tasks.runtime.config import Config


def requested_as_of(given: str | datetime | None, config: Config) -> datetime:
    """A scheduled run's is its slot."""
    if given is None and deployment.id:
        return dates.await_slot(_scheduled_time())
    return dates.as_of(given and str(given), config)


def _scheduled_time() -> datetime:
    return datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC)


def flow_run_name(what: str) -> Callable[[], str]:
    """Such as `shop training as of 2024-03-31 02:00 UTC`."""

    def name() -> str:
        parameters = flow_run.parameters
        with suppress(InputError):  # the flow itself will say what is wrong
            config = Config.load(parameters.get("config", "recmill.toml"))
            if "start" in parameters:
                first, last = (dates.instant(parameters[end], config) for end in ("start", "end"))
                return f"{config.name} {what} from {first:%Y-%m-%d} to {last:%Y-%m-%d}"
            as_of = parameters.get("as_of")
            time = dates.instant(str(as_of), config) if as_of else _scheduled_time()
            return f"{config.name} {what} as of {time:%Y-%m-%d %H:%M} UTC"
        return what

    return name
