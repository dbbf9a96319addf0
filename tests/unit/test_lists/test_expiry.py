import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.test_lists.entries import parse_entry
from m3gate.test_lists.expiry import parse_expiry_date


@given(st.dates(), st.sampled_from(["until {}: r", "r, Until: {}", "expires on {}.", "since 2020-01-01, until={}"]))
def test_expiry_date_round_trips(date, template):
    assert parse_expiry_date(parse_entry(1, f"a SKIP ({template.format(date)})")) == date


@pytest.mark.parametrize("reason", ["since 2020-01-01: r", "https://x/2020-01-01/until", "still fails in 0.36.0"])
def test_other_dates_are_not_expiry_dates(reason):
    assert parse_expiry_date(parse_entry(1, f"a SKIP ({reason})")) is None
