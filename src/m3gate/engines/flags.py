"""Reads a server's flags as name and value pairs, in each of the spellings that the engines accept."""

import contextlib
import json
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

SHORT_NAMES = {"ac": "attention-config", "cc": "compilation-config", "sc": "speculative-config"}


class Flag(NamedTuple):
    name: str  # such as `attention-config.indexer-kv-dtype`; empty for a positional argument
    value: str


def _normalize_name(name: str) -> str:
    head, dot, rest = name.lstrip("-").replace("_", "-").partition(".")
    return SHORT_NAMES.get(head, head) + dot + rest


def _flatten(name: str, value: Any) -> Iterator[Flag]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}.{_normalize_name(key)}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(name, item)
    else:
        yield Flag(name, value if isinstance(value, str) else json.dumps(value))


def _parse_value(name: str, text: str) -> Iterator[Flag]:
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return iter(list(_flatten(name, json.loads(text))))
    if name in ("c", "lc", "ec") and " " in text:  # the script of `sh -c`
        with contextlib.suppress(ValueError):
            return iter(parse_flags(shlex.split(text)))
    return iter([Flag(name, text)])


def parse_flags(words: Iterable[str]) -> list[Flag]:
    """`--a.b=1`, `--a.b 1` and `--a '{"b": 1}'` all give `Flag("a.b", "1")`. A switch has an empty value."""
    flags: list[Flag] = []
    pending_name = ""
    for word in words:
        if not word.startswith("-"):
            flags += _parse_value(pending_name, word)
            pending_name = ""
            continue
        if pending_name:
            flags.append(Flag(pending_name, ""))
        name, equals, value = word.partition("=")
        pending_name = "" if equals else _normalize_name(name)
        if equals:
            flags += _parse_value(_normalize_name(name), value)
    if pending_name:
        flags.append(Flag(pending_name, ""))
    return flags
