"""Bringing our tables up to date."""

from recmill.sql import schema


def test_migrations_run_in_order_and_a_newer_schema_is_refused(anywhere, monkeypatch):
    anywhere.shop().call("run")
    before, steps = anywhere.lists(), []
    with monkeypatch.context() as future:
        future.setattr(schema, "MIGRATIONS", [lambda *_: steps.append(2), lambda *_: steps.append(3)])
        anywhere.call("status")
        anywhere.call("status")
    assert steps == [2, 3] and anywhere.lists() == before
    assert "newer recmill" in anywhere.call("run", expect=2).err
