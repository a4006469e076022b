"""Every config, command, query and program in the docs runs, on the demo's shop."""

import re
import runpy
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest

from recmill.sql.demo_shop import generate
from tests.support.project import Project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BASE = {
    "": 'name = "shop"\ndatabase = "sqlite:///shop.db"\n',
    "interactions": '[interactions]\ntable = "orders"\nuser = "customer_id"\nitem = "sku"\ntime = "ordered_at"\n',
    "items": '[items]\ntable = "products"\nid = "sku"\nfeatures = { brand = "category" }\n',
    "models": '[models.m]\nkind = "hybrid_svd"\nrank = 8\n',
}


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    generate(folder / "shop.db")
    with sqlite3.connect(folder / "shop.db") as connection:
        for table in ("orders", "products"):
            pd.read_sql(f"SELECT * FROM {table}", connection).to_csv(folder / f"{table}.csv", index=False)
    connection.close()
    return folder


@pytest.fixture
def shop(generated, tmp_path, prefect, monkeypatch):
    shutil.copytree(generated, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name in ("SHOP_DATABASE", "LISTS_DATABASE"):
        monkeypatch.setenv(name, "sqlite:///shop.db")
    project = Project(tmp_path)
    project.config.write_text("".join(BASE.values()))
    return project


@pytest.mark.parametrize(
    "config",
    [*blocks("toml"), *(path.read_text() for path in sorted(ROOT.glob("deployments/*.toml")))],
    ids=lambda text: text[:24],
)
def test_configs(shop, config):
    given = tomllib.loads(config)
    missing = ["models"] if "name" in given else BASE
    top, *rest = [BASE[section] if section in missing and section not in given else "" for section in BASE]
    shop.config.write_text(f"{top}{config}\n{''.join(rest)}")
    assert shop.call("run", "--retune", "--json").json["recommendations"] > 0


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any("\nrecmill " in f"\n{block}" for block in blocks("sh", [page]))],
    ids=lambda page: page.name,
)
def test_commands(shop, page):
    commands = [
        shlex.split(line, comments=True)[1:]
        for block in blocks("sh", [page])
        for line in block.splitlines()
        if line.startswith("recmill ")
    ]
    if commands[0][0] == "init":
        shop.config.unlink()
    else:
        shop.call("run")
    for arguments in commands:
        # The generated shop's orders end today.
        recent = [
            str(date.today() - timedelta(40 - int(word[-2:]))) if word.startswith("2024-") else word
            for word in arguments
        ]
        assert shop.call(*recent).out


@pytest.mark.real_prefect
def test_queries(shop):
    (rules,) = (block for block in blocks("toml") if "user_segments" in block)
    lists, *_ = blocks("toml", [ROOT / "docs" / "lists.md"])
    shop.config.write_text(shop.config.read_text() + rules + lists)
    shop.call("run")
    assert shop.sql("SELECT 1 FROM shop_segment_popular WHERE segment = 'young'")
    assert all(shop.sql(query) for query in blocks("sql"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("python", [page])], ids=lambda page: page.name)
def test_programs(shop, page):
    """A page's examples are one program."""
    subprocess.run([sys.executable, "-c", "\n".join(blocks("python", [page]))], check=True)


def test_the_reference_is_current():
    assert (
        runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["reference"]()
        == (ROOT / "docs" / "reference.md").read_text()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in (
            re.sub(r"\W+", "-", title.lower()) for title in re.findall(r"#+ (.*)", path.read_text())
        )
