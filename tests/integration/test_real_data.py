"""The public data sets, as they come."""

import tomllib

import pytest

from tests.support.data import CONFIGS, RENAMED
from tests.support.project import Project


def loaded(project, real_data, name):
    return project.load(**real_data.tables(name))


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_online_retail(request, prefect, tmp_path, real_data, database):
    project = Project(tmp_path, request.getfixturevalue(database).new_database() if database != "sqlite" else None)
    model = '[models.m]\nkind = "hybrid_svd"\nrank = [32, 64]\nscaling = 0.4\ntrend = [0, 0.8]'
    run = (
        loaded(project, real_data, "online-retail")
        .configure(CONFIGS["online-retail"] + model)
        .call("run", "--json")
        .json
    )
    assert (
        run["dropped"]["no user"] == 135_080
        and run["recommendations"] == 43_720
        and run["details"]["facts"]["lift"]["low"] > 1.3
    )
    assert "22697" in project.lists("similar_items")["22699"][:3]  # the green teacup, for the one with roses


@pytest.mark.parametrize("name", ["ml-100k", "online-retail"])
def test_factor_models_give_lists_to_users_with_only_features(project, real_data, name):
    loaded(project, real_data, name).sql(
        f"INSERT INTO users SELECT 99999, {', '.join(real_data.read(name, 'users').columns[1:])} FROM users LIMIT 1"
    )
    for kind in ("cmf", "offsets"):
        project.configure(f'{CONFIGS[name]}[models.m]\nkind = "{kind}"\nrank = 32').call("run")
        assert project.sql("SELECT source, COUNT(*) FROM shop_recommendations WHERE user_id = 99999 GROUP BY 1") == [
            ("user_features", 10)
        ]


@pytest.mark.parametrize("name", RENAMED)
def test_init_finds_the_way_under_other_names(project, real_data, name):
    project.load(**real_data.renamed_tables(name)).call("init", project.url)
    config, (events, (user, item, *_)) = tomllib.loads(project.config.read_text()), RENAMED[name]["interactions"]
    assert [config["interactions"][key] for key in ("table", "user", "item")] == [events, user, item]
    assert config["items"]["table"] == RENAMED[name]["items"][0]
    found = project.call("check", "--json").json
    assert found["items"]["features"] and (found["users"]["features"] or config["users"]["similarity"])
    assert config["interactions"]["feedback"] == ("ratings" if name == "ml-100k" else "implicit")
