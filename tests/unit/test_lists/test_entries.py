import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.test_lists.entries import MalformedEntryError, parse_entry

NAMES = st.sampled_from(
    ["a.py::t", "a.py::C::t[x SKIP y-1]", 'unittest/d -k "not skip"', "unittest/skip/test_timeout.py"]
)
MARKERS_BY_SUFFIX = {
    "": None,
    " SKIP": "SKIP",
    " XFAIL (https://x/1 (y) z)": "XFAIL",
    " TIMEOUT (5) ISOLATION": "TIMEOUT",
}


@given(
    st.sampled_from([None, "H100", "sm90"]),
    NAMES,
    st.sampled_from(list(MARKERS_BY_SUFFIX)),
    st.sampled_from(["", " # SKIP"]),
)
def test_entry_round_trips(scope, name, suffix, comment):
    line = (f"full:{scope}/" if scope else "") + name + suffix + comment
    assert parse_entry(1, line)[:4] == (1, scope, name, MARKERS_BY_SUFFIX[suffix])


@pytest.mark.parametrize(
    "line",
    [
        *("a SKIP why", "a SKIP ()", "a TIMEOUT (1.5)", "a SKIP (https://x#c1)", "a SKIP (was XFAIL)", "SKIP (r)"),
        *("a SKIP (r) TIMEOUT (5)", "a TIMEOUT (5) SKIP (r)", "a skip (r)", "a\tSKIP (r)", "a\xa0SKIP", "full:a SKIP"),
    ],
)
def test_malformed_line_is_rejected(line):
    with pytest.raises(MalformedEntryError):
        parse_entry(1, line)
