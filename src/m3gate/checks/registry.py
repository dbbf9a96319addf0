"""The checks that a gate runs: the built-in ones, and those of installed packages."""

import functools
import pkgutil
from importlib import metadata
from typing import TYPE_CHECKING

from m3gate.system.outcome import InputError

if TYPE_CHECKING:
    from m3gate.checks.base import Check
    from m3gate.config.schema import Config

ENTRY_POINT_GROUP = "m3gate.checks"
# In the order of their results. They are imported on first use, since computing keys needs only this list.
BUILT_IN_CHECKS = (
    "m3gate.checks.build:BuildCheck",
    "m3gate.checks.contracts:ContractsCheck",
    "m3gate.checks.acceptance:AcceptanceCheck",
    "m3gate.checks.serving:ServingCheck",
    "m3gate.checks.kernels:KernelsCheck",
    "m3gate.checks.matching:MatchingCheck",
    "m3gate.checks.load:LoadCheck",
    "m3gate.checks.cross_scoring:CrossScoringCheck",
    "m3gate.checks.timing:TimingCheck",
)


def _load_entry_point(entry_point: metadata.EntryPoint) -> "type[Check]":
    from m3gate.checks.base import Check

    try:
        check_type = entry_point.load()
    except Exception as error:  # a check that cannot run must stop the gate, whatever the cause
        raise InputError(f"cannot load the check {entry_point.value}: {error!r}") from error
    if not (isinstance(check_type, type) and issubclass(check_type, Check) and hasattr(check_type, "name")):
        raise InputError(f"the entry point {entry_point.value} is not a subclass of Check with a name")
    return check_type


@functools.cache
def _load_installed_checks() -> "list[type[Check]]":
    entry_points = sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry_point: entry_point.value)
    return [_load_entry_point(entry_point) for entry_point in entry_points]


def list_check_versions() -> list[object]:
    """Key material. The versions of the stages cover the built-in checks."""
    return [*BUILT_IN_CHECKS, *((check.name, check.version) for check in _load_installed_checks())]


def create_checks(config: "Config") -> "list[Check]":
    """New instances of the enabled checks."""
    check_types = [*map(pkgutil.resolve_name, BUILT_IN_CHECKS), *_load_installed_checks()]
    names = [check_type.name for check_type in check_types]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"more than one check is named {duplicates[0]}")
    checks = [check_type(config) for check_type in check_types]
    return [check for check in checks if check.is_enabled()]
