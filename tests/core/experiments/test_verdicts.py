"""What an experiment's figures say in words."""

import pytest

from recmill.core.experiments.results import Result, _verdict


def verdict(control_value, difference, margin):
    control = Result("none", "amount_per_user", 500, control_value)
    interval = (difference - margin, difference + margin) if margin else ()
    return _verdict(Result("recmill", "amount_per_user", 500, None, difference, *interval), control, days=14)


@pytest.mark.parametrize("control_value", [0.0, -2.0, 1e-17])
def test_beside_a_control_of_nothing_the_difference_is_in_the_metrics_units(control_value):
    expected = "recmill has 1.5 more amount per user than none (95% interval +1.25 to +1.75)"
    assert verdict(control_value, 1.5, 0.25) == expected


def test_beside_such_a_control_a_wide_interval_is_still_given():
    assert "in amount per user (-0.5, 95% interval -2.5 to +1.5)" in verdict(-2.0, -0.5, 2.0)


def test_beside_any_other_it_is_a_percentage():
    expected = "recmill has 15.0% less amount per user than none (95% interval -20.0% to -10.0%)"
    assert verdict(10.0, -1.5, 0.5) == expected


def test_too_few_have_acted_only_if_there_is_no_interval():
    assert verdict(0.0, 1.5, None).endswith("too few have acted")
