"""The definition of a contract case, and the assertions that cases use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

DTYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}


class ViolationError(Exception):
    """The implementation violated its contract."""


class GpuRequirement(StrEnum):
    """The reason that a case is skipped on a CPU."""

    LARGE = "large"
    CUDA_GRAPH = "CUDA graph"


@dataclass(frozen=True)
class Case:
    op: str
    label: str
    check: Callable[..., float | None]  # takes the op and `options`; may return the fraction of its tolerance used
    options: dict[str, Any] = field(default_factory=dict)
    gpu_requirement: GpuRequirement | None = None
    compares_output: bool = True  # False if it only checks that invalid arguments are rejected

    @property
    def name(self) -> str:
        """Waivers refer to the name and it seeds the case's inputs, so it must never change."""
        return f"{self.op}[{self.label}]"


def require(condition: bool | Tensor, message: str) -> None:
    if not condition:
        raise ViolationError(message)


def require_within_tolerance(errors: Tensor, tolerances: Tensor | float, description: str) -> float:
    """Returns the largest ratio of an error to its tolerance. Raises `ViolationError` if it is above 1, or NaN."""
    if errors.numel() == 0:
        return 0.0
    ratios = (errors / tolerances).nan_to_num(nan=torch.inf, posinf=torch.inf)
    max_ratio = float(ratios.max())
    worst_index = [int(index) for index in torch.unravel_index(ratios.argmax(), ratios.shape)]
    error = float(errors[tuple(worst_index)])
    require(max_ratio <= 1, f"{description} is {error:.3g} at {worst_index}, {max_ratio:.3g} times its tolerance")
    return max_ratio
