"""Abuse that the product must survive. The tests run short drills, and the benchmarks long ones."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress

from .project import Project
from .servers import wait_for

_SHAPE = "SELECT COUNT(*), COUNT(DISTINCT user_id), MIN(run_id), MAX(run_id), SUM(position), SUM(score) FROM my_lists"


def _read_until(folder, url, stop, results):
    project, shapes, errors, reads, longest = Project(folder, url), set(), [], 0, 0
    while not stop.is_set():
        start = time.perf_counter()
        try:
            *shape, score = project.sql(_SHAPE)[0]
            shapes.add((*shape, round(score or 0, 1)))
        except Exception as error:
            errors.append(repr(error))
        reads, longest = reads + 1, max(longest, time.perf_counter() - start)
        time.sleep(0.002)
    results.put((shapes, errors, reads, longest))


def reader_during_publications(project, count):
    """Another process reads through the application's own view. Returns its number of reads, and the slowest."""
    project.shop().call("run")
    project.sql("CREATE VIEW my_lists AS SELECT * FROM shop_recommendations")
    context = multiprocessing.get_context("spawn")
    stop, results, expected = context.Event(), context.Queue(), set()
    reader = context.Process(target=_read_until, args=(project.folder, project.url, stop, results))
    reader.start()
    try:
        time.sleep(2)
        for number in range(count):
            *shape, score = project.sql(_SHAPE)[0]
            expected.add((*shape, round(score, 1)))
            project.add_events((1000 + number % 118, f"i{(7 * number) % 23:02}", "2024-04-11"))
            step = ("run", "refresh", "refresh", "rollback", "refresh")[number % 5]
            project.call(step)
            if step == "rollback":
                project.call("rollback", "--release")
        *shape, score = project.sql(_SHAPE)[0]
    finally:
        stop.set()
    shapes, errors, reads, longest = results.get(timeout=60)
    reader.join()
    assert not errors
    assert len(shapes) > count // 3, "the reader must have overlapped the publications"
    assert shapes <= expected | {(*shape, round(score, 1))}
    assert {shape[:2] for shape in shapes} == {(1200, 120)}
    return reads, longest


def stored_rows(project, where="1 = 1"):
    return project.sql(f"SELECT COUNT(*) FROM shop__recommendations WHERE {where}")[0][0]


def assert_no_debris(project):
    assert stored_rows(project, "valid_from NOT IN (SELECT run_id FROM shop__runs WHERE storage = 'kept')") == 0
    assert stored_rows(project, "valid_until NOT IN (SELECT run_id FROM shop__runs WHERE storage = 'kept')") == 0
    assert not list(project.state.glob("*/*.partial"))


def big_shop(project, users=6000):
    """Large enough that writing takes many transactions."""
    return project.shop('\n[models.svd]\nkind = "hybrid_svd"\nrank = 4\n[output]\ntop_n = 30\n', users=users)


def _state(project):
    return project.sql("SELECT MAX(run_id), COUNT(*), SUM(position) FROM shop_recommendations")[0], project.lists()


def _started(project, kind, after):
    return project.sql(f"SELECT storage FROM shop__runs WHERE kind = '{kind}' AND run_id > {after}")


def killed_runs(project, count, seed=0):
    """SIGKILL at seeded moments, half of them while rows are being written.

    Returns how many died before their switch.
    """
    big_shop(project)
    moments, early = random.Random(seed), 0
    writing = sum(project.call("run", "--json").json["stage_seconds"].values()) / 4
    whole = sum(project.command("run", "--json").json["stage_seconds"].values())  # a new process is slower
    for number in range(count):
        kind = "refresh" if number % 3 == 2 else "run"
        project.sql(f"UPDATE items SET available = CASE WHEN item_id = 'i{number % 8:02}' THEN 0 ELSE 1 END")
        before, last = _state(project), project.sql("SELECT MAX(run_id) FROM shop_runs")[0][0]
        process = project.spawn(kind)
        wait_for(lambda: (rows := _started(project, kind, last)) and (number % 2 or rows[0][0]), "the run to get going")  # noqa: B023
        time.sleep(moments.uniform(0, whole if number % 2 else writing))
        process.kill()
        process.communicate()
        time.sleep(0.2)  # a commit that was already on its way may still land
        survivor = _state(project)
        if survivor[0][0] == before[0][0]:
            early += 1
            assert survivor == before
            assert project.call("status", expect=1).out.count("interrupted")
        project.call(kind)
        after = _state(project)
        assert survivor[1] in (before[1], after[1]) and after[1] != before[1]
        assert_no_debris(project)
    return early


def server_stopped_mid_write(project, server, long_outage):
    """After a short outage the run finishes by itself; after a long one it fails, and the next run succeeds."""
    big_shop(project).call("run")
    before = _state(project)
    project.sql("UPDATE items SET available = 0 WHERE item_id = 'i00'")
    process = project.spawn("run")
    wait_for(lambda: (rows := _started(project, "run", 1)) and rows[0][0], "the run to write")
    server.stop()
    if long_outage:
        _, message = process.communicate()
        assert process.returncode == 1 and "Traceback" not in message, message
    server.start()
    assert _state(project) == before or not long_outage
    if long_outage:
        project.call("run")
    else:
        _, message = process.communicate()
        assert process.returncode == 0, message
    assert not any("i00" in items for items in project.lists().values())
    assert len(project.lists()) == len(before[1])
    assert_no_debris(project)


def die_while_writing(client, folder, transaction_rows):
    """The first worker to reach its second transaction dies in it. Workers that start later are armed too."""
    from distributed import WorkerPlugin

    class Trap(WorkerPlugin):
        def setup(self, worker):
            from recmill.sql.dialects.postgres import Postgres

            insert, calls = Postgres.insert, []

            def insert_and_die(*arguments):
                insert(*arguments)
                calls.append(1)
                if len(calls) == 2:
                    with suppress(FileExistsError):
                        (folder / "died").touch(exist_ok=False)
                        os.kill(os.getpid(), signal.SIGKILL)

            Postgres.insert, Postgres.WRITE_ROWS = insert_and_die, transaction_rows

    client.register_plugin(Trap())
