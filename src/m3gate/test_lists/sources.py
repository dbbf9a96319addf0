"""Resolves a test name in a source tree. The sources are parsed, never imported."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

# The directories that a test name may be relative to. The last is that of a TensorRT-LLM checkout.
TEST_ROOTS = ("", "tests", "tests/integration/defs")
Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@functools.cache
def _parse_module(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes(), str(path))


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes in the scope of a module or a class, including those under `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, ast.stmt | ast.ExceptHandler) and not isinstance(child, Definition):
            yield from _walk_scope(child)


@functools.cache
def _get_members(scope: ast.AST) -> dict[str, ast.AST]:
    """Returns the names that `scope` defines, imports or assigns."""
    members: dict[str, ast.AST] = {}
    for node in _walk_scope(scope):
        if isinstance(node, Definition):
            members[node.name] = node
        elif isinstance(node, ast.alias):
            members[node.asname or node.name] = node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            members[node.id] = node
    return members


def _find_member(scope: ast.AST, name: str, path: Path, visited: frozenset[ast.AST] = frozenset()) -> ast.AST | None:
    """Also searches base classes that are defined in `path` or in another module of its directory."""
    members = _get_members(scope)
    if name in members or not isinstance(scope, ast.ClassDef) or scope in visited:
        return members.get(name)
    for base in scope.bases:
        base_name = ast.unparse(base).rpartition(".")[2]
        for module_path in (path, *sorted(path.parent.glob("*.py"))):
            base_class = _get_members(_parse_module(module_path)).get(base_name)
            if not isinstance(base_class, ast.ClassDef):
                continue
            if member := _find_member(base_class, name, module_path, visited | {scope}):
                return member
    return None


def _find_missing_member(path: Path, member_names: list[str]) -> str | None:
    """Returns the first of the nested `member_names` that is not defined. Imported names are not followed."""
    scope: ast.AST | None = _parse_module(path)
    for name in member_names:
        if not isinstance(scope, ast.Module | ast.ClassDef):
            break
        scope = _find_member(scope, name, path)
        if scope is None:
            return name
    return None


def find_resolution_error(test_name: str, source: Path) -> str | None:
    """Returns why `test_name` does not exist under `source`, or None if it does. Parameter ids are not checked."""
    node_id = re.split(r"[\[\s]", test_name, maxsplit=1)[0]
    relative_path, *member_names = node_id.split("::")
    candidates = (source / root / relative_path for root in TEST_ROOTS)
    path = next((candidate for candidate in candidates if candidate.exists()), None)
    if path is None or (member_names and path.is_dir()):
        return f"{relative_path} does not exist"
    if not member_names:
        return None
    try:
        missing_name = _find_missing_member(path, member_names)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"a source file does not parse: {error}"
    return None if missing_name is None else f"{relative_path} has no {missing_name}"
