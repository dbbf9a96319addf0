"""Waivers for the kernel contracts:  [full:<device>/][<impl>::]<op>[<case>] SKIP ([until <date>:] <reason>)"""

import datetime
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

import msgspec

from m3gate.kernel_runner.contracts import CaseStatus, ContractReport
from m3gate.system.outcome import InputError
from m3gate.test_lists.devices import matches_device
from m3gate.test_lists.entries import Entry, Marker
from m3gate.test_lists.expiry import parse_expiry_date
from m3gate.test_lists.validate import read_valid_entries


class WaiverState(StrEnum):
    STILL_FAILING = "still fails"
    NOW_PASSING = "has begun to pass"
    EXPIRED = "has expired"


class Waiver(msgspec.Struct):
    location: str  # <file name>:<line number>
    entry: Entry
    is_expired: bool

    def matches_case(self, report: ContractReport, case_name: str) -> bool:
        if self.entry.scope is not None and not matches_device(self.entry.scope, report.device or ""):
            return False
        impl, _, waived_name = self.entry.name.rpartition("::")
        op_name = case_name.partition("[")[0]
        return impl in ("", report.impl) and waived_name in (case_name, op_name)


class WaiverUse(msgspec.Struct):
    """A waiver that matched at least one executed case of an arm."""

    arm: str
    location: str = msgspec.field(name="place")
    name: str
    reason: str
    state: WaiverState


def _create_waiver(path: Path, entry: Entry) -> Waiver:
    if entry.marker in (None, Marker.TIMEOUT):
        raise InputError(f"{path}:{entry.line_number}: a waiver needs SKIP, XFAIL or UNSTABLE")
    try:
        expiry_date = parse_expiry_date(entry)
    except ValueError as error:
        raise InputError(f"{path}:{entry.line_number}: {error}") from error
    is_expired = expiry_date is not None and datetime.date.today() > expiry_date
    return Waiver(f"{path.name}:{entry.line_number}", entry, is_expired)


def read_waivers(paths: Iterable[Path]) -> list[Waiver]:
    return [_create_waiver(path, entry) for path in paths for entry in read_valid_entries(path)]


def apply_waivers(report: ContractReport, waivers: list[Waiver], arm: str = "") -> list[WaiverUse]:
    """Sets the status of each failed case in `report` that an unexpired waiver matches to WAIVED."""
    uses = []
    for waiver in waivers:
        executed_cases = [
            case
            for case in report.cases
            if case.status != CaseStatus.SKIPPED and waiver.matches_case(report, case.name)
        ]
        if not executed_cases:
            continue
        failing_cases = [case for case in executed_cases if case.status != CaseStatus.PASSED]
        if not failing_cases:
            state = WaiverState.NOW_PASSING
        elif waiver.is_expired:
            state = WaiverState.EXPIRED
        else:
            state = WaiverState.STILL_FAILING
            for case in failing_cases:
                case.status = CaseStatus.WAIVED
        uses.append(WaiverUse(arm, waiver.location, waiver.entry.name, waiver.entry.reason, state))
    return uses
