"""The types of log rules, and readers for the built-in rule files and for those that users write."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from m3gate.scanning.rule_cache import read_cache_entry, write_cache_entry
from m3gate.system.outcome import InputError

BUILT_IN_RULE_DIRECTORY = Path(__file__).parents[1] / "engines" / "log_rules"
COMMON_RULE_FILE_NAME = "common.yaml"
CACHE_FORMAT_VERSION = 1  # increase it when `Rule` or `_parse_built_in_rules` changes


class RuleClass(StrEnum):
    """The keys of a rule file. docs/scanning.md defines each."""

    HARMLESS = "harmless"
    AUXILIARY = "auxiliary"
    RECOVERED = "recovered"
    MINOR = "minor"
    NONFINITE = "nonfinite"
    MACHINE = "machine"
    FATAL = "fatal"
    READY = "ready"
    STOPPING = "stopping"
    ERROR = "error"
    LOSS = "loss"
    TROUBLE = "trouble"
    LAUNCH = "launch"
    STARTING = "starting"


class Rule(msgspec.Struct, frozen=True):
    id: str
    rule_class: RuleClass
    pattern: str


class BuiltInRuleEntry(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of a built-in rule file. Only the tests use the examples."""

    id: str
    pattern: str
    match: str
    no_match: str


def _read_rule_file[T](path: Path, schema: type[T]) -> dict[RuleClass, T]:
    # Imported on first use, because PyYAML is slow to import and the built-in rules are usually cached.
    from m3gate.system.yaml_file import read_yaml

    try:
        document = msgspec.convert(read_yaml(path), dict[str, Any])
        for key in document:
            if key not in RuleClass:
                raise InputError(f"{path}: unknown key {key}; the keys are {', '.join(RuleClass)}")
        return {RuleClass(key): msgspec.convert(value, schema) for key, value in document.items()}
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error


def _validate_pattern(pattern: str, path: Path) -> None:
    try:
        matches_empty_line = re.search(pattern.encode(), b"")
    except re.error as error:
        raise InputError(f"{path}: {error}") from error
    if matches_empty_line:
        raise InputError(f"{path}: {pattern!r} would match every line")


def read_user_rules(path: Path) -> list[Rule]:
    """Reads a list of patterns under each key. A rule's id is `<file name>:<key>[<index>]`."""
    rules = []
    for rule_class, patterns in _read_rule_file(path, list[str]).items():
        for index, pattern in enumerate(patterns):
            _validate_pattern(pattern, path)
            rules.append(Rule(f"{path.name}:{rule_class}[{index}]", rule_class, pattern))
    return rules


def list_built_in_rule_files() -> list[Path]:
    """The common file is last, so that a finding names an engine's rule if both match."""
    common_path = BUILT_IN_RULE_DIRECTORY / COMMON_RULE_FILE_NAME
    engine_paths = set(BUILT_IN_RULE_DIRECTORY.glob("*.yaml")) - {common_path}
    return [*sorted(engine_paths), common_path]


def read_built_in_entries(path: Path) -> dict[RuleClass, list[BuiltInRuleEntry]]:
    return _read_rule_file(path, list[BuiltInRuleEntry])


def _parse_built_in_rules(paths: list[Path]) -> list[Rule]:
    return [
        Rule(f"{path.stem}.{entry.id}", rule_class, entry.pattern)
        for path in paths
        for rule_class, entries in read_built_in_entries(path).items()
        for entry in entries
    ]


def load_built_in_rules() -> list[Rule]:
    """Returns the rules of all engines, because a log does not always identify its engine.

    A rule's id is `<file stem>.<entry id>`. Parsing YAML is slow, so the result is cached by the files' content.
    """
    paths = list_built_in_rule_files()
    cache_key = msgspec.msgpack.encode([CACHE_FORMAT_VERSION, [(path.name, path.read_bytes()) for path in paths]])
    if serialized := read_cache_entry(cache_key):
        return msgspec.msgpack.decode(serialized, type=list[Rule])
    rules = _parse_built_in_rules(paths)
    write_cache_entry(cache_key, msgspec.msgpack.encode(rules))
    return rules
