"""Detects an implementation that monkeypatches the harness or the vLLM plugin."""

import importlib
import inspect
import sys
from typing import Any

LAZY_MODULES = ("m3kernels.vllm_plugin.counts", "m3kernels.vllm_plugin.plug")
KERNEL_PACKAGE = "m3kernels.triton_ops"


class HarnessSnapshot:
    """The attributes of the harness's modules and classes. Create it before the implementation is imported."""

    def __init__(self) -> None:
        for name in LAZY_MODULES:
            importlib.import_module(name)
        self.namespaces: dict[str, tuple[Any, dict[str, Any]]] = {}
        for name, module in list(sys.modules.items()):
            if name.startswith("m3kernels.") and not name.startswith(KERNEL_PACKAGE):
                self._add_namespace(name, module)
                for value in vars(module).values():
                    if inspect.isclass(value) and value.__module__ == name:
                        self._add_namespace(f"{name}.{value.__name__}", value)

    def _add_namespace(self, name: str, owner: Any) -> None:
        attributes = {key: value for key, value in vars(owner).items() if not key.startswith("__")}
        self.namespaces[name] = (owner, attributes)

    def find_replaced_attribute(self) -> str | None:
        for name, (owner, attributes) in self.namespaces.items():
            for key, value in attributes.items():
                if vars(owner).get(key) is not value:
                    return f"{name}.{key}"
        return None
