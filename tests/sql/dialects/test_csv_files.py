"""CSV files as people save them."""

import gzip
from datetime import UTC, datetime

import duckdb
import pytest

from recmill.core import InputError
from recmill.core.settings import Clock
from recmill.sql.dialects.connect import open_database
from recmill.sql.dialects.csv_files import tidy_query
from recmill.sql.source.reading import reading
from recmill.sql.source.settings import Source

CLEAN = 'user,sku,quantity\n1001,"a, ""b""",1\n1002,#c,1200\n1003,007,\n1004,d,2\n'
ROWS = [("1001", 'a, "b"', "1"), ("1002", "#c", "1200"), ("1003", "007", None), ("1004", "d", "2")]


def read(folder, source=None, columns=("user", "sku", "quantity")):
    with reading(open_database("duckdb://", folder), datetime.now(UTC), Clock()) as reader:
        found = reader.read("[interactions]", source or Source(table="orders.csv"), columns)
    return list(zip(*(column.to_pylist() for column in found), strict=True))


def saved(folder, text, encoding="utf-8"):
    (folder / "orders.csv").write_bytes(text.encode(encoding))
    return folder


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("1002", "\n  \n,,\n1002"),
        CLEAN.replace("1200", "1200,"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", ").replace("a,  ", "a, "),
        CLEAN.replace(",", ";").replace("a;", "a,"),
        CLEAN.replace('""b""', '\\"b\\"'),
        CLEAN.replace("1001", "1001.0").replace("1004", "1004.0"),
        CLEAN.replace("1003", "user,sku,quantity\n1003"),
        "\ufeff" + CLEAN,
        "Orders, March\n\n" + CLEAN,
    ],
)
def test_everyday_forms_read_like_the_clean_file(tmp_path, text):
    assert read(saved(tmp_path, text)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1004,d,2", "\n\n1004,d"), "Line 7 of orders.csv has fewer fields"),
        (CLEAN.replace("1004,d,2", "1004,d,e,2"), "Line 5 of orders.csv has more fields"),
        (CLEAN.replace(",1200", ',"1200'), "Line 3 of orders.csv .* quote"),
        (CLEAN.replace(",d,", ",\xe9,"), "Line 5 of orders.csv is not UTF-8"),
        (CLEAN.replace(",", ";").replace("1200", "1.200"), "Line 3 of orders.csv .* 1200 or 1.2"),
    ],
)
def test_a_bad_line_is_named_but_not_its_user(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read(saved(tmp_path, text, "cp1252"))
    assert "100" not in str(caught.value)


def test_a_query_that_reads_a_bad_file_by_itself_names_no_user(tmp_path):
    source = Source(query="SELECT * FROM read_csv('orders.csv', all_varchar = true)")
    with pytest.raises(InputError, match="not UTF-8") as caught:
        read(saved(tmp_path, CLEAN.replace(",d,", ",\xe9,"), "cp1252"), source)
    assert "100" not in str(caught.value)


@pytest.mark.parametrize(("last", "expected"), [("7.0", "7"), (" 7", "7"), ("7", "7"), ('""', None)])
def test_a_cell_far_below_the_top_is_tidied_too(tmp_path, last, expected):
    rows = read(saved(tmp_path, "user,sku,quantity\n" + "1,a,2\n" * 3000 + f"1,a,{last}\n"))
    assert rows[-1] == ("1", "a", expected)
    assert len(rows) == 3001


@pytest.mark.parametrize("name", ['"two\r\nlines"', "tabbed\t"])
def test_an_odd_name_in_the_header_changes_no_row(tmp_path, name):
    text = f"user,sku,{name}\n1,a,2\n3,b,4\n"
    assert read(saved(tmp_path, text), columns=["user", "sku"]) == [("1", "a"), ("3", "b")]


def test_a_clean_file_is_read_in_parallel(tmp_path):
    path = saved(tmp_path, CLEAN.replace("1200", "12.5")) / "orders.csv"
    with duckdb.connect() as connection:
        assert "parallel = false" not in tidy_query(connection, path)


def test_points_stay_where_they_may_mean_something(tmp_path):
    text = "user;sku;quantity;unused\n1.0;1.200;1.200;1.200\n1.5;3.400;0.125;5\n"
    assert read(saved(tmp_path, text)) == [("1.0", "1.200", "1.200"), ("1.5", "3.400", "0.125")]


def test_a_query_may_read_several_tidied_files(tmp_path):
    saved(tmp_path, CLEAN.replace("1001", "1001.0"))
    (tmp_path / "orders2.csv.gz").write_bytes(gzip.compress(b"sku,quantity,user\ne,3,1005\n"))
    source = Source(query="SELECT * FROM tidy_csv('orders*') WHERE sku <> 'tidy_csv(''x'')' ORDER BY 1")
    assert read(tmp_path, source) == [*ROWS, ("1005", "e", "3")]
