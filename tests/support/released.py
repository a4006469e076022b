"""A pipeline as release 0.1.0 left it; tests/fixtures/pin_release.py tells its story."""

import shutil
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "fixtures" / "0.1.0"
VIEWS = ("recommendations", "similar_items", "audiences", "popular", "recommendation_history", "runs", "metrics")


def restore(project):
    dump = (RELEASE / project.kind / "tables.sql").read_text()
    if project.kind == "mysql" and "MariaDB" not in project.sql("SELECT VERSION()")[0][0]:
        # The dump is MariaDB's. This is how the release spelled the ids' types on Oracle's server.
        dump = dump.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin").replace("bigint(20)", "bigint")
    project.sql(*dump.splitlines())
    shutil.copytree(RELEASE / project.kind / "state", project.state)
    return project.configure((RELEASE / "sections.toml").read_text())


def views(project):
    return {view: sorted(map(repr, project.sql(f"SELECT * FROM shop_{view}"))) for view in VIEWS}
