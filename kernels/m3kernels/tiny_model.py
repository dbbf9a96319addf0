"""Writes a small MiniMax-M3 with seeded random weights:  python -m m3kernels.tiny_model OUTPUT_DIRECTORY

It has one dense and three sparse MoE layers. Token ids 0-255 are the bytes themselves, so token 0 decodes to NUL, as
it does in the real model.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models
from transformers import GenerationConfig, MiniMaxM3VLForCausalLM, MiniMaxM3VLTextConfig, PreTrainedTokenizerFast

from .batch import HEAD_DIM, PAGE

BYTE_TOKEN_COUNT = 256
BOS_TOKEN_ID = 256
EOS_TOKEN_ID = 257
PRINTABLE_TOKEN_IDS = slice(32, 127)
CHAT_TEMPLATE = (
    "<s>{% for m in messages %}{{ m['role'] }}: {{ m['content'] }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def make_config(heads: int, kv_heads: int, topk: int, context: int) -> Any:
    return MiniMaxM3VLTextConfig(
        architectures=["MiniMaxM3SparseForCausalLM"],
        vocab_size=EOS_TOKEN_ID + 1,
        bos_token_id=BOS_TOKEN_ID,
        eos_token_id=EOS_TOKEN_ID,
        max_position_embeddings=context,
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=HEAD_DIM,
        layer_types=["full_attention"] + ["indexed_attention"] * 3,
        mlp_layer_types=["dense"] + ["sparse"] * 3,
        dense_intermediate_size=256,
        intermediate_size=128,
        shared_intermediate_size=128,
        num_local_experts=4,
        num_experts_per_tok=2,
        index_n_heads=kv_heads,
        index_head_dim=HEAD_DIM,
        index_block_size=PAGE,
        index_topk_blocks=topk,
        index_local_blocks=1,
        rope_parameters={"rope_type": "default", "rope_theta": 5e6, "partial_rotary_factor": 0.5},
    )


def _get_init_std(name: str, tensor: torch.Tensor) -> float:
    """Linear layers preserve the variance of their input, so that attention affects the logits."""
    if tensor.ndim == 1:
        return 0.1
    if "embed" in name:
        return 1.0
    return float(tensor.shape[-1] ** -0.5)


def _suppress_unprintable_tokens(model: Any) -> None:
    """Channel 0 holds a constant that lowers all logits but those of printable ASCII, so NUL implies NaN logits."""
    model.get_input_embeddings().weight[:, 0] = 12
    head_weight = model.lm_head.weight
    printable_rows = head_weight[PRINTABLE_TOKEN_IDS] * 3
    printable_rows[:, 0] = 0
    head_weight.zero_()
    head_weight[:, 0] = -20
    head_weight[PRINTABLE_TOKEN_IDS] = printable_rows


@torch.no_grad()
def make_model(config: Any, seed: int) -> Any:
    model = MiniMaxM3VLForCausalLM(config).float().eval()
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in sorted(model.state_dict().items()):
        tensor.normal_(0, _get_init_std(name, tensor), generator=generator)
    _suppress_unprintable_tokens(model)
    return model


def _get_checkpoint_name(parameter_name: str, config: Any) -> str:
    name = parameter_name.replace("indexer.", "index_").replace("gate.e_score", "e_score")
    if ".mlp." in name:
        layer_index = int(name.split(".")[2])
        if config.mlp_layer_types[layer_index] == "sparse":
            return name.replace(".mlp.", ".block_sparse_moe.")
    return name


def checkpoint_tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Renames and splits transformers' parameters into the layout that vLLM loads."""
    for parameter_name, tensor in model.state_dict().items():
        name = _get_checkpoint_name(parameter_name, model.config)
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            prefix, projection = name.rsplit(".", 1)
            shard_names = ["w1", "w3"] if projection == "gate_up_proj" else ["w2"]
            for expert_index, expert_weight in enumerate(tensor):
                for shard_name, shard in zip(shard_names, expert_weight.chunk(len(shard_names)), strict=True):
                    yield f"{prefix}.{expert_index}.{shard_name}.weight", shard
        elif "gate_up_proj" in name:
            for shard_name, shard in zip(["gate_proj", "up_proj"], tensor.chunk(2), strict=True):
                yield name.replace("gate_up_proj", shard_name), shard
        else:
            yield name, tensor


def make_tokenizer() -> Any:
    byte_values = range(BYTE_TOKEN_COUNT)
    printable_values = byte_values[PRINTABLE_TOKEN_IDS]
    vocabulary = {chr(value) if value in printable_values else f"<0x{value:02X}>": value for value in byte_values}
    vocabulary |= {"<s>": BOS_TOKEN_ID, "</s>": EOS_TOKEN_ID}
    backend = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    for name in ("heads", "kv_heads", "topk", "context", "seed"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    config = make_config(args.heads, args.kv_heads, args.topk, args.context)
    config.save_pretrained(args.output_directory)
    generation_config = GenerationConfig(
        bos_token_id=BOS_TOKEN_ID, eos_token_id=EOS_TOKEN_ID, do_sample=True, temperature=1.0, top_p=0.95
    )
    generation_config.save_pretrained(args.output_directory)
    make_tokenizer().save_pretrained(args.output_directory)
    model = make_model(config, args.seed)
    tensors = {name: tensor.clone() for name, tensor in checkpoint_tensors(model)}
    save_file(tensors, args.output_directory / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
