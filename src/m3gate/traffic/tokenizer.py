"""The model's tokenizer, and the token pool from which prompts are sliced."""

from pathlib import Path

from tokenizers import CompiledTokenizer, Tokenizer

from m3gate.system.bounded_input import describe_size
from m3gate.system.outcome import InputError
from m3gate.traffic import hub, synthetic

FILE_NAME = "tokenizer.json"
POOL_TOKENS = 1 << 16
MAX_FILE_BYTES = 256 << 20
MIN_POOL_TOKENS = 1 << 13  # more than the largest block of a trace
POOL_LINES = 12000  # enough for POOL_TOKENS with any tokenizer


def tokenizer_file(name: str) -> Path:
    """`name` is the path of a `tokenizer.json` or of its directory, or a Hugging Face model name."""
    if (path := Path(name)).exists():
        return path / FILE_NAME if path.is_dir() else path
    return hub.download_file(name, FILE_NAME, "model")


def load_tokenizer(name: str) -> CompiledTokenizer:
    path = tokenizer_file(name)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: a tokenizer must be a regular file of up to {describe_size(MAX_FILE_BYTES)}")
    try:
        return Tokenizer.from_file(path).compile()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the tokenizer {name}: {error}") from error


def build_token_pool(tokenizer: CompiledTokenizer, seed: int) -> tuple[list[str], list[int]]:
    """Tokenizes filler text, and returns the text and the id of each token."""
    text = synthetic.generate_filler_text(seed, POOL_LINES)
    try:
        ids = tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids[:POOL_TOKENS]
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the tokenizer cannot encode the prompts' filler text: {error}") from error
    if len(ids) < MIN_POOL_TOKENS:
        raise InputError(f"the tokenizer encodes {len(text)} characters of filler text as only {len(ids)} tokens")
    decoder = tokenizer.decode_stream()
    return [decoder.step(token_id) or "" for token_id in ids], ids
