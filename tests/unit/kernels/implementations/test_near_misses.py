import pytest

from m3kernels.implementations import UnknownImplementationError


@pytest.mark.parametrize(
    "name",
    [
        "sparse_decoding",
        "sparse_decod",
        "spares_decode",
        "sparseDecode",
        "decode_sparse",
        "Sparse_Decode",
        "sparse_pre_fill",
        "index_scores",
        "select_block",
        "fp8_insert_kv",
    ],
)
@pytest.mark.parametrize("reexport", ["build_kv_page_indices", "*"])
def test_a_misspelt_op_is_refused(load_module, name, reexport):
    with pytest.raises(UnknownImplementationError, match=rf"user_kernels\.py defines {name},"):
        load_module(f"from m3kernels.reference import {reexport}\ndef {name}(*args): pass\n")


def test_helper_names_are_accepted(load_module):
    names = [
        "_sparse_prefill",
        "sparse_prefill_kernel",
        "select_block_size",
        "decode",
        "sparse_decoding",
        "dense_decode",
        "sparse_attention",
        "index_offset",
    ]
    source = "".join(f"def {name}(*args): pass\n" for name in names)
    source += "class SparsePrefill: pass\ndef selected_blocks(ids): pass\ndef sparse_decode(q): selected_blocks(q)\n"
    assert list(load_module(source)) == ["sparse_decode"]
