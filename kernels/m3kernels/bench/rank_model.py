"""Writes a model with the attention of one of eight tensor-parallel ranks.

Usage: python -m m3kernels.bench.rank_model DIRECTORY

The model has M3's 57 sparse layers, 8 query heads, 1 KV head and a context of 1M tokens. Its other sizes are the tiny
model's, so its serving times give an upper bound on the kernels' end-to-end effect.
"""

import argparse
from pathlib import Path

from safetensors.torch import save_file

from .. import tiny_model
from ..batch import TOPK
from .timing import SPARSE_LAYERS
from .workload import MODEL_CONTEXT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    config = tiny_model.make_config(heads=8, kv_heads=1, topk=TOPK, context=MODEL_CONTEXT)
    config.num_hidden_layers = SPARSE_LAYERS
    config.layer_types = ["indexed_attention"] * SPARSE_LAYERS
    config.mlp_layer_types = ["dense"] * SPARSE_LAYERS
    config.save_pretrained(directory)
    tiny_model.make_tokenizer().save_pretrained(directory)
    tensors = tiny_model.checkpoint_tensors(tiny_model.make_model(config, seed=0))
    save_file({name: tensor.clone() for name, tensor in tensors}, directory / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    main()
