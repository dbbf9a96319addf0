"""One gate run, as every stage sees it: the config, the keys and the results directory."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic import ValidationError

from m3gate.artifacts import store
from m3gate.artifacts.ids import Artifact
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.config.loader import describe_validation_error
from m3gate.config.schema import Config
from m3gate.system.credentials import register_variable
from m3gate.system.outcome import InputError


class Settings(store.Stored):
    """`config.json`, which the workflow writes and every job reads."""

    config: dict[str, Any]
    keys: dict[str, str]  # by `Artifact.name`
    rerun_tokens: dict[str, str] = msgspec.field(default_factory=dict, name="redone")  # see `pipeline/validation.py`
    identity: dict[str, str] = {}  # see `pipeline/identity.py`


@dataclass(frozen=True)
class GateContext:
    config: Config
    keys: dict[str, str]
    results: ResultsDirectory
    identity: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_settings(cls, results: ResultsDirectory, path: Path) -> Self:
        settings = store.load(path, Settings)
        try:
            config = Config.model_validate(settings.config)
        except ValidationError as error:
            raise InputError(f"{path}: {describe_validation_error(error)}") from None
        for _, arm in config.arms:
            if arm.api_key_env:
                register_variable(arm.api_key_env)
        return cls(config, settings.keys, results, settings.identity)

    @classmethod
    def open(cls, directory: Path) -> Self:
        results = ResultsDirectory(directory)
        return cls.from_settings(results, results.settings)

    def get_key(self, artifact: Artifact) -> str:
        """Settings that an earlier release stored have no key for a stage that was added since."""
        return self.keys.get(artifact.name, "")

    def save_artifact(self, artifact: Artifact, record: store.Stored, indent: int = 1) -> None:
        record.key = self.get_key(artifact)
        store.save(self.results.get_path(artifact), record, indent)

    def load_fresh_artifact[S: store.Stored](
        self, artifact: Artifact, record_type: type[S], path: Path | None = None
    ) -> S:
        """Raises `InputError` unless the record was produced from this run's inputs.

        `path` selects another record that carries the artifact's key, such as a pair's `run.json`.
        """
        path = path or self.results.get_path(artifact)
        record = store.load(path, record_type)
        if record.key != self.get_key(artifact):
            raise InputError(f"{path}: made from other sources or settings; delete it and run again")
        return record

    def try_load[S: store.Stored](self, artifact: Artifact, record_type: type[S], path: Path | None = None) -> S | None:
        with contextlib.suppress(InputError):
            return self.load_fresh_artifact(artifact, record_type, path)
        return None
