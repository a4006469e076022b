"""The commands. Each imports what it needs when it is called, so that the quick ones stay quick."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from ..core.errors import InputError, RecmillError
from . import printing
from .stopping import stoppable
from .terminal import printable, say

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
DEFAULT_CONFIG = Path("recmill.toml")


def _load(path: Path) -> Config:
    from ..tasks.runtime.config import Config

    return Config.load(path)


def _launch(kind: str, config: Config, **parameters: Any) -> Any:
    from .launching import launch

    return launch(kind, config, **parameters)


def _show(json: bool, result: Mapping[str, Any], for_people: Callable[[], None]) -> None:
    if json:
        printing.as_json(result)
    else:
        for_people()


def _report_on_incumbents(config: Config, summary: Mapping[str, Any], json: bool) -> None:
    if config.incumbents and not json:
        from ..tasks.commands.report import write_report

        say(f"Report: {write_report(config, summary['run_id'])}")


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("recmill-demo")) -> None:
    """Generate a small shop in SQLite, and run the pipeline on it."""
    from ..tasks.commands.demo import prepare_demo, samples
    from ..tasks.commands.report import write_report

    for note in prepare_demo(folder):
        say(note)
    config = _load(folder / DEFAULT_CONFIG)
    summary = _launch("run", config, as_of=None)
    printing.run(summary, config)
    printing.samples(samples(config, summary["run_id"]))
    say(f"\nTry:    sqlite3 {folder / 'shop.db'} 'SELECT * FROM shop_recommendations WHERE user_id = 1'")
    say(f"Report: {write_report(config)}")


@app.command()
def init(
    url: Annotated[str, typer.Argument(help="A SQLAlchemy URL, such as sqlite:///shop.db.")],
    path: ConfigPath = DEFAULT_CONFIG,
    name: Annotated[str | None, typer.Option(help="The prefix of the tables to write.")] = None,
    schema: Annotated[str | None, typer.Option(help="The schema to look in.")] = None,
) -> None:
    """Inspect a database and write a commented config."""
    from ..tasks.commands.init import write_config

    for line in write_config(url, path, name, schema):
        say(line)


@app.command()
def check(path: ConfigPath = DEFAULT_CONFIG, json: Json = False) -> None:
    """Validate the config and the data, and estimate a run. Writes nothing."""
    from ..tasks.commands.check import check as dry_run

    findings = dry_run(_load(path))
    _show(json, findings.as_json(), lambda: printing.check(findings))
    if findings.problems:
        raise InputError("\n".join(findings.problems))


@app.command()
def run(
    path: ConfigPath = DEFAULT_CONFIG,
    as_of: AsOf = None,
    force: Force = False,
    retune: Annotated[bool, typer.Option("--retune", help="Compare the models again.")] = False,
    json: Json = False,
) -> None:
    """Read, train, evaluate, score and publish."""
    config = _load(path)
    summary = _launch("run", config, as_of=as_of, force=force, retune=retune)
    _show(json, summary, lambda: printing.run(summary, config))
    _report_on_incumbents(config, summary, json)


@app.command()
def refresh(
    path: ConfigPath = DEFAULT_CONFIG,
    as_of: AsOf = None,
    force: Force = False,
    full: Annotated[
        bool, typer.Option("--full", help="Read every event, for edits and deletions behind a cursor.")
    ] = False,
    json: Json = False,
) -> None:
    """Fold new events, users and items into the live model, and publish."""
    config = _load(path)
    summary = _launch("refresh", config, as_of=as_of, force=force, full=full)
    _show(json, summary, lambda: printing.run(summary, config))


@app.command()
def evaluate(
    path: ConfigPath = DEFAULT_CONFIG,
    protocol: Annotated[
        str | None, typer.Option(help="temporal, next_item, holdout, cold_items, cold_users or ratings.")
    ] = None,
    as_of: AsOf = None,
    json: Json = False,
) -> None:
    """Compare the models. Publishes no lists."""
    config = _load(path)
    config.with_protocol(protocol)  # refuses a wrong one before Prefect is started
    summary = _launch("evaluate", config, as_of=as_of, protocol=protocol)
    _show(json, summary, lambda: printing.evaluation(summary, config))
    _report_on_incumbents(config, summary, json)


@app.command()
def backfill(
    start: Annotated[str, typer.Option("--from", help="The first date.")],
    end: Annotated[str, typer.Option("--to", help="The last date.")],
    every: Annotated[str, typer.Option(help="The step: a number with h, d or w.")] = "7d",
    redo: Annotated[bool, typer.Option("--redo", help="Recompute finished dates too.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Remove the backfills between the dates instead.")] = False,
    path: ConfigPath = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Make the lists of past dates, each from its own past. Never changes what is live."""
    from ..tasks.commands import backfills
    from ..tasks.runtime import dates

    config = _load(path)
    wanted = dates.backfill_dates(start, end, every, config)
    if drop:
        removed = backfills.drop_backfills(config, wanted[0], wanted[-1])
        _show(json, {"removed": removed}, lambda: say(f"{removed} backfills removed."))
        return
    pending = backfills.pending_dates(config, wanted, redo)
    runs = _launch("backfill", config, start=start, end=end, every=every, redo=redo) if pending else []
    skipped = len(wanted) - len(runs)
    notes = [backfills.BACKFILL_NOTE]
    _show(json, {"runs": runs, "skipped": skipped, "notes": notes}, lambda: printing.backfill(runs, skipped, notes))


@app.command()
def status(path: ConfigPath = DEFAULT_CONFIG, json: Json = False) -> None:
    """Show the live run and the latest ones. Exits 1 if anything is stale, failed or hanging."""
    from ..tasks.commands.status import status as read_status

    health = read_status(_load(path))
    _show(json, health, lambda: printing.status(health))
    raise typer.Exit(1 if health["problems"] else 0)


@app.command()
def experiment(path: ConfigPath = DEFAULT_CONFIG, json: Json = False) -> None:
    """Show what each experiment has found."""
    from ..tasks.commands.experiment import standings

    config = _load(path)
    store = config.run_store()
    with store.translate_errors():
        store.require_live()
        found = standings(store)
    if not found:
        raise InputError("No experiment has run. Add an [experiment] section, and run `recmill run`.")
    _show(json, {"experiments": found}, lambda: printing.experiments(found))


@app.command()
def rollback(
    run: RunId = None,
    exact: Annotated[bool, typer.Option("--exact", help="Also bring back what has been withdrawn since.")] = False,
    release: Annotated[bool, typer.Option("--release", help="Unpin, so that the next run goes live.")] = False,
    path: ConfigPath = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Return to the previous training, or to RUN, and pin it."""
    from ..tasks.commands.rollback import roll_back

    config = _load(path)
    if not release:
        result = roll_back(config, run, exact)
        _show(json, asdict(result), lambda: printing.rollback(result))
        if result.export_error:
            raise RecmillError(f"{result.export_error} It holds the old lists until `recmill export` succeeds.")
        return
    if run or exact:
        raise InputError("--release unpins whatever is live. Give it alone.")
    store = config.run_store()
    with store.translate_errors():
        live = store.release()
    message = f"Unpinned. Run {live.run_id} stays live until the next run."
    _show(json, {"live_run": live.run_id, "pinned": False}, lambda: say(message))


@app.command()
def export(path: ConfigPath = DEFAULT_CONFIG, json: Json = False) -> None:
    """Bring [export] up to date with the live run, as each run and refresh does."""
    from ..tasks.runtime.export.exporting import export_live

    config = _load(path)
    folder = config.export_folder
    store = config.run_store()
    with store.translate_errors():
        store.require_live()
        manifest = export_live(config, store)
    _show(json, manifest.model_dump(mode="json"), lambda: say(f"{folder} holds run {manifest.run_id}."))


@app.command()
def report(
    run: RunId = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write. Unset: the state folder.")
    ] = None,
    path: ConfigPath = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Write one HTML page about the live run, or about RUN."""
    from ..tasks.commands.report import write_report

    page = write_report(_load(path), run, output)
    _show(json, {"path": page}, lambda: say(page))


@app.command()
def explain(
    user: Annotated[str, typer.Argument(help="With --list, its owner: a user, an item, a group, or nothing.")] = "",
    item: Annotated[str | None, typer.Option(help="Say why this item is, or is not, in the list.")] = None,
    list_name: Annotated[
        str | None, typer.Option("--list", help="One of [lists], in place of the recommendations.")
    ] = None,
    path: ConfigPath = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Show what lies behind a user's list, or any other."""
    from ..tasks.commands.explain import explain as explain_list

    explanation = explain_list(_load(path), user, item, list_name)
    show = printing.list_explanation if "list" in explanation else printing.explanation
    _show(json, explanation, lambda: show(explanation))


@app.command()
def forget(
    user: str,
    lost_folders: Annotated[
        bool, typer.Option("--lost-folders", help="The other state folders and exports on record no longer exist.")
    ] = False,
    path: ConfigPath = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Remove a user from all that recmill stores, and leave them out from now on. Exits 1 if anything is left."""
    from ..tasks.commands.forget import forget as forget_user

    erasure = forget_user(_load(path), user, lost_folders)
    _show(json, asdict(erasure), lambda: printing.forgetting(erasure))
    raise typer.Exit(1 if erasure.left else 0)


@app.command()
def serve(
    path: ConfigPath = DEFAULT_CONFIG,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For Prefect's UI, on loopback.")] = 4200,
) -> None:
    """Run the config's schedules until stopped."""
    from .launching import serve as serve_schedules

    serve_schedules(_load(path), port)


def main() -> None:
    try:
        with stoppable():
            app()
    except RecmillError as error:
        _fail(error.for_terminal, error.exit_code)
    except OSError as error:
        _fail(str(error), 1)


def _fail(message: str, exit_code: int) -> NoReturn:
    print(f"recmill: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)
