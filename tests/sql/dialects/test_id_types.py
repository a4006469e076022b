import pyarrow as pa
import pytest

from recmill.sql.dialects.database import IdLimits
from recmill.sql.dialects.id_types import IdType

UUID = "0a1b2c3d-0000-4000-8000-00000000000f"


@pytest.mark.parametrize(
    ("sql", "text", "spellings", "value"),
    [
        ("numeric(10,2)", "42.00", {"42", "42.00"}, "42"),
        ("decimal(10,2)", "42.5", {"42.5", "42.50"}, "42.5"),
        ("numeric", "4200.0", {"4200", "4200.0"}, "4200"),
        ("double precision", "42.0", {"42", "42.0"}, "42"),
        ("integer", "042", {"42", "042"}, "42"),
        ("integer", " 42", {"42", " 42"}, "42"),
        ("integer", "42", {"42"}, "42"),
        ("integer", "42.5", {"42.5"}, "None"),
        ("integer", "ann", {"ann"}, "None"),
        ("character(5)", "ann  ", {"ann", "ann  "}, "ann"),
        ("character varying(5)", "ann  ", {"ann  "}, "ann  "),
        ("text", "042", {"042"}, "042"),
        ("text", UUID.upper(), {UUID.upper()}, UUID.upper()),
        ("uuid", UUID.upper(), {UUID, UUID.upper()}, UUID),
        ("bytea", "\\x00FF", {"00ff"}, str(b"\x00\xff")),
        ("varbinary(9)", "0x00FF", {"00ff"}, str(b"\x00\xff")),
        ("varbinary(9)", "ann", {"616e6e"}, str(b"ann")),
    ],
)
def test_a_typed_id_has_the_spellings_that_its_type_makes_equal(sql, text, spellings, value):
    found, key = IdType(sql, loose=False).typed(text)
    assert set(found) == spellings
    assert str(key) == value


def test_sqlite_does_not_pad():
    assert IdType("CHAR(5)", loose=True).typed("ann ") == (["ann "], "ann ")


@pytest.mark.parametrize(
    ("sql", "limits", "held", "lost"),
    [
        ("bigint", IdLimits(), str(2**63 - 1), str(2**63)),
        ("tinyint unsigned", IdLimits(), "255", "-1"),
        ("numeric(4,2)", IdLimits(), "99.50", "100"),
        ("numeric(4,2)", IdLimits(), "0.25", "0.255"),
        ("character(3)", IdLimits(), "a", "a "),
        ("varbinary(2)", IdLimits(), b"ab", b"abc"),
        ("bytea", IdLimits(max_bytes=2), b"ab", b"abc"),
        ("character varying(2)", IdLimits(counts_bytes=True), "é", "éé"),
        ("text", IdLimits(max_bytes=2, encoding="latin-1"), "éé", "中"),
    ],
)
def test_the_edge_of_what_a_column_holds(sql, limits, held, lost):
    ids = pa.array([held, lost], pa.large_binary() if isinstance(held, bytes) else pa.large_string())
    assert IdType(sql, False, limits).fits(ids).tolist() == [True, False]
