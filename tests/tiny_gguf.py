"""A seeded two-layer Llama for llama.cpp, whose token ids are ASCII codes."""

import gguf
import numpy as np

HIDDEN_SIZE = 64
HEAD_COUNT = 2
FFN_SIZE = 128
LAYER_COUNT = 2
CONTEXT_LENGTH = 8192
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def _add_vocabulary(writer):
    token_types = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    token_types |= {f"<0x{code:02X}>": gguf.TokenType.BYTE for code in range(3, 32)}
    token_types |= dict.fromkeys(["\u2581", *map(chr, range(33, 128))], gguf.TokenType.NORMAL)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(token_types))
    writer.add_token_types(list(token_types.values()))
    writer.add_token_scores([0.0] * len(token_types))
    writer.add_add_space_prefix(False)
    writer.add_chat_template(CHAT_TEMPLATE)
    return len(token_types)


def write_model(path):
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(HIDDEN_SIZE)
    writer.add_feed_forward_length(FFN_SIZE)
    writer.add_block_count(LAYER_COUNT)
    writer.add_head_count(HEAD_COUNT)
    writer.add_layer_norm_rms_eps(1e-5)
    vocab_size = _add_vocabulary(writer)
    layer_shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (HIDDEN_SIZE, HIDDEN_SIZE))
    layer_shapes |= {
        "ffn_gate": (FFN_SIZE, HIDDEN_SIZE),
        "ffn_up": (FFN_SIZE, HIDDEN_SIZE),
        "ffn_down": (HIDDEN_SIZE, FFN_SIZE),
    }
    layer_shapes |= {"attn_norm": (HIDDEN_SIZE,), "ffn_norm": (HIDDEN_SIZE,)}
    shapes = {
        "token_embd": (vocab_size, HIDDEN_SIZE),
        "output": (vocab_size, HIDDEN_SIZE),
        "output_norm": (HIDDEN_SIZE,),
    }
    for layer_index in range(LAYER_COUNT):
        shapes |= {f"blk.{layer_index}.{name}": shape for name, shape in layer_shapes.items()}
    for name, shape in shapes.items():
        values = np.ones(shape) if name.endswith("norm") else rng.normal(0, 0.1, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
