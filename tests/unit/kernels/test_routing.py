"""The router's work lists for the Hopper kernel. The interpreter cannot run it, so no CPU contract covers them."""

import subprocess
import sys

import pytest
import torch

from m3gate.bundle import KERNELS
from m3gate.system.processes import build_python_env
from m3kernels.batch import PAGE, TOPK
from m3kernels.contracts.inputs import IndexLayout, convert_layout, make_block_indexes, make_step

KV_HEADS = 2
GROUP_SIZE = 8


def run_router(step, blocks):
    """Returns the workspace's sections after routing, as on an H100, and the number of tokens in a tile."""
    from m3kernels.triton_ops import launch, prefill

    prefill.can_use_gluon = lambda *tensors: True
    launch.H100_SM_COUNT = 1
    q = torch.empty(len(blocks), KV_HEADS * GROUP_SIZE, 128, dtype=torch.bfloat16)
    cache = torch.empty(1, KV_HEADS, PAGE, 256, dtype=torch.bfloat16)
    (plan,) = prefill._build_plan(step.batch, q, cache, blocks, q, None, None, 1.0, 0)
    workspace = torch.full((plan.workspace_size,), -1, dtype=torch.int32)
    plan.clear.run(workspace)
    plan.route.run(blocks, workspace, torch.empty(0), step.batch.block_table, *launch.get_length_tensors(step.batch))
    return [workspace[offset:] for offset in plan.route.scalars[1]], plan.route.constants["TILE_TOKENS"]


def read_shared_entries(step, tiles, tile_tokens):
    from m3kernels.triton_ops.routing import TILE_FIELDS

    for tile_start in range(0, step.token_count, tile_tokens):
        for head in range(KV_HEADS):
            fields = tiles[(tile_start // tile_tokens * KV_HEADS + head) * TILE_FIELDS.value :]
            for page, key_count, first_key, token_mask in fields[4 : 4 + 4 * fields[0]].view(-1, 4).tolist():
                for token in (tile_start + bit for bit in range(tile_tokens) if token_mask >> bit & 1):
                    request = step.request_indices[token]
                    assert page == step.batch.block_table[request, first_key // PAGE]
                    assert key_count == step.lengths[request] - first_key
                    yield token, head, first_key // PAGE


def check_routing():
    torch.manual_seed(0)
    step = make_step([9000, 300, 4100], [21, 5, 19])
    blocks = make_block_indexes(step, KV_HEADS, overlapping=True)
    blocks[3, 0, 0] = -1  # padding before valid indexes
    blocks[4, 1, 1] = step.batch.max_blocks + 1  # out of range
    blocks[7] = -1  # a token with no selected block
    sections, tile_tokens = run_router(step, convert_layout(blocks, IndexLayout.GAPPED))
    entries, _, tiles, tokens = sections
    token_count = len(blocks)

    shared_entries = list(read_shared_entries(step, tiles, tile_tokens))
    entries = entries[: KV_HEADS * step.batch.max_blocks * token_count].view(KV_HEADS, -1, token_count)
    part_indexes = {(token, head): [] for token in range(token_count) for head in range(KV_HEADS)}
    per_token_entries = []
    for head, block, index in (entries >= 0).nonzero().tolist():
        token, part = divmod(int(entries[head, block, index]) // PAGE, TOPK)
        part_indexes[token, head].append(part)
        per_token_entries.append((token, head, block))

    is_valid = (blocks >= 0) & (blocks < step.visible_block_counts[:, None, None])
    expected = [(token, head, int(blocks[token, head, slot])) for token, head, slot in is_valid.nonzero().tolist()]
    assert sorted(shared_entries + per_token_entries) == sorted(expected)
    assert len(shared_entries) > len(per_token_entries) > 0
    token_fields = tokens[: token_count * KV_HEADS * 2].view(token_count, KV_HEADS, 2)
    for (token, head), indexes in part_indexes.items():
        position, part_count = token_fields[token, head].tolist()
        assert (position, sorted(indexes)) == (step.positions[token], list(range(part_count)))


@pytest.mark.interpreter
def test_each_entry_is_routed_exactly_once():
    env = build_python_env(KERNELS) | {"TRITON_INTERPRET": "1"}  # Triton reads it on import
    process = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=env)
    assert process.returncode == 0, process.stderr[-3000:]


if __name__ == "__main__":
    check_routing()
