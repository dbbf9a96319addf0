"""The implementations that a benchmark compares, each as an index stage and an attention stage."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..batch import HEAD_DIM, Batch
from ..implementations import Implementation
from .shape import Shape
from .workload import Workload

PEER_MODULES = {
    "vllm": "m3kernels.peers.vllm_triton",
    "vllm_producer": "m3kernels.peers.vllm_ops",
    "flashinfer": "m3kernels.peers.flashinfer_msa",
}


@dataclass(frozen=True)
class Contender:
    score_and_select: Callable[..., None]
    attend: Callable[..., None]

    def build_stages(self, workload: Workload, blocks: Tensor) -> dict[str, Callable[[Batch], None]]:
        def run_index(batch: Batch) -> None:
            self.score_and_select(workload.index_q, workload.index_cache, batch, blocks)

        def run_attention(batch: Batch) -> None:
            self.attend(workload.q, workload.cache, blocks, batch, workload.out, HEAD_DIM**-0.5)

        def run_chain(batch: Batch) -> None:
            run_index(batch)
            run_attention(batch)

        return {"chain": run_chain, "index": run_index, "attention": run_attention}


def make_contender(ops: Implementation, shape: Shape) -> Contender:
    def score_and_select(index_q: Tensor, index_cache: Tensor, batch: Batch, out: Tensor) -> None:
        ops["select_blocks"](ops["index_score"](index_q, index_cache, batch), batch, out)

    return Contender(score_and_select, ops["sparse_decode" if shape.is_decode else "sparse_prefill"])


def import_peers() -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the modules of the available peers, and the reason why each other peer is absent, both by name."""
    if not torch.cuda.is_available():
        return {}, dict.fromkeys(PEER_MODULES, "needs a GPU")
    modules = {}
    absent_peers = {}
    for name, module_name in PEER_MODULES.items():
        try:
            module = importlib.import_module(module_name)
            if name == "vllm_producer":
                module.import_cuda_producer()  # the module imports even if vLLM lacks this kernel
        except (ImportError, NotImplementedError) as error:
            absent_peers[name] = str(error)
        else:
            modules[name] = module
    return modules, absent_peers


def make_peer_contenders(modules: dict[str, Any], shape: Shape) -> dict[str, Contender]:
    contenders = {}
    if vllm := modules.get("vllm"):
        attend = vllm.sparse_decode if shape.is_decode else vllm.sparse_prefill
        contenders["vllm"] = Contender(vllm.score_and_select, attend)
        if not shape.is_decode and vllm.token_prefill is not vllm.sparse_prefill:
            contenders["vllm_per_token"] = Contender(vllm.score_and_select, vllm.token_prefill)
    if (flashinfer := modules.get("flashinfer")) and torch.bfloat16 not in (shape.dtype, shape.index_dtype):
        contenders["flashinfer"] = Contender(flashinfer.score_and_select, flashinfer.attend)
    return contenders
