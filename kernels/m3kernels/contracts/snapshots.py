"""Snapshots an op's inputs before each call, and fails an op that changes them.

An oracle runs only after that check has passed, so it reads the original inputs.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..registry import OPS, Op
from .case import require

MAX_COPY_BYTES = 64 << 20  # a larger storage is checksummed, in constant memory
CHECKSUM_WORD_COUNT = 1 << 22


@dataclass(frozen=True)
class Arguments:
    """The tensors of one call, by parameter name."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@functools.cache
def _get_multipliers(device: torch.device) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)  # the default generator belongs to the case
    multipliers = torch.empty(CHECKSUM_WORD_COUNT, dtype=torch.int64, device="cpu")
    return multipliers.random_(generator=generator).to(device)


def _view_storage(tensor: Tensor) -> Tensor:
    """The bytes of the whole storage: the gaps of a strided view belong to the caller too."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _summarize_storage(tensor: Tensor) -> Tensor:
    """A small storage's bytes, or a large one's checksums, which miss a change with a probability under 2^-31."""
    storage = _view_storage(tensor)
    if len(storage) % 8:
        return storage.clone()
    if len(storage) <= MAX_COPY_BYTES:
        return storage.view(torch.int64).clone()  # words compare faster than bytes
    multipliers = _get_multipliers(storage.device)
    chunks = storage.view(torch.int32).split(CHECKSUM_WORD_COUNT)
    return torch.stack([(chunk * multipliers[: len(chunk)]).sum() for chunk in chunks])


def _get_geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


@contextlib.contextmanager
def require_unchanged(arguments: Arguments) -> Iterator[None]:
    """Raises `ViolationError` if the block changes an input's bytes, or any tensor's address, shape or strides."""
    tensors = arguments.inputs | arguments.outputs
    geometries = {name: _get_geometry(tensor) for name, tensor in tensors.items()}
    snapshots = {name: _summarize_storage(tensor) for name, tensor in arguments.inputs.items()}
    yield
    if any(tensor.is_cuda for tensor in tensors.values()):
        torch.cuda.synchronize()  # the op may have used another stream
    for name, tensor in tensors.items():
        require(_get_geometry(tensor) == geometries[name], f"the op changed the address, shape or strides of `{name}`")
    for name, tensor in arguments.inputs.items():
        require(torch.equal(_summarize_storage(tensor), snapshots[name]), f"the op modified its input `{name}`")


def _iterate_tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _iterate_tensors(f"{name}.{field.name}", getattr(value, field.name))


class GuardedOp:
    """Calls `function` as the op `op_name`, under `require_unchanged`."""

    def __init__(self, op_name: str, function: Op) -> None:
        self.function = function
        self.spec = OPS[op_name]

    def collect_arguments(self, *args: Any, **options: Any) -> Arguments:
        arguments = Arguments(inputs={}, outputs={})
        for name, value in self.spec.signature.bind(*args, **options).arguments.items():
            tensors = arguments.outputs if name in self.spec.output_parameters else arguments.inputs
            tensors.update(_iterate_tensors(name, value))
        return arguments

    def __call__(self, *args: Any, **options: Any) -> Any:
        with require_unchanged(self.collect_arguments(*args, **options)):
            return self.function(*args, **options)
