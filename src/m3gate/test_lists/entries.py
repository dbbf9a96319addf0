"""Parses one line:  [full:<platform>/]<name> [SKIP|XFAIL|UNSTABLE [(reason)] | TIMEOUT (minutes)] [# comment]"""

import re
from enum import StrEnum
from typing import NamedTuple


class Marker(StrEnum):
    """In the order in which TensorRT-LLM's parser searches for them."""

    XFAIL = "XFAIL"
    SKIP = "SKIP"
    UNSTABLE = "UNSTABLE"
    TIMEOUT = "TIMEOUT"


MARKER_PATTERN = re.compile(rf"\s({'|'.join(Marker)})(?=[\s(]|$)", re.IGNORECASE)
ISOLATION = re.compile(r",? ISOLATION\b,?")
QUOTED = re.compile(r'"[^"]*"|\[[^\[\]]*\]')
SCOPE = re.compile(r"full:([^/\s]+)/")
# A path or a pytest node id, then a parameter id, then further pytest arguments.
TEST_NAME = re.compile(r"(?!\w+://)(?P<node>[\w.][\w./:@+-]*)(?P<parameters>\[.*\])?(\s+(-{1,2}[a-zA-Z]|\w+/).*)?")
# Distinguishes a node id from a plain word. The last alternative is an op or a test function.
NODE_SYNTAX = re.compile(r"::|\.py$|^[a-zA-Z_][\w.-]*/|^[a-zA-Z\d]+_\w+$")


class MalformedEntryError(ValueError):
    pass


class Entry(NamedTuple):
    line_number: int
    scope: str | None
    name: str
    marker: Marker | None
    reason: str = ""
    comment: str = ""


def _validate_argument(marker: Marker, argument: str) -> None:
    """`argument` is all the text that follows `marker`."""
    if marker == Marker.TIMEOUT:
        if not re.fullmatch(r"\(\s*\d+\s*\)", argument):
            raise MalformedEntryError("TIMEOUT takes whole minutes in parentheses, and nothing after them")
    elif argument and not (argument.startswith("(") and argument.endswith(")") and argument[1:-1].strip()):
        raise MalformedEntryError(f"{marker} takes a reason in parentheses, or nothing; a # starts a comment anywhere")
    search_order = list(Marker)
    for other in Marker:
        has_precedence = search_order.index(other) < search_order.index(marker)
        if (has_precedence and f" {other}" in argument) or re.search(rf"\) +{other}\b", argument):
            raise MalformedEntryError(f"both {marker} and {other} are on the line, and TensorRT-LLM reads only one")


def _split_scope(text: str) -> tuple[str | None, str]:
    if match := SCOPE.match(text):
        return match[1], text[match.end() :]
    if text.startswith("full:"):
        raise MalformedEntryError("full: must be followed by a platform and a slash")
    return None, text


def parse_entry(line_number: int, line: str) -> Entry | None:
    """Returns None for a blank line or a comment.

    Also rejects a line that TensorRT-LLM would silently misread, such as one whose marker has no effect.
    """
    text, _, comment = line.partition("#")
    text = ISOLATION.sub("", text).strip()
    if not text:
        return None
    scope, text = _split_scope(text)
    text = f" {text}"  # so that a marker at the start of the line matches too
    masked_text = QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)
    match = MARKER_PATTERN.search(masked_text)
    name = text[: match.start()].strip() if match else text[1:]
    if not name:
        raise MalformedEntryError("the entry names no test")
    if not match:
        return Entry(line_number, scope, name, marker=None, comment=comment)
    if match[0] not in [f" {marker}" for marker in Marker]:
        raise MalformedEntryError(f"{match[1].upper()} must be in upper case after a plain space, or it has no effect")
    marker = Marker(match[1])
    argument = text[match.end() :].strip()
    _validate_argument(marker, argument)
    return Entry(line_number, scope, name, marker, reason=argument[1:-1].strip(), comment=comment)


def validate_test_name(entry: Entry) -> None:
    """TensorRT-LLM accepts any text as a name. Without this check, any text file would be a valid list."""
    match = TEST_NAME.fullmatch(entry.name)
    if not match or not (entry.marker or match["parameters"] or NODE_SYNTAX.search(match["node"])):
        raise MalformedEntryError("not a pytest node id, a test path or a contract case")
