"""The model that both arms serve, and its tokenizer."""

import shutil
from pathlib import Path

from m3gate import bundle
from m3gate.artifacts import store
from m3gate.config.schema import Model
from m3gate.system import digests
from m3gate.system.outcome import InputError
from m3gate.system.processes import build_python_env, run_logged


class ModelRecord(store.Stored):
    weights: str | None  # None: the tiny model, if any, is in the directory `tiny` beside this record
    files: dict[str, str]  # SHA-256 of the tiny model's files

    @staticmethod
    def get_tiny_directory(record_path: Path) -> Path:
        return record_path.with_name("tiny")

    def get_location(self, record_path: Path) -> str:
        return self.weights or str(self.get_tiny_directory(record_path).resolve())


def prepare_model(model: Model, python: str, record_path: Path, log_path: Path) -> ModelRecord:
    """Creates the tiny model with `python`, or checks that the config's local files exist."""
    if not model.is_tiny:
        for key, name in (("weights", model.weights), ("tokenizer", model.tokenizer)):
            if name and name.startswith("/") and not Path(name).exists():
                raise InputError(f"model.{key}: {name} does not exist")
        return ModelRecord(model.weights, {})
    directory = ModelRecord.get_tiny_directory(record_path)
    shutil.rmtree(directory, ignore_errors=True)
    size_flags = [f"--{name}={value}" for name, value in model.tiny]
    command = [python, "-m", "m3kernels.tiny_model", str(directory), *size_flags, f"--context={model.max_context}"]
    env = build_python_env(bundle.KERNELS) | {"HF_HUB_OFFLINE": "1"}
    run_logged("creating the tiny model", command, log_path, env)
    return ModelRecord(None, digests.digest_tree(directory))
