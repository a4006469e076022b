"""The tables of experiments, beside the user's own."""

import pytest

from tests.support.project import FIXED, SHOP, Project, shop_frames

EXPERIMENT = '[experiment]\nname = "spring"\narms = { recmill = 0.5, popular = 0.5 }\ncontrol = "popular"\n'


def test_on_mysql_the_arms_follow_the_collation_of_the_users(mysql, prefect, tmp_path):
    frames = shop_frames()
    for name in ("events", "users"):
        frames[name]["user_id"] = "u" + frames[name].user_id.astype(str)
    project = Project(tmp_path, mysql.new_database()).load(**frames).configure(SHOP + FIXED + EXPERIMENT)
    project.call("run")
    project.sql("ALTER TABLE users MODIFY user_id text COLLATE utf8mb4_bin")
    project.call("refresh")
    assert project.sql("SELECT COUNT(*) FROM shop_arms JOIN users USING (user_id)") == [(120,)]
    assert project.sql("SELECT COUNT(*) FROM shop_arms JOIN shop_recommendations USING (user_id)") == [(1200,)]


@pytest.mark.parametrize(
    ("section", "taken"),
    [(EXPERIMENT, "shop_arms"), ('[lists.mail]\nkind = "for_you"', "shop_mail")],
    ids=["experiment", "list"],
)
def test_check_finds_a_taken_name_before_anything_has_run(project, section, taken):
    project.shop().sql(f"CREATE TABLE {taken} (id integer)")
    project.call("check")
    assert f"'{taken}' already exists" in project.configure(SHOP + FIXED + section).call("check", expect=2).err
