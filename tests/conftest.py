import json
import shutil
import signal

import pytest
from hypothesis import settings

from fake_gate import FakeGate
from support import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # started in the background, our children would ignore it


@pytest.fixture(scope="session")
def tokenizer_file(tmp_path_factory):
    """One token for each character, so a prompt's length is its token count."""
    model = {"type": "BPE", "vocab": {chr(code): code for code in range(128)}, "merges": []}
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    # In the format that models come in. The library now saves a newer one, which the engines cannot read.
    path.write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}}))
    return path


@pytest.fixture
def gate(tmp_path, tokenizer_file):
    return FakeGate(tmp_path, tokenizer_file)


@pytest.fixture
def stored(tmp_path):
    """A passing smoke run on real vLLM, in format version 1, less its plans, model and wheels."""
    shutil.unpack_archive(ROOT / "tests" / "data" / "results-v1.tar.xz", tmp_path)
    return tmp_path / "smoke"
