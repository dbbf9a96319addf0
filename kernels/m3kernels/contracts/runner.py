"""Runs one case, and classifies its outcome."""

import traceback
import zlib
from dataclasses import dataclass
from enum import StrEnum

import torch

from ..registry import Implementation
from .case import Case, ViolationError
from .graphs import CaptureError
from .snapshots import GuardedOp


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""
    tolerance_used: float | None = None
    uncapturable: bool = False
    corrupts_process: bool = False

    @property
    def needs_fresh_process(self) -> bool:
        """A failure may leave a sticky CUDA error, corrupt memory, or bad state in the implementation."""
        return self.status is Status.FAILED or self.corrupts_process


def _check_case(case: Case, op: GuardedOp, device: torch.device) -> Outcome:
    try:
        with device:
            outcome = Outcome(Status.PASSED, tolerance_used=case.check(op, **case.options))
    except NotImplementedError as error:
        outcome = Outcome(Status.SKIPPED, f"unsupported: {error}")
    if device.type == "cuda":
        torch.cuda.synchronize()  # an asynchronous error belongs to this case
    return outcome


def run_case(case: Case, ops: Implementation, device: torch.device, seed: int) -> Outcome:
    if case.op not in ops:
        return Outcome(Status.SKIPPED, "not implemented")
    if case.gpu_requirement and device.type != "cuda":
        return Outcome(Status.SKIPPED, f"needs a GPU ({case.gpu_requirement})")
    torch.manual_seed(zlib.crc32(f"{seed}/{case.name}".encode()))
    try:
        return _check_case(case, GuardedOp(case.op, ops[case.op]), device)
    except CaptureError as error:
        detail = f"cannot be captured in a CUDA graph ({error})"
        return Outcome(Status.SKIPPED, detail, uncapturable=True, corrupts_process=error.corrupts_process)
    except ViolationError as error:
        return Outcome(Status.FAILED, str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome(Status.FAILED, f"{type(error).__name__}: {error}")
