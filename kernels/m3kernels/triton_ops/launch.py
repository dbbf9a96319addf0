"""Host side of every launch: on a GPU, in the interpreter, or only compiled.

An op builds a plan once for each geometry of its arguments, so the layers of a step share one plan. A plan holds
`Launch` objects, which call their compiled kernels without Triton's dispatch.
"""

import functools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import torch
import triton
from torch import Tensor

from ..batch import Batch

INTERPRETED = bool(triton.knobs.runtime.interpret)
H100_SM_COUNT = 132
WARP_SIZE = 32
ALIGNMENT = 16  # Triton specializes a kernel on whether each pointer and integer is a multiple of this
MAX_CACHED_PLANS = 1024
BATCH_ARGUMENTS = ("table_ptr", "cu_seqlens_ptr", "seq_lens_ptr", "request_count", "q_len")

# While this holds a list, launches compile into it and do not run.
compiled_only: ContextVar[list[Any] | None] = ContextVar("compiled_only", default=None)
plan_cache: dict[Hashable, Any] = {}


class Launch:
    """A kernel with its grid, scalars and constants bound. `run` takes the tensors, which lead its parameters.

    Later calls reuse the kernel that the first one compiled, so their tensors must have the same dtypes and alignment.
    Every launch is a programmatic dependent launch, so every kernel must call `wait_for_previous_grid`.
    """

    def __init__(self, kernel: Any, grid: tuple[int, ...], *scalars: Any, **constants: Any) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1, 1)[:3]
        self.scalars = scalars
        self.constants = constants
        self.run: Callable[..., None] = self._dispatch

    def _dispatch(self, *tensors: Tensor | None) -> None:
        """The first call takes Triton's own path, which finds or compiles the kernel."""
        if 0 in self.grid:
            return
        arguments = (*tensors, *self.scalars)
        if (compiled_kernels := compiled_only.get()) is not None:
            compiled_kernels.append(self.kernel.warmup(*arguments, grid=self.grid, launch_pdl=True, **self.constants))
            return
        compiled = self.kernel[self.grid](*arguments, launch_pdl=True, **self.constants)
        if not INTERPRETED:
            constants = [self.constants[name] for name in self.kernel.arg_names[len(arguments) :]]
            self.run = _bind_compiled(compiled, self.grid, (*self.scalars, *constants))


def _bind_compiled(compiled: Any, grid: tuple[int, ...], trailing_arguments: tuple[Any, ...]) -> Callable[..., None]:
    driver = triton.runtime.driver.active
    get_stream = functools.partial(driver.get_current_stream, driver.get_current_device())
    run_kernel = compiled.run
    handles = (compiled.function, compiled.packed_metadata, None, None, None)  # no launch metadata and no hooks

    def run(*tensors: Tensor | None) -> None:
        # Given a tensor, not an address, the launcher would query the driver about it.
        pointers = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        run_kernel(*grid, get_stream(), *handles, *pointers, *trailing_arguments)

    return run


def get_plan[Plan](
    build: Callable[..., Plan], batch: Batch, tensors: tuple[Tensor | None, ...], *options: Hashable
) -> Plan:
    """Returns `build(batch, *tensors, *options)`, cached by geometry. `build` must not keep or read the tensors."""
    layouts = [None if x is None else (x.shape, x.stride(), x.dtype, x.data_ptr() % ALIGNMENT) for x in tensors]
    key = (build, batch.geometry, options, *layouts)
    plan: Plan | None = plan_cache.get(key)
    if plan is None:
        if len(plan_cache) >= MAX_CACHED_PLANS:
            plan_cache.clear()
        plan = plan_cache[key] = build(batch, *tensors, *options)
    return plan


@functools.cache
def get_sm_count(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else H100_SM_COUNT


def can_use_gluon(*tensors: Tensor) -> bool:
    """The Gluon kernels need sm_90, on a GPU or ahead of time, and tensors with aligned, contiguous rows."""
    if INTERPRETED or triton.runtime.driver.active.get_current_target().arch != 90:
        return False
    offsets = [offset for tensor in tensors for offset in (tensor.data_ptr(), *tensor.stride()[:-1])]
    return all(tensor.stride(-1) == 1 for tensor in tensors) and all(offset % ALIGNMENT == 0 for offset in offsets)


def get_length_tensors(batch: Batch) -> tuple[Tensor | None, Tensor]:
    """The kernels' `cu_seqlens_ptr` and `seq_lens_ptr`."""
    cu_seqlens = batch.cu_seqlens_q
    return None if cu_seqlens is None else cu_seqlens.contiguous(), batch.seq_lens.contiguous()


def step_kernel(*varying: str, jit: Any = triton.jit) -> Any:
    """`jit` for a kernel that must not compile again when the batch or an argument named in `varying` changes."""
    return jit(do_not_specialize=[*BATCH_ARGUMENTS, *varying])
