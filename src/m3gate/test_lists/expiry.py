"""Reads a waiver's expiry date. Text that states an expiry in any other form is an error, never a permanent waiver."""

import datetime
import re

from m3gate.test_lists.entries import Entry

KEYWORD = re.compile(r"(?<![a-z])(?:untill?|till?|expires|expiry|expiration)(?![a-z])", re.IGNORECASE)
DATE_AFTER_KEYWORD = re.compile(r"(?:\s+(?:on|date))?[\s:=]*(\d{4}-\d\d-\d\d)(?![\w/-]|\.\d)", re.ASCII)
ANY_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d|(?<![\d.])\d\d?([-/.])\d\d?\2\d{4}"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?( \d\d?,?)? \d{4}\b",
    re.IGNORECASE,
)
# A date in a URL, or one that says when the failure began, is not an expiry date.
OTHER_DATE = re.compile(r"\w+://\S+|\b(since|filed|added|seen|reported)( on)?:? \S+", re.IGNORECASE)
EXPECTED_FORM = "write the expiry date once, in the reason, as 'until YYYY-MM-DD'"


def parse_expiry_date(entry: Entry) -> datetime.date | None:
    """Returns the last day on which the waiver applies. Raises ValueError if that date cannot be read."""
    if KEYWORD.search(entry.comment) and ANY_DATE.search(entry.comment):
        raise ValueError(f"a date in a comment has no effect; {EXPECTED_FORM}")
    reason = OTHER_DATE.sub("", entry.reason)
    keyword = KEYWORD.search(reason)
    if not keyword:
        if ANY_DATE.search(reason):
            raise ValueError(f"the reason has a date without 'until' or 'since'; {EXPECTED_FORM}")
        return None
    date = DATE_AFTER_KEYWORD.match(reason, keyword.end())
    if not date:
        raise ValueError(f"no date follows {keyword[0]!r}; {EXPECTED_FORM}")
    remainder = reason[date.end() :]
    if KEYWORD.search(remainder) and ANY_DATE.search(remainder):
        raise ValueError(f"the reason has two expiry dates; {EXPECTED_FORM}")
    try:
        return datetime.date.fromisoformat(date[1])
    except ValueError as error:
        raise ValueError(f"{date[1]} is not a calendar date; {EXPECTED_FORM}") from error
