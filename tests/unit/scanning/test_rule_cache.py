"""An unusable cache must only cost time."""

import pytest

from m3gate.scanning import prefilter
from m3gate.scanning.prefilter import Prefilter
from m3gate.scanning.rule_cache import read_cache_entry, write_cache_entry


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "m3gate" / "log_rules"


def test_a_truncated_or_altered_entry_is_a_miss(cache_directory):
    write_cache_entry(b"key", b"value")
    assert read_cache_entry(b"key") == b"value"
    (path,) = cache_directory.iterdir()
    entry = path.read_bytes()
    for offset in range(len(entry)):
        path.write_bytes(entry[:offset])
        assert read_cache_entry(b"key") is None
        path.write_bytes(entry[:offset] + bytes([entry[offset] ^ 1]) + entry[offset + 1 :])
        assert read_cache_entry(b"key") is None


def test_the_entry_of_another_key_is_a_miss(cache_directory):
    write_cache_entry(b"one", b"value")
    (path,) = cache_directory.iterdir()
    write_cache_entry(b"two", b"other value")
    (other_path,) = set(cache_directory.iterdir()) - {path}
    other_path.replace(path)
    assert read_cache_entry(b"one") is None


def test_a_cached_database_is_not_compiled_again(cache_directory, monkeypatch):
    Prefilter([b"flux"])
    monkeypatch.delattr("hyperscan.Database")
    assert Prefilter([b"flux"]).find_candidates(b"a flux") == [(6, 0)]


def test_a_database_that_hyperscan_rejects_is_compiled_again(cache_directory, monkeypatch):
    monkeypatch.setattr(prefilter, "read_cache_entry", lambda key: b"from another version" * 10)
    assert Prefilter([b"flux"]).find_candidates(b"a flux") == [(6, 0)]


def test_the_prefilter_works_with_an_unwritable_cache(cache_directory):
    cache_directory.parent.write_text("a file, not a directory")
    assert Prefilter([b"flux"]).find_candidates(b"a flux") == [(6, 0)]
