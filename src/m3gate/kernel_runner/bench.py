"""Runs the kernel benchmark in a child process."""

import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from m3gate.system.outcome import InputError
from m3gate.system.processes import supervise_process


def run_benchmark(
    python: Path, env: Mapping[str, str], impl: str, shapes: Sequence[str], shapes_file: Path | None = None
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "bench.json")
        command = [str(python), "-m", "m3kernels.bench", f"--impl={impl}", f"--out={output_path}"]
        if shapes_file:
            command.append(f"--recorded={shapes_file}")
        with supervise_process([*command, "--", *shapes], env, sys.stderr.fileno()) as child:
            if status := child.wait():
                raise InputError(f"the benchmark failed with status {status}")
        result: dict[str, Any] = json.loads(output_path.read_text())
    if "refused" in result:
        raise InputError(result["refused"])
    return result
