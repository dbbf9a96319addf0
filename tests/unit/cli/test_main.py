import subprocess
import sys

import pytest

from m3gate.cli import main as cli
from m3gate.system.outcome import InputError
from support import run_cli


def test_help_lists_every_command():
    command_lines = run_cli("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in command_lines] == sorted(cli.COMMAND_NAMES)


def test_misspelled_command_is_bad_input_with_a_suggestion():
    process = run_cli("scna")
    assert process.returncode == 2
    assert "'scan'" in process.stderr


def test_scan_imports_no_slow_library(tmp_path):
    log = tmp_path / "server.log"
    log.write_text("RuntimeError: CUDA error: an illegal memory access was encountered\n")
    command = [sys.executable, "-X", "importtime", "-m", "m3gate", "scan", log]
    process = subprocess.run(command, capture_output=True, text=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 1
    assert "click" in imported_modules
    assert not imported_modules & {"filelock", "matplotlib", "numpy", "pandas", "pydantic", "rich", "tabulate"}


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        (MemoryError(), 2),
        (RecursionError(), 2),
        (ImportError("libopenblas.so: failed to map segment from shared object"), 2),
        (InputError("could not start:\nTraceback\nImportError: libtorch.so: failed to map segment"), 2),
        (ImportError("No module named 'scipy'"), 3),
        (ExceptionGroup("", [InputError("a cause")]), 2),
        (KeyError("a bug"), 3),
    ],
)
def test_only_an_internal_error_prints_a_traceback(monkeypatch, capsys, error, expected_status):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("m3gate.scanning.paths.scan_paths", raise_error)
    monkeypatch.setattr("m3gate.system.memory_limits._get_address_space_limit", lambda: 1 << 30)
    monkeypatch.setattr(cli, "limit_malloc_arenas", lambda: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(sys, "argv", ["m3gate", "scan", "a.log"])
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    assert exit_info.value.code == expected_status
    assert ("Traceback" in capsys.readouterr().err) == (expected_status == 3)
