"""Helpers that the tests share."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from m3gate.builders.environments import PYTHONS

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared sample data is absent")


def has_python(version):
    command = [sys.executable, "-m", "uv", "--no-config", "python", "find", version]
    return subprocess.run(command, capture_output=True).returncode == 0


needs_agentx_python = pytest.mark.skipif(
    not has_python(PYTHONS["agentx"]), reason=f"Python {PYTHONS['agentx']}, which the AgentX harness needs, is absent"
)


def run_cli(*words, within=(), python=sys.executable, **options):
    command = [*within, python, "-m", "m3gate", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def run_cli_json(*words, **options):
    done = run_cli(words[0], "--json", *words[1:], **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def commit_all(directory):
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=test"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def install(how, directory):
    """Returns the Python of a new environment, with m3gate from a `wheel` or from `git`."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], directory / "env" / "bin" / "python"
    if how == "wheel":
        subprocess.run([*uv, "build", "--wheel", "-o", directory, ROOT], check=True)
        requirement = next(directory.glob("*.whl"))
    else:
        copy = shutil.copytree(ROOT, directory / "repository", ignore=shutil.ignore_patterns(".*", "results"))
        requirement = f"git+file://{copy}@{commit_all(copy)}"
    subprocess.run([*uv, "venv", "--python", sys.executable, directory / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, requirement], check=True)
    return python


def request(t, ids, tail=0, out=10, **more):
    return {"type": "s", "t": t, "in": 64 * len(ids) + tail, "out": out, "hash_ids": list(ids), **more}


def write_trace(path, requests, **more):
    path.write_text(json.dumps({"id": path.stem, "block_size": 64, "requests": requests, **more}))
    return path
