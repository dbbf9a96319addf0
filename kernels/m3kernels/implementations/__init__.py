"""Resolves an `--impl` name to its op functions."""

import importlib
import os
from types import ModuleType

import torch

from ..faults import FAULTS
from ..registry import OPS, SERVING_OPS, Implementation
from .near_misses import find_near_miss
from .providers import label_with_provider

__all__ = [
    "BUILT_IN",
    "SERVING_OPS",
    "Implementation",
    "UnknownImplementationError",
    "default_device",
    "healthy",
    "interpret_without_gpu",
    "load",
]

BUILT_IN = {
    "reference": "m3kernels.reference",
    "triton": "m3kernels.triton_ops",
    "vllm": "m3kernels.peers.vllm_ops",
    "flashinfer": "m3kernels.peers.flashinfer_ops",
}
FAULT_PREFIX = "fault:"


class UnknownImplementationError(ValueError):
    """The name does not resolve to a valid implementation."""


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def interpret_without_gpu() -> None:
    """Enables Triton's interpreter if there is no GPU. Triton reads the setting on import, so call this first."""
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


def healthy(device: torch.device) -> Implementation:
    """The default implementation on `device`. It serves the ops that another implementation does not define."""
    return load("triton" if device.type == "cuda" else "reference", device)


def _load_fault(name: str, device: torch.device) -> Implementation:
    """`fault:<name>` wraps the default implementation, and `fault:<name>@<impl>` wraps `impl`."""
    fault_name, separator, base_name = name.removeprefix(FAULT_PREFIX).partition("@")
    if fault_name not in FAULTS:
        raise UnknownImplementationError(f"unknown fault {name!r}; choose from {', '.join(FAULTS)}")
    if separator and not base_name:
        raise UnknownImplementationError(f"{name!r} names no implementation after the @")
    base_ops = load(base_name, device) if base_name else healthy(device)
    faulty_ops = FAULTS[fault_name].wrap_ops(base_ops)
    if not faulty_ops:
        raise UnknownImplementationError(f"{name!r} would have no effect: {base_name} defines none of the fault's ops")
    return base_ops | faulty_ops


def _import_implementation(name: str) -> ModuleType:
    module_name = BUILT_IN.get(name, name)
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        is_module_missing = f"{module_name}.".startswith(f"{error.name}.")
        if name not in BUILT_IN and not is_module_missing:
            raise  # the user's module exists, and one of its own imports failed
        choices = ", ".join([*BUILT_IN, "fault:<name>"])
        message = f"cannot load {name!r}: {error}. An implementation is {choices} or an importable module"
        raise UnknownImplementationError(message) from error


def load(name: str, device: torch.device) -> Implementation:
    """The ops that `name` defines. The `__module__` of each is the module whose code it runs."""
    if name.startswith(FAULT_PREFIX):
        return _load_fault(name, device)
    module = _import_implementation(name)
    module_name = BUILT_IN.get(name, name)
    if near_miss := find_near_miss(module):
        function_name, op_name = near_miss
        raise UnknownImplementationError(
            f"{module.__file__} defines {function_name}, which is not an op and would never run. "
            f"Rename it to {op_name}, or to _{function_name} if it is a helper"
        )
    ops = {op_name: getattr(module, op_name) for op_name in OPS if hasattr(module, op_name)}
    if not ops:
        raise UnknownImplementationError(f"{name} defines none of {', '.join(OPS)}")
    for op_name, function in ops.items():
        if not callable(function):
            type_name = type(function).__name__
            raise UnknownImplementationError(f"{module_name}.{op_name} must be a function, not a {type_name}")
    return {op_name: label_with_provider(function, module_name) for op_name, function in ops.items()}
