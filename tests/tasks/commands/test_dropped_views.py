"""`status` asks for the views that the next refresh would keep, whichever run is live."""

from tests.support.project import FIXED, SHOP

MAIL = '[lists.mail]\nkind = "for_you"\n'
BEST = '[lists.best]\nkind = "popular"\n'


def test_after_a_rollback_only_the_view_of_a_removed_list_may_be_missing(project):
    project.shop(FIXED + MAIL + BEST).call("run")
    assert "DROP VIEW" in project.configure(SHOP + FIXED + BEST).call("run").out
    project.sql("DROP VIEW shop_mail", "DROP VIEW shop_mail_history")
    project.call("rollback")
    assert project.call("status", "--json", expect=None).json["problems"] == []
    project.sql("DROP VIEW shop_best")
    assert "shop_best" in project.call("status", expect=1).out
