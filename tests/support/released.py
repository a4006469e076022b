"""A pipeline as release 0.1.0 left it; tests/fixtures/pin_release.py tells its story."""

import shutil
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "fixtures" / "0.1.0"
VIEWS = ("recommendations", "similar_items", "audiences", "popular", "recommendation_history", "runs", "metrics")


def restore(project):
    project.sql(*(RELEASE / project.kind / "tables.sql").read_text().splitlines())
    shutil.copytree(RELEASE / project.kind / "state", project.state)
    return project.configure((RELEASE / "sections.toml").read_text())


def views(project):
    return {view: sorted(map(repr, project.sql(f"SELECT * FROM shop_{view}"))) for view in VIEWS}
