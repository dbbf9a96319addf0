"""Reads and validates a config, with errors that name the file and the key."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from m3gate import bundle
from m3gate.config.schema import Config
from m3gate.config.types import Section
from m3gate.system.credentials import is_credential, redact
from m3gate.system.outcome import InputError
from m3gate.system.yaml_file import read_yaml

DEFAULT = bundle.CONFIGS / "smoke.yaml"


def describe_validation_error(error: ValidationError) -> str:
    known_keys = {name for section in Section.__subclasses__() for name in section.model_fields}
    lines = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            close_matches = difflib.get_close_matches(str(problem["loc"][-1]), known_keys - {problem["loc"][-1]}, 1)
            message = "unknown key" + (f"; did you mean {close_matches[0]}?" if close_matches else "")
        key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        lines.append(f"{key}: {message}" if key else message)
    return "\n  ".join(lines)


def _find_credentials(key: str, value: Any) -> Iterator[str]:
    """Yields the keys whose values hold a credential."""
    if isinstance(value, dict):
        for name, item in value.items():
            if key.endswith(".env") and is_credential(name, item):
                yield f"{key}.{name}"
            yield from _find_credentials(f"{key}.{name}", item)
    elif isinstance(value, list):
        yield from _find_credentials(key, " ".join(map(str, value)))  # a flag and its value may be two items
    elif isinstance(value, str) and redact(value) != value:
        yield key


def validate_config(values: Any, path: Path) -> Config:
    """Relative paths are resolved from the config file's directory."""
    if not isinstance(values, Mapping):
        raise InputError(f"{path}: a config is a mapping of keys to values")
    try:
        config = Config.model_validate({"name": path.stem, **values}, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error)}") from None  # the cause repeats the values
    for section in ("engine", "arms"):
        for key in _find_credentials(section, getattr(config, section).model_dump(mode="json", exclude_defaults=True)):
            raise InputError(
                f"{path}: {key} holds what looks like a secret, and the config is stored with the results; "
                "export it instead, and refer to its variable"
            )
    return config


def read_config(path: Path) -> Config:
    return validate_config(read_yaml(path), path)


def from_snakemake(values: dict[str, Any], files: Sequence[str | Path]) -> Config:
    """`values` is Snakemake's merge of the config files and `--config`. The last file names the results."""
    from snakemake.utils import update_config

    for file in files:
        read_yaml(Path(file))
    if files or "arms" in values:
        return validate_config(values, Path(files[-1] if files else "gate"))
    merged = read_yaml(DEFAULT)
    update_config(merged, values)
    return validate_config(merged, DEFAULT)
