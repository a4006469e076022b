"""Running the config's schedules."""

from typing import Any

from prefect import serve
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ..core.errors import InputError
from ..tasks.runtime.config import Config
from . import pipelines
from .calling import server_error
from .flushing import flush


def deployments(config: Config) -> list[Any]:
    """One for each flow, so that those with no schedule can be started from Prefect's UI."""
    schedule, made = config.schedule, []
    if not (schedule.run or schedule.refresh or schedule.evaluate):
        raise InputError('There is nothing to serve. Add a [schedule] section with, say, run = "0 2 * * *".')
    for kind, flow in pipelines.FLOWS.items():
        cron = getattr(schedule, kind, None)
        try:
            deployment = flow.to_deployment(
                config.name,
                schedules=[Cron(cron, timezone=config.schedule_zone)] if cron else [],
                parameters={"config": str(config.path)},
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
        except ValueError:
            raise InputError(
                f"schedule.{kind} = '{cron}' is not a cron expression, or the time zone is unknown. "
                "Write, say, '0 2 * * *'."
            ) from None
        made.append(deployment)
    return made


def serve_forever(served: list[Any]) -> None:
    try:
        serve(*served, print_starting_message=False, limit=3)
    except Exception as error:  # flows run in processes of their own, so only Prefect can fail here
        flush(0)
        raise server_error(error) from None
    flush()
