"""Recognises credentials, by the variable that exports them or by the text around them, and redacts them."""

import functools
import json
import os
import re
from pathlib import Path
from urllib.parse import quote

REDACTED = "[redacted]"
MIN_LENGTH = 6  # a shorter value is a placeholder such as EMPTY, and would match ordinary text

# A name that always holds a credential. The config may not use it as a variable or a flag.
CREDENTIAL_NAME = re.compile(r"api[-_]?key|secret|passw|credential|(^|[-_])token$", re.IGNORECASE)
# A name that holds a credential if its value could be one.
POSSIBLE_NAME = re.compile(
    r"api[-_]?key|secret|passw|credential|authorization|cookie|(access|auth|hub|hf)[-_]?token"
    r"|(^|[-_.])(token|keys?|pat|auth|pwd|pass|sig|signature)(_\d+)?$",
    re.IGNORECASE,
)
# Names of a model's special tokens and of mapping keys, which are not credentials.
ORDINARY_NAME = re.compile(
    r"(^|[-_.])(bos|eos|pad|unk|sep|cls|mask|stop|start|end|first|last|next|per|special|image|video)[-_]token$"
    r"|(^|[-_.])(cache|sort|input|output|text|prompt|config|routing|group|hash|public)[-_]keys?$",
    re.IGNORECASE,
)
# A reference to a variable, a placeholder, a boolean or a small number.
ORDINARY_VALUE = re.compile(
    r"[$<{\[*].*|true|false|none|null|(en|dis)abled?|required|default|[\d.]{1,7}", re.IGNORECASE
)

VALUE = r"""(?P<value>[^\s"'`\\,;&()\[\]{}]+)"""
# NAME=value, --name value and "name": "value". The lookahead lets one match start inside the value of another.
ASSIGNMENT = re.compile(
    r"(?<![\w.-])(?=(?P<name>[\w.-]{1,100}+)"
    rf"""(?P<separator>\\?["']?\s*[=:]\s*|[ \t]+)\[?(?P<quote>\\?["'])?{VALUE})"""
)
KEYWORD = re.compile(r"key|secret|pass|pwd|credential|auth|cookie|token|pat\b|sig")
# Patterns that identify a credential without a name: URL user info, authorization headers and known prefixes.
CONTEXT_PATTERNS = [
    re.compile(r"://[^/\s:@]*:(?P<value>[^/\s$][^/\s]*)@"),
    re.compile(r"https?://(?P<value>[\w.~-]{16,})@"),
    re.compile(r"[Bb]earer\s+(?!authenticat|authoriz)(?P<value>[\w.~+/=-]{8,})"),
    re.compile(r"""uthorization["']?\s*[=:]\s*["']?(?:Basic|Token)\s+(?P<value>[\w.~+/=-]{8,})"""),
    re.compile(r"\b(?P<value>(?:hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}|(?:sk-|nvapi-|github_pat_|glpat-)[\w-]{20,})"),
]

_registered_variables: set[str] = set()


def register_variable(name: str) -> None:
    """Treats the value of the variable `name` as a credential, whatever that name is."""
    _registered_variables.add(name)
    _list_exported_values.cache_clear()


def is_credential(name: str, value: str) -> bool:
    if not POSSIBLE_NAME.search(name) or ORDINARY_NAME.search(name):
        return False
    is_path = value.startswith(("./", "../", "~/")) or (value.startswith("/") and os.path.exists(value))  # noqa: PTH110
    return len(value) >= MIN_LENGTH and not is_path and not ORDINARY_VALUE.fullmatch(value)


def _is_credential_assignment(match: re.Match[str]) -> bool:
    name = match["name"]
    separator = match["separator"]
    if separator.isspace() and not name.startswith("--"):
        return False
    if match["value"].startswith("--") or match["value"] in ("Bearer", "Basic"):
        return False
    is_prose = name.lower() in ("token", "auth") and ":" in separator and not match["quote"]
    is_query_parameter = match.string.endswith(("?", "&"), 0, match.start())
    is_mapping_key = name.lower() in ("key", "keys", "pass", "signature") and not is_query_parameter
    return not is_prose and not is_mapping_key and is_credential(name, match["value"])


def _find_spans(line: str) -> list[tuple[int, int]]:
    """Returns the spans of `line` that its syntax identifies as credentials."""
    matches = [match for pattern in CONTEXT_PATTERNS for match in pattern.finditer(line)]
    if KEYWORD.search(line.lower()):
        matches += filter(_is_credential_assignment, ASSIGNMENT.finditer(line))
    return sorted(match.span("value") for match in matches if match["value"] not in REDACTED)


@functools.cache
def _list_exported_values() -> list[str]:
    """Returns the credentials in the environment, longest first, each also URL-encoded and JSON-escaped."""
    values = {os.environ.get(name, "").strip() for name in _registered_variables}
    for name, value in os.environ.items():
        if is_credential(name, value.strip()):
            values.add(value.strip())
        values.update(value[start:end] for start, end in _find_spans(value))
    values = {value for value in values if len(value) >= MIN_LENGTH}
    encoded = {form for value in values for form in (value, quote(value, safe=""), json.dumps(value)[1:-1])}
    return sorted(encoded, key=len, reverse=True)


def redact_exported(text: str) -> str:
    """Replaces the credentials of this process's environment. It is fast enough for every response."""
    for value in _list_exported_values():
        text = text.replace(value, REDACTED)
        start = text.rfind(value[:MIN_LENGTH], -len(value))
        if start >= 0 and value.startswith(text[start:]):  # an excerpt that ends inside the value
            text = text[:start] + REDACTED
    return text


def _redact_line(line: str) -> str:
    pieces = []
    position = 0
    for start, end in _find_spans(line):
        if start >= position:
            pieces += [line[position:start], REDACTED]
        position = max(position, end)
    return "".join([*pieces, line[position:]])


def redact(text: str) -> str:
    """Replaces exported credentials, and those in a URL, a header, a flag or an assignment."""
    return "\n".join(map(_redact_line, redact_exported(text).split("\n")))


def redact_file(path: Path) -> None:
    """Replaces exported credentials in a file that another program wrote."""
    values = [value.encode(errors="surrogateescape") for value in _list_exported_values()]
    if not values:
        return
    temporary_path = path.with_name(f".{path.name}.redacted")
    with path.open("rb") as source, temporary_path.open("wb") as destination:
        for line in source:
            for value in values:
                line = line.replace(value, REDACTED.encode())
            destination.write(line)
    temporary_path.replace(path)
