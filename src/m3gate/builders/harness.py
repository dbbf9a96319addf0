"""Defines which modules of `m3kernels` are the harness, and checks that a user's files replace none of them."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

from m3gate import bundle
from m3gate.system import digests
from m3gate.system.outcome import InputError

PACKAGE = "m3kernels"
KERNEL_MODULES = frozenset({"triton_ops", "aot"})  # every other bundled module of PACKAGE is harness
ENGINE_MODULES = frozenset({"vllm", "torch", "triton", "numpy", "flashinfer", "transformers"})
STARTUP_MODULES = frozenset({"sitecustomize", "usercustomize"})
MODULE_SUFFIXES = (".py", ".pyc", ".so")
MAX_LISTED_FILES = 5


def get_top_level_name(relative_path: str) -> str:
    """Returns the first component of the module that `relative_path` belongs to."""
    return re.split(r"[./]", relative_path)[0]


def is_harness_file(relative_path: str) -> bool:
    """Also true of a new file that would shadow a harness module, such as `m3kernels/reference/__init__.py`."""
    package, _, inner_path = relative_path.partition("/")
    bundled_modules = {get_top_level_name(path.name) for path in (bundle.KERNELS / PACKAGE).iterdir()}
    return package == PACKAGE and get_top_level_name(inner_path) in bundled_modules - KERNEL_MODULES


def _digest_harness_modules(directory: Path) -> dict[str, str]:
    package_directory = directory / PACKAGE
    if not package_directory.is_dir():
        return {}
    hashes = {f"{PACKAGE}/{name}": digest for name, digest in digests.digest_tree(package_directory).items()}
    return {name: digest for name, digest in hashes.items() if name.endswith(MODULE_SUFFIXES) and is_harness_file(name)}


def require_unchanged_harness(directory: Path, label: str, must_be_complete: bool) -> None:
    """Raises `InputError` if `directory` has an `m3kernels` whose harness differs from the bundled one.

    Unless `must_be_complete`, harness files may be absent. `label` names `directory` in the message.
    """
    if not (directory / PACKAGE).is_dir():
        return
    expected = _digest_harness_modules(bundle.KERNELS)
    actual = _digest_harness_modules(directory)
    differences = [f"changes {name}" for name in actual if name in expected and actual[name] != expected[name]]
    differences += [f"adds {name}" for name in actual if name not in expected]
    if must_be_complete:
        differences += [f"lacks {name}" for name in expected if name not in actual]
    if differences:
        listing = ", ".join(differences[:MAX_LISTED_FILES])
        if len(differences) > MAX_LISTED_FILES:
            listing += f" and {len(differences) - MAX_LISTED_FILES} more"
        raise InputError(
            f"{label} {listing}. The harness and the vLLM plugin cannot be replaced: restore them from "
            f"{bundle.KERNELS}, and keep kernels in {PACKAGE}/triton_ops or in a new module"
        )


def _find_module_file(directory: Path, name: str) -> Path | None:
    """A directory with no `__init__` is at most a namespace package, which shadows no installed module."""
    candidates = [*directory.glob(f"{name}.*"), *directory.glob(f"{name}/__init__.*")]
    return next((path for path in candidates if path.suffix in MODULE_SUFFIXES), None)


def require_no_shadowing(directory: Path, label: str, installed_modules: Collection[str] = ()) -> None:
    """Raises `InputError` if `directory`, at the front of `sys.path`, would replace a module that the harness uses."""
    reserved_names = {*ENGINE_MODULES, *STARTUP_MODULES, *sys.stdlib_module_names, *installed_modules}
    for name in sorted({get_top_level_name(path.name) for path in directory.iterdir()}):
        module_file = _find_module_file(directory, name) if name in reserved_names or name == PACKAGE else None
        if module_file is None or module_file.parent == directory / PACKAGE:
            continue
        raise InputError(
            f"{label} holds {module_file.relative_to(directory)}, which would shadow the module {name} "
            "in the harness and the engine; rename or remove it"
        )
