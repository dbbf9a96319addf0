"""Reads a YAML file that a user wrote."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from m3gate.system.bounded_input import read_bytes
from m3gate.system.outcome import InputError

MAX_BYTES = 1 << 20
MAX_EXPANDED_NODES = 1 << 20
# PyYAML's scalar constructors raise these for a value such as `2027-02-30` or `!!bool maybe`.
SCALAR_ERRORS = (ValueError, LookupError, AttributeError, OverflowError)


def _check_expanded_size(root: yaml.Node) -> None:
    """Aliases can make a small file expand exponentially, or infinitely if one refers to its own anchor."""
    pending_nodes = [root]
    node_count = 1
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, yaml.ScalarNode):
            continue
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for item in node.value for child in item]
        pending_nodes += children
        node_count += len(children)
        if node_count > MAX_EXPANDED_NODES:
            raise yaml.YAMLError(f"its aliases expand to more than {MAX_EXPANDED_NODES:,} nodes")


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys and alias bombs, and reports an invalid scalar with its position."""

    def get_single_node(self) -> yaml.Node | None:
        root = super().get_single_node()
        if root is not None:
            _check_expanded_size(root)
        return root

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except SCALAR_ERRORS as error:
            type_name = node.tag.rpartition(":")[2]
            problem = f"the value is not a valid {type_name}; put it in quotes if it is a string"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        items = node.value if isinstance(node, yaml.MappingNode) else []
        for key, _ in items:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


@contextlib.contextmanager
def _open_yaml(path: Path) -> Iterator[io.BytesIO]:
    """PyYAML quotes the source line in its errors unless it reads a stream, and that line may hold a credential."""
    stream = io.BytesIO(read_bytes(path, MAX_BYTES))
    stream.name = str(path)
    try:
        yield stream
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape outside Unicode
        raise InputError(f"{path}: not valid YAML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: not valid YAML: it is nested too deeply") from error


def read_yaml(path: Path) -> Any:
    with _open_yaml(path) as stream:
        return yaml.load(stream, _StrictLoader)


def read_yaml_nodes(path: Path) -> yaml.Node | None:
    """Returns the syntax tree, whose nodes have line numbers."""
    with _open_yaml(path) as stream:
        root: yaml.Node | None = yaml.compose(stream, _StrictLoader)
    return root
