"""The table of ops. The contracts, the faults, the loader and the vLLM plugin all derive from it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from . import reference

Op = Callable[..., Any]
Implementation = dict[str, Op]  # by op name


@dataclass(frozen=True, kw_only=True)
class OpSpec:
    """The definition of one op."""

    reference: Op
    """The PyTorch reference, which also defines the op's name and signature."""
    case_module: str
    """The module of `m3kernels.contracts` whose `generate_cases(op_name)` yields the op's cases."""
    output_parameters: tuple[str, ...] = ()
    """The only arguments that the op may write to."""
    is_serving: bool = False
    """Whether the vLLM plugin calls the op."""
    is_producer: bool = False
    """Whether the op is an FP8 producer, whose parameters begin with `rows, weights, positions, slots`."""

    def __post_init__(self) -> None:
        for parameter in self.output_parameters:
            if parameter not in self.signature.parameters:
                raise ValueError(f"output_parameters names {parameter!r}, which is not a parameter of {self.name}")

    @property
    def name(self) -> str:
        return self.reference.__name__

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.reference)


_SPECS = (
    OpSpec(reference=reference.build_kv_page_indices, case_module="page_indices"),
    OpSpec(reference=reference.index_score, case_module="score", is_serving=True),
    OpSpec(reference=reference.select_blocks, case_module="select", output_parameters=("out",), is_serving=True),
    OpSpec(reference=reference.sparse_decode, case_module="attention", output_parameters=("out",), is_serving=True),
    OpSpec(reference=reference.sparse_prefill, case_module="attention", output_parameters=("out",), is_serving=True),
    OpSpec(
        reference=reference.fp8_indexer,
        case_module="producers",
        output_parameters=("index_cache",),
        is_producer=True,
    ),
    OpSpec(
        reference=reference.fp8_kv_insert,
        case_module="producers",
        output_parameters=("cache",),
        is_producer=True,
    ),
    OpSpec(
        reference=reference.fp8_horizontal,
        case_module="producers",
        output_parameters=("cache", "index_cache"),
        is_producer=True,
    ),
    OpSpec(reference=reference.dense_attention, case_module="dense", output_parameters=("out",)),
)

OPS: Mapping[str, OpSpec] = MappingProxyType({spec.name: spec for spec in _SPECS})
SERVING_OPS = tuple(spec.name for spec in _SPECS if spec.is_serving)
PRODUCER_OPS = tuple(spec.name for spec in _SPECS if spec.is_producer)
