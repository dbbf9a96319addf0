import pytest

from m3gate.system.outcome import InputError
from m3gate.traffic.tokenizer import build_token_pool, load_tokenizer


def test_tokenizer_with_an_empty_vocabulary_is_bad_input(tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text('{"version": "1.0", "added_tokens": [], "model": {"type": "BPE", "vocab": {}, "merges": []}}')
    with pytest.raises(InputError, match="only 0 tokens"):
        build_token_pool(load_tokenizer(str(path)), seed=0)


def test_oversized_tokenizer_is_bad_input(tmp_path):
    path = tmp_path / "tokenizer.json"
    with path.open("wb") as stream:
        stream.truncate(3 << 30)  # sparse
    with pytest.raises(InputError, match="256 MiB"):
        load_tokenizer(str(path))
