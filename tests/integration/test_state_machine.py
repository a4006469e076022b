"""Any interleaving of runs, refreshes, backfills, rollbacks, forgetting, changes and crashes leaves right lists.

Each command is the product's own code in a thread, and only one thread runs at a time. A command stops before each
stage and each transaction on the lists, where another may go on in its place or it may die. No lock is ever held,
as if each had been lost with its connection. The views and the record of runs are checked at every such stop.
"""

import os
import shutil
import tempfile
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from recmill.core.errors import RecmillError
from recmill.core.recommend.list_kinds import LISTS
from recmill.flows import pipelines
from recmill.sql.dialects.database import Database
from recmill.sql.output.claim import Claim
from recmill.tasks import ingest, publish
from recmill.tasks.commands.forget import forget
from recmill.tasks.commands.rollback import roll_back
from recmill.tasks.runtime.config import Config
from tests.support.plain_calls import plain_calls
from tests.support.project import SHOP, Project
from tests.support.rescoring import assert_views_equal, rescored_views

SEED = int(os.environ.get("RECMILL_MACHINE_SEED", 1))
EXAMPLES = int(os.environ.get("RECMILL_MACHINE_EXAMPLES", 0))  # for a longer search than CI's
USERS = st.integers(1000, 1011)
ITEMS = st.integers(0, 7).map("i{:02}".format)
# How far a command goes: a stage or two, to just before its switch, into its write, or to its end.
STEPS = st.sampled_from([1, 3, 6, 10, 13, 1000, 1000])
STAGES = st.sampled_from([3, 1, 6, 9])
KINDS = st.sampled_from(["refresh", "run"])
CHANGES = st.tuples(st.sampled_from(["join", "stock", "buy", "ban", "leave", "delete"]), USERS, ITEMS)
MODELS = [
    'kind = "hybrid_svd"\nrank = 4',
    'kind = "hybrid_svd"\nrank = 3\ntrend = 0.5\nfade_days = 20',
    'kind = "cmf"\nrank = 4\nregularization = 2',
    'kind = "ease"',
]


class Crash(BaseException):
    pass


class Command:
    current = None

    def __init__(self, work):
        self.result = self.error = None
        self.is_over = self.has_crashed = False
        self._steps_left = 0
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def _run(self, work):
        self._resumed.acquire()
        try:
            self.result = work()
        except BaseException as error:
            self.error = error
        self.is_over = True
        self._paused.release()

    def advance(self, steps):
        Command.current, self._steps_left = self, steps
        self._resumed.release()
        assert self._paused.acquire(timeout=120)
        Command.current = None
        if self.error and not isinstance(self.error, RecmillError | Crash):
            raise self.error

    def crash(self):
        self.has_crashed = True
        self.advance(1000)

    @staticmethod
    def step():
        if command := Command.current:
            if not command._steps_left:
                command._paused.release()
                command._resumed.acquire()
            command._steps_left -= 1
            Command.die_if_crashed()

    @staticmethod
    def die_if_crashed():
        if Command.current and Command.current.has_crashed:
            raise Crash


def preceded(method, before):
    @contextmanager
    def wrapped(self):
        before()
        with method(self) as connection:
            yield connection

    return wrapped


class Pipeline(RuleBasedStateMachine):
    def __init__(self, template):
        super().__init__()
        self.exits = ExitStack()
        folder = self.exits.enter_context(tempfile.TemporaryDirectory())
        shutil.copytree(template, folder, dirs_exist_ok=True)
        self.project = Project(folder)
        self.model, self.variety = MODELS[0], None
        self.commands, self.ended = [], []
        self.forgotten = set()
        self.sources = {}  # for each run, the source as it last read it
        self.barred = {}  # and what that barred
        self.expected = {}
        self.finished = set()
        self.latest_reader = self.live_run = self.in_force = None
        self.configure()
        self.store = Config.load(self.project.config).run_store()
        for patch in (
            plain_calls(before_each_task=Command.step),
            mock.patch.object(Database, "lock", lambda *_: nullcontext()),
            mock.patch.object(Database, "writing", preceded(Database.writing, Command.die_if_crashed)),
            mock.patch.object(Claim, "writing", preceded(Claim.writing, Command.step)),
            mock.patch.object(ingest, "_read", self.noting_the_source(ingest._read)),
        ):
            self.exits.enter_context(patch)
        self.start("run", 1000)

    def teardown(self):
        with self.exits:
            for command in self.commands:
                command.crash()

    def configure(self):
        rules = '[rules]\nexclude = { table = "bans" }\n'
        if self.variety:
            rules += f'variety = {{ table = "items", group = "genre", at_most = {self.variety} }}\n'
        output = '[output]\ntop_n = 4\nkeep = 2\naudiences = "all"\n'
        cursor = 'cursor = "at"\n' if self.model in MODELS[::2] else ""
        sources = SHOP.replace("[interactions]\n", f"[interactions]\n{cursor}")
        self.project.configure(f"{sources}[models.m]\n{self.model}\n{output}{rules}")

    def noting_the_source(self, read):
        def noting(run, *arguments, **options):
            source = read(run, *arguments, **options)
            sql = self.project.sql
            self.sources[run.run_id] = source
            self.barred[run.run_id] = {
                "offered": {item for (item,) in sql("SELECT item_id FROM items WHERE available")},
                "users": {user for (user,) in sql("SELECT user_id FROM users UNION SELECT user_id FROM events")},
                "banned": set(sql("SELECT user_id, item_id FROM bans")),
                "seen": set(sql("SELECT user_id, item_id FROM events")),
            }
            return source

        return noting

    def launch(self, work, steps):
        command = Command(work)
        self.commands.append(command)
        self.go_on(command, steps)
        return command

    def go_on(self, command, steps):
        command.advance(steps)
        for run in self.finished_runs() - self.finished:
            self.finished.add(run)
            self.latest_reader = run
        if command.is_over:
            self.commands.remove(command)
            self.ended.append(command)
        self.the_views_are_right()
        self.the_record_tells_the_truth()

    def finished_runs(self):
        published = "SELECT run_id FROM shop_runs WHERE status IN ('published', 'held') AND kind <> 'rollback'"
        return {run for (run,) in self.project.sql(published)}

    def live(self):
        return self.project.sql("SELECT run_id, kind FROM shop_runs WHERE is_live")

    @precondition(lambda self: len(self.commands) < 3)
    @rule(kind=KINDS, steps=STEPS)
    def start(self, kind, steps):
        self.start_run(kind, steps)

    def start_run(self, kind, steps):
        flow = pipelines.FLOWS[kind].fn
        return self.launch(lambda: flow(config=str(self.project.config), force=True), steps)

    @precondition(lambda self: len(self.commands) < 3)
    @rule(kind=st.sampled_from(["backfill", "rollback", "rollback", "release", "forget"]), user=USERS, steps=STEPS)
    def operate(self, kind, user, steps):
        config = Config.load(self.project.config)

        def forget_user():
            assert not forget(config, str(user)).left
            self.forgotten.add(user)

        work = {
            "backfill": lambda: pipelines.backfill.fn("2024-03-20", "2024-03-20", config=str(config.path), redo=True),
            "rollback": lambda: roll_back(config, None, exact=False),
            "release": config.run_store().release,
            "forget": forget_user,
        }
        self.launch(work[kind], steps)

    @precondition(lambda self: self.commands)
    @rule(which=st.integers(0, 2), steps=STEPS)
    def resume(self, which, steps):
        self.go_on(self.commands[which % len(self.commands)], steps)

    @precondition(lambda self: self.commands)
    @rule(which=st.integers(0, 2), is_harmless=st.booleans())
    def crash_or_change_the_config(self, which, is_harmless):
        if is_harmless:
            self.model, self.variety = MODELS[which + 1], which or None
            self.configure()
        else:
            command = self.commands[which % len(self.commands)]
            command.has_crashed = True
            self.go_on(command, 1000)

    @rule(first=st.tuples(CHANGES, KINDS, STAGES), second=st.tuples(CHANGES, KINDS, STAGES), in_order=st.booleans())
    def race(self, first, second, in_order):
        """The other rules reach this too, but seldom: two runs are under way, each on other data."""
        runs = []
        for change, kind, stages in (first, second):
            self.change_the_data(change)
            runs.append(self.start_run(kind, stages))
        for run in runs if in_order else reversed(runs):
            if not run.is_over:
                self.go_on(run, 1000)

    @rule(first=CHANGES, second=CHANGES, stages=STAGES, in_order=st.booleans())
    def overlapping_refreshes(self, first, second, stages, in_order):
        """The commonest race in production: one refresh is still under way when the schedule starts the next."""
        self.race((first, "refresh", stages), (second, "refresh", stages), in_order)

    @rule(change=CHANGES)
    def change_the_data(self, change):
        what, user, item = change
        statements = {
            "buy": [f"INSERT INTO events VALUES ({user}, '{item}', '2024-05-01 00:00:00.000000')"],
            "join": [f"INSERT INTO events VALUES ({user + 100}, '{item}', '2024-05-01 00:00:00.000000')"],
            "stock": [f"UPDATE items SET available = 1 - available WHERE item_id = '{item}'"],
            "ban": [f"INSERT INTO bans VALUES ({user}, '{item}')"],
            "leave": [f"DELETE FROM {table} WHERE user_id = {user}" for table in ("users", "events")],
            "delete": [f"DELETE FROM items WHERE item_id = '{item}'"],
        }
        self.project.sql(*statements[what])

    def the_views_are_right(self):
        ((run, kind),) = self.live()
        views = self.project.views()
        assert views["recommendations"], "a view is empty"
        assert views["popular"], "a view is empty"
        self.project.lists()  # which checks that positions run from 1
        if run != self.live_run:  # a rollback, too, keeps to what the latest run read, even one that is held
            self.live_run, self.in_force = run, self.barred[self.latest_reader]
        self.nothing_barred_shows(views, self.in_force)
        if kind == "rollback":
            return
        assert not self.barred[run]["seen"] & {(row[0], row[2]) for row in views["recommendations"]}
        if run not in self.expected:
            self.expected[run] = rescored_views(self.project, self.sources[run])
        expected, forgotten = self.expected[run], self.store.forgotten()
        own = [row for row in expected["recommendations"] if row[0] not in forgotten]
        if any(row[2] in forgotten for row in expected["audiences"]):  # only the next refresh fills them up again
            views, expected = views | {"audiences": []}, expected | {"audiences": []}
        assert_views_equal(views, expected | {"recommendations": own})

    def nothing_barred_shows(self, views, barred):
        for name, kind in LISTS.items():
            for row in views[name]:
                entry = dict(zip(kind.columns, row, strict=True))
                items = {entry[column.name] for column in kind.id_columns if column.role == "item"}
                assert items - {None} <= barred["offered"]
                if "user_id" in entry:
                    assert entry["user_id"] in barred["users"] - self.forgotten
                    assert (entry["user_id"], entry["item_id"]) not in barred["banned"]

    def the_record_tells_the_truth(self):
        sql = self.project.sql
        statuses = dict(sql("SELECT run_id, status FROM shop_runs"))
        ((live, _),) = self.live()
        assert statuses[live] == "published"
        assert sql("SELECT DISTINCT run_id FROM shop_recommendations") == [(live,)]
        for run, rows in sql("SELECT run_id, COUNT(*) FROM shop_recommendation_history GROUP BY 1"):
            assert statuses[run] in ("published", "held", "done")
            if not sql("SELECT 1 FROM shop__forgotten"):
                assert sql(f"SELECT recommendations FROM shop_runs WHERE run_id = {run}") == [(rows,)]
        for command in self.ended:
            if isinstance(command.result, dict):
                assert statuses[command.result["run_id"]] == command.result["status"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("template")).shop(users=24, items=20)
    project.load(bans=pd.DataFrame({"user_id": [1000], "item_id": ["i10"]}))
    return project.folder


def explore(template, examples):
    plan = settings(
        max_examples=examples,
        stateful_step_count=12,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(SEED)(lambda: Pipeline(template)), settings=plan)


def test_every_interleaving_leaves_right_lists(template):
    explore(template, EXAMPLES or 6)


def late_refreshes_allowed(store, run_id, base):
    """`is_superseded`, without its test of the order of run ids."""
    return store.state().live_run != base.output_seen.live_run


def any_base_allowed(store, run_id, base):
    """Likewise without its test of the base: a lock is trusted to keep other refreshes out."""
    live = store.live()
    return live.generation != base.head.generation or run_id < live.run_id


JOIN = ("join", 1000, "i00")
# For each fault: the check without its safeguard, the shortest race that shows it, and what then goes wrong.
FAULTS = {
    "a refresh reads after a later training": (
        late_refreshes_allowed,
        {"first": (JOIN, "refresh", 1), "second": (JOIN, "run", 1), "in_order": False},
        "a view is empty",
    ),
    "two refreshes publish on one base": (
        any_base_allowed,
        {"first": (JOIN, "refresh", 3), "second": (JOIN, "refresh", 3), "in_order": True},
        "positions must run",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_race_goes_wrong_only_without_its_safeguard(template, monkeypatch, fault):
    is_superseded, race, symptom = FAULTS[fault]
    machine = Pipeline(template)
    with machine.exits:
        machine.race(**race)
        assert machine.project.sql("SELECT COUNT(*) FROM shop_runs WHERE status = 'superseded'") == [(1,)]
    monkeypatch.setattr(publish, "is_superseded", is_superseded)
    machine = Pipeline(template)
    with machine.exits, pytest.raises(AssertionError, match=symptom):
        machine.race(**race)


@pytest.mark.skipif(not EXAMPLES, reason="a search of a minute or two; set RECMILL_MACHINE_EXAMPLES")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_search_finds_a_fault_whose_safeguard_is_taken_out(template, monkeypatch, fault):
    is_superseded, _, _ = FAULTS[fault]
    monkeypatch.setattr(publish, "is_superseded", is_superseded)
    with pytest.raises(AssertionError):  # the same search passes with the safeguard in place
        explore(template, EXAMPLES)
