"""Collects the cases of every registered op."""

import importlib

from ..registry import OPS
from .case import Case

# Imported with this module, so that `HarnessSnapshot` records them before an implementation can patch them.
_CASE_MODULES = {name: importlib.import_module(f".{spec.case_module}", __package__) for name, spec in OPS.items()}


def list_cases() -> list[Case]:
    """Every case, in the order of the registry."""
    return [case for op_name, module in _CASE_MODULES.items() for case in module.generate_cases(op_name)]
