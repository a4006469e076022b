"""The commands. Each imports what it needs when it is called, so that the quick ones stay quick."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import InputError, RecmillError
from . import printing
from .stopping import stoppable

if TYPE_CHECKING:
    from ..tasks.runtime.config import Config

app = typer.Typer(
    help="Recommendation tables from a SQL database.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
ConfigPath = Annotated[Path, typer.Option("--config", "-c", help="The config file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
AsOf = Annotated[str | None, typer.Option(help="See only rows from before this time, such as 2024-03-31T02:00.")]
Force = Annotated[bool, typer.Option("--force", help="Publish even if the gate objects.")]
RunId = Annotated[
    int | None, typer.Argument(metavar="[RUN]", min=1, max=2**31 - 1, help="A run id from `recmill status`.")
]
DEFAULT = Path("recmill.toml")


def _load(path: Path) -> "Config":
    from ..tasks.runtime.config import Config

    return Config.load(path)


def _launch(kind: str, config: "Config", **parameters: Any) -> Any:
    from .launching import launch

    return launch(kind, config, **parameters)


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("recmill-demo")) -> None:
    """Generate a small shop in SQLite, and run the pipeline on it."""
    from ..tasks.commands.demo import prepare_demo, samples
    from ..tasks.commands.report import write_report

    for note in prepare_demo(folder):
        printing.say(note)
    config = _load(folder / DEFAULT)
    summary = _launch("run", config, as_of=None)
    printing.run(summary, config)
    printing.samples(samples(config, summary["run_id"]))
    printing.say(f"\nTry:    sqlite3 {folder / 'shop.db'} 'SELECT * FROM shop_recommendations WHERE user_id = 1'")
    printing.say(f"Report: {write_report(config)}")


@app.command()
def init(
    url: Annotated[str, typer.Argument(help="A SQLAlchemy URL, such as sqlite:///shop.db.")],
    config: ConfigPath = DEFAULT,
    name: Annotated[str | None, typer.Option(help="The prefix of the tables to write.")] = None,
    schema: Annotated[str | None, typer.Option(help="The schema to look in.")] = None,
) -> None:
    """Inspect a database and write a commented config."""
    from ..tasks.commands.init import write_config

    for line in write_config(url, config, name, schema):
        printing.say(line)


@app.command()
def check(config: ConfigPath = DEFAULT, json: Json = False) -> None:
    """Validate the config and the data, and estimate a run. Writes nothing."""
    from ..tasks.commands.check import check as dry_run

    found = dry_run(_load(config))
    printing.either(json, found, printing.check)
    if found["problems"]:
        raise InputError("\n".join(found["problems"]))


@app.command()
def run(
    config: ConfigPath = DEFAULT,
    as_of: AsOf = None,
    force: Force = False,
    retune: Annotated[bool, typer.Option("--retune", help="Compare the models again.")] = False,
    json: Json = False,
) -> None:
    """Read, train, evaluate, score and publish."""
    settings = _load(config)
    printing.either(json, _launch("run", settings, as_of=as_of, force=force, retune=retune), printing.run, settings)


@app.command()
def refresh(config: ConfigPath = DEFAULT, as_of: AsOf = None, force: Force = False, json: Json = False) -> None:
    """Fold new events, users and items into the live model, and publish."""
    settings = _load(config)
    printing.either(json, _launch("refresh", settings, as_of=as_of, force=force), printing.run, settings)


@app.command()
def evaluate(
    config: ConfigPath = DEFAULT,
    protocol: Annotated[str | None, typer.Option(help="temporal, holdout, cold_items, cold_users or ratings.")] = None,
    as_of: AsOf = None,
    json: Json = False,
) -> None:
    """Compare the models. Publishes no lists."""
    settings = _load(config)
    settings.with_protocol(protocol)
    printing.either(json, _launch("evaluate", settings, as_of=as_of, protocol=protocol), printing.evaluation, settings)


@app.command()
def backfill(
    start: Annotated[str, typer.Option("--from", help="The first date.")],
    end: Annotated[str, typer.Option("--to", help="The last date.")],
    every: Annotated[str, typer.Option(help="The step: a number with h, d or w.")] = "7d",
    redo: Annotated[bool, typer.Option("--redo", help="Recompute finished dates too.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Remove the backfills between the dates instead.")] = False,
    config: ConfigPath = DEFAULT,
    json: Json = False,
) -> None:
    """Make the lists of past dates, each from its own past. Never changes what is live."""
    from ..tasks.commands import backfills
    from ..tasks.runtime import dates

    settings = _load(config)
    wanted = dates.backfill_dates(start, end, every, settings)
    if drop:
        printing.either(json, {"removed": backfills.drop_backfills(settings, wanted[0], wanted[-1])}, printing.removal)
        return
    pending = backfills.pending_dates(settings, wanted, redo)
    runs = _launch("backfill", settings, start=start, end=end, every=every, redo=redo) if pending else []
    printing.either(
        json, {"runs": runs, "skipped": len(wanted) - len(runs), "notes": [backfills.BACKFILL_NOTE]}, printing.backfill
    )


@app.command()
def status(config: ConfigPath = DEFAULT, json: Json = False) -> None:
    """Show the live run and the latest ones. Exits 1 if anything is stale, failed or hanging."""
    from ..tasks.commands.status import status as read_status

    found = read_status(_load(config))
    printing.either(json, found, printing.status)
    raise typer.Exit(1 if found["problems"] else 0)


@app.command()
def rollback(
    run: RunId = None,
    exact: Annotated[bool, typer.Option("--exact", help="Also bring back what has been withdrawn since.")] = False,
    release: Annotated[bool, typer.Option("--release", help="Unpin, so that the next run goes live.")] = False,
    config: ConfigPath = DEFAULT,
    json: Json = False,
) -> None:
    """Return to the previous training, or to RUN, and pin it."""
    from ..tasks.commands.rollback import roll_back

    settings = _load(config)
    if not release:
        printing.either(json, asdict(roll_back(settings, run, exact)), printing.rollback)
        return
    if run or exact:
        raise InputError("--release unpins whatever is live. Give it alone.")
    store = settings.run_store()
    with store.translate_errors():
        live = store.release()
    printing.either(json, {"live_run": live.run_id, "pinned": False}, printing.rollback)


@app.command()
def report(
    run: RunId = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write. Unset: the state folder.")
    ] = None,
    config: ConfigPath = DEFAULT,
    json: Json = False,
) -> None:
    """Write one HTML page about the live run, or about RUN."""
    from ..tasks.commands.report import write_report

    path = write_report(_load(config), run, output)
    printing.either(json, {"path": str(path)}, lambda found: printing.say(found["path"]))


@app.command()
def explain(
    user: str,
    item: Annotated[str | None, typer.Option(help="Say why this item is, or is not, in the list.")] = None,
    config: ConfigPath = DEFAULT,
    json: Json = False,
) -> None:
    """Show what lies behind a user's list."""
    from ..tasks.commands.explain import explain as explain_user

    printing.either(json, explain_user(_load(config), user, item), printing.explanation)


@app.command()
def forget(
    user: str,
    lost_folders: Annotated[
        bool, typer.Option("--lost-folders", help="The other state folders on record no longer exist.")
    ] = False,
    config: ConfigPath = DEFAULT,
    json: Json = False,
) -> None:
    """Remove a user from all that recmill stores, and leave them out from now on. Exits 1 if anything is left."""
    from ..tasks.commands.forget import forget as forget_user

    erasure = forget_user(_load(config), user, lost_folders)
    printing.either(json, asdict(erasure), printing.forgetting)
    raise typer.Exit(1 if erasure.left else 0)


@app.command()
def serve(
    config: ConfigPath = DEFAULT,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For Prefect's UI, on loopback.")] = 4200,
) -> None:
    """Run the config's schedules until stopped."""
    from .launching import serve as serve_schedules

    serve_schedules(_load(config), port)


def main() -> None:
    try:
        with stoppable():
            app()
    except (RecmillError, OSError) as error:
        message = error.for_terminal if isinstance(error, RecmillError) else str(error)
        print(f"recmill: {printing.printable(message)}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, RecmillError) else 1)
