"""What the views should hold: everyone scored afresh by the live model."""

import pytest

from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import microseconds
from recmill.core.publishing.edition import first_edition
from recmill.core.recommend.list_kinds import LISTS
from recmill.core.recommend.tables import as_table
from recmill.sql.source.reading import ingest
from recmill.tasks.runtime.config import Config
from recmill.tasks.runtime.state_folder import StateFolder


def rescored_views(project, source=None):
    """On the source as a run read it, or else as it stands."""
    config = Config.load(project.config)
    store = config.run_store()
    live = store.live()
    model, _ = StateFolder.open(config.state_root, store).published(store.last_scored(live.generation))
    horizon = Horizon(microseconds(live.as_of), forgotten=store.forgotten())
    source = source or ingest(config.source(), store.database, config.sources, horizon, model.data)
    edition = first_edition(model.on(source.data, source.rules))
    tables = {name: as_table(LISTS[name], lists, edition.ids) for name, lists in edition.lists.items()}
    return {name: [tuple(row.values()) for row in table.to_pylist()] for name, table in tables.items()}


def _by_owner(kind, rows):
    lists = {}
    for row in sorted(rows, key=lambda row: row[kind.columns.index("position")]):
        entry = dict(zip(kind.columns, row, strict=True))
        lists.setdefault(entry[kind.owner.name] if kind.owner else None, []).append(entry)
    return lists


def assert_views_equal(actual, expected):
    """In every column. Only entries whose scores tie within float32's error may change places."""
    for name, kind in LISTS.items():
        shown, wanted = _by_owner(kind, actual[name]), _by_owner(kind, expected[name])
        assert shown.keys() == wanted.keys(), name
        for owner, entries in wanted.items():
            scores = [entry["score"] for entry in entries]
            assert [entry["position"] for entry in shown[owner]] == list(range(1, len(entries) + 1)), (name, owner)
            assert [entry["score"] for entry in shown[owner]] == _about(scores), (name, shown[owner], entries)
            by_member = {entry[kind.member.name]: entry for entry in entries}
            for entry in shown[owner]:
                if same := by_member.get(entry[kind.member.name]):
                    assert entry | {"position": 0} == same | {"position": 0, "score": _about(same["score"])}
                else:
                    assert entry["score"] == _about(scores[-1]), (name, owner)


def _about(scores):
    return pytest.approx(scores, rel=3e-4, abs=1e-4)  # ALS solves a user to about 1e-5
