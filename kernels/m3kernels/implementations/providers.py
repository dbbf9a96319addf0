"""Finds the module whose code an op runs. `__module__` is unreliable, since `functools.wraps` overwrites it."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_WRAPPER_DEPTH = 32


def get_module_file(module_name: str) -> Path | None:
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file_name).resolve() if file_name else None


def _get_import_root(module_name: str) -> Path | None:
    """The entry of `sys.path` from which `module_name` was imported."""
    module_file = get_module_file(module_name)
    if module_file is None:
        return None
    depth = module_name.count(".")
    if module_file.stem == "__init__":
        depth += 1
    return module_file.parents[min(depth, len(module_file.parents) - 1)]


def _iterate_layer_modules(layer: Any) -> Iterator[str]:
    """Yields the defining module of `layer` and of each callable that it wraps, outermost first."""
    for _ in range(MAX_WRAPPER_DEPTH):
        if isinstance(layer, functools.partial):
            layer = layer.func
            continue
        if inspect.ismethod(layer):
            layer = layer.__func__
            continue
        if inspect.isfunction(layer):
            yield layer.__globals__.get("__name__", layer.__module__)
        elif inspect.isroutine(layer) or inspect.isclass(layer):
            yield getattr(layer, "__module__", None) or type(layer).__module__
        else:
            yield type(layer).__module__
        if not hasattr(layer, "__wrapped__"):
            return
        layer = layer.__wrapped__


def find_provider(function: Callable[..., Any], exporter_name: str) -> str:
    """The name of the module that provides `function`, which the module `exporter_name` exports.

    It is the outermost layer that is installed beside the exporter, so that a decorator such as `torch.no_grad` is
    skipped. If there is no such layer, it is the innermost one.
    """
    layer_modules = list(_iterate_layer_modules(function)) or [exporter_name]
    import_root = _get_import_root(exporter_name)
    local_modules = [name for name in layer_modules if _get_import_root(name) == import_root]
    return local_modules[0] if local_modules else layer_modules[-1]


def label_with_provider(function: Callable[..., Any], exporter_name: str) -> Callable[..., Any]:
    """Returns `function`, or an equivalent of it, whose `__module__` is its provider."""
    provider = find_provider(function, exporter_name)
    if getattr(function, "__module__", None) == provider:
        return function
    labelled = functools.partial(function)
    labelled.__module__ = provider
    return labelled
