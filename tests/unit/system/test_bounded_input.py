import pytest

from m3gate.system.bounded_input import read_bytes, read_nonblank_lines
from m3gate.system.outcome import InputError


def test_size_limits_are_inclusive(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"abc\n\nabcd\n")
    assert len(read_bytes(path, 10)) == 10
    with pytest.raises(InputError, match="larger than"):
        read_bytes(path, 9)
    with path.open("rb") as stream, pytest.raises(InputError, match="a:3: "):
        list(read_nonblank_lines(stream, path, 4))
