"""An op may write only to its outputs."""

import pytest
import torch

from m3kernels import reference
from m3kernels.batch import Batch
from m3kernels.contracts import snapshots
from m3kernels.contracts.case import ViolationError
from m3kernels.contracts.runner import Status
from m3kernels.registry import OPS

INPUTS_BY_OP = {  # the label of a small case, and the op's read-only parameters
    "build_kv_page_indices": ("page_edges", ["block_ids_cpu", "kv_lens_cpu"]),
    "index_score": ("bf16-one_page", ["index_q", "index_cache", "batch"]),
    "select_blocks": ("1_blocks", ["scores", "batch"]),
    "sparse_decode": ("fp8-one_page", ["q", "cache", "blocks", "batch"]),
    "sparse_prefill": ("fp8-scales", ["q", "cache", "blocks", "batch", "k_scale", "v_scale"]),
    "fp8_indexer": ("one_token", ["rows", "weights", "positions", "slots"]),
    "fp8_kv_insert": ("one_token", ["rows", "weights", "positions", "slots"]),
    "fp8_horizontal": ("one_token", ["rows", "weights", "positions", "slots", "table"]),
    "dense_attention": ("short-mqa_hd256-gen-bf16-HND-p32", ["q", "keys", "values", "batch"]),
}


def test_the_inputs_of_every_op_are_covered():
    assert set(INPUTS_BY_OP) == set(OPS)


@pytest.mark.parametrize(
    ("op_name", "label", "parameter"),
    [(op_name, label, parameter) for op_name, (label, inputs) in INPUTS_BY_OP.items() for parameter in inputs],
)
def test_an_op_with_correct_output_fails_if_it_modifies_an_input(run_on_cpu, flip_last_bit, op_name, label, parameter):
    spec = OPS[op_name]

    def modify_input(*args, **options):
        result = spec.reference(*args, **options)
        value = spec.signature.bind(*args, **options).arguments[parameter]
        flip_last_bit(value.seq_lens if isinstance(value, Batch) else value)
        return result

    outcome = run_on_cpu(f"{op_name}[{label}]", modify_input)
    assert outcome.status is Status.FAILED
    assert outcome.detail.startswith(f"the op modified its input `{parameter}")


def test_an_op_cannot_make_the_oracle_agree_by_zeroing_the_cache(run_on_cpu):
    def zero_cache_and_output(q, cache, blocks, batch, out, scale):
        cache.zero_()
        out.zero_()

    assert run_on_cpu("sparse_prefill[bf16-no_prefix]", zero_cache_and_output).status is Status.FAILED


def test_an_op_must_not_rebind_its_output_buffer(run_on_cpu):
    def rebind_output(q, cache, blocks, batch, out, scale):
        reference.sparse_decode(q, cache, blocks, batch, out.set_(torch.empty_like(out)), scale)

    assert "address, shape or strides of `out`" in run_on_cpu("sparse_decode[bf16-one_page]", rebind_output).detail


def test_checksums_detect_changes_to_a_large_input(flip_last_bit):
    tensor = torch.ones(snapshots.MAX_COPY_BYTES // 4 + 2)
    tensor[0] = 2
    arguments = snapshots.Arguments(inputs={"cache": tensor}, outputs={})
    assert snapshots._summarize_storage(tensor).nbytes < 1024
    with snapshots.require_unchanged(arguments):
        pass

    def negate_elements(tensor):
        tensor[:4].neg_()

    def swap_elements(tensor):
        tensor[:2].copy_(tensor[:2].flip(0))

    for modify in (flip_last_bit, negate_elements, swap_elements):
        with pytest.raises(ViolationError, match="modified its input"), snapshots.require_unchanged(arguments):
            modify(tensor)
