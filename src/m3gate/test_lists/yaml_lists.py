"""The YAML forms of a test list: test-db blocks, and a top-level `tests` list of `- case:` entries."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from m3gate.system.outcome import InputError
from m3gate.system.yaml_file import read_yaml_nodes

NumberedLines = list[tuple[int, str]]


def _get_values(node: yaml.Node | None, key_name: str) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return []
    return [value for key, value in node.value if key.value == key_name]


def _get_stage(block: yaml.Node) -> str | None:
    node: yaml.Node | None = block
    for key_name in ("condition", "terms", "stage"):
        node = next(iter(_get_values(node, key_name)), None)
    return node.value if isinstance(node, yaml.ScalarNode) else None


def _read_entry(item: yaml.Node, path: Path) -> tuple[int, str]:
    values = _get_values(item, "case") or [item]
    if len(values) != 1 or not isinstance(values[0], yaml.ScalarNode) or not values[0].value.strip():
        raise InputError(f"{path}:{item.start_mark.line + 1}: a test must be a string, or a mapping with one `case`")
    return values[0].start_mark.line + 1, values[0].value


def _read_block(block: yaml.Node, path: Path) -> NumberedLines:
    tests = _get_values(block, "tests")
    is_empty = len(tests) == 1 and tests[0].value == ""
    if len(tests) != 1 or not (is_empty or isinstance(tests[0], yaml.SequenceNode)):
        raise InputError(f"{path}:{block.start_mark.line + 1}: not a test list: a block needs one `tests` list")
    return [_read_entry(item, path) for item in tests[0].value]


def _find_blocks(root: yaml.Node | None) -> list[yaml.Node]:
    if not isinstance(root, yaml.MappingNode):
        return []
    blocks: list[yaml.Node] = [root] if _get_values(root, "tests") else []
    for key, value in root.value:
        if key.value != "tests" and isinstance(value, yaml.SequenceNode):
            blocks += value.value
    return blocks


def read_yaml_blocks(path: Path, stage: str | None) -> Iterator[NumberedLines]:
    """Yields the entries of each block that applies to `stage`. None selects every block."""
    blocks = _find_blocks(read_yaml_nodes(path))
    if not blocks:
        raise InputError(f"{path}: not a test list: it has neither a `tests` list nor a list of test-db blocks")
    for block in blocks:
        lines = _read_block(block, path)
        if stage is None or _get_stage(block) in (stage, None):
            yield lines
