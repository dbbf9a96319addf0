"""The types of config values, and their validators."""

import posixpath
import re
import socket
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from m3gate.system.credentials import CREDENTIAL_NAME, ORDINARY_NAME

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::", socket.gethostname().lower())
TRACE_SUFFIXES = (".json", ".jsonl")
DATASET = re.compile(r"\w[\w.-]*/\w[\w.-]*")
GATE_FLAGS = ("--host", "--port", "--uds", "--served-model-name")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def is_dataset_name(path: Path, directory: Path = Path()) -> bool:
    """`owner/name`, unless it looks like a mistyped file, or `owner` is a directory here."""
    has_dataset_syntax = DATASET.fullmatch(str(path)) and path.suffix.lower() not in TRACE_SUFFIXES
    return bool(has_dataset_syntax) and not (directory / path.parent).exists()


def _get_config_directory(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""))


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    # Not resolved: a virtual environment's python is a link that must stay one.
    return (_get_config_directory(info) / path.expanduser()).absolute()


def _resolve_trace_path(path: Path, info: ValidationInfo) -> Path:
    return path if is_dataset_name(path, _get_config_directory(info)) else _resolve_path(path, info)


def _resolve_path_or_name(text: str, info: ValidationInfo) -> str:
    path = _resolve_path(Path(text), info)
    return str(path) if path.exists() or text.startswith((".", "/", "~")) else text


def _require_no_secret_name(name: str) -> str:
    if CREDENTIAL_NAME.search(name) and not ORDINARY_NAME.search(name):
        raise ValueError(f"{name} looks like a secret, and the config is stored with the results; export it instead")
    return name


def _validate_argument(text: str) -> str:
    if text.startswith("--"):
        _require_no_secret_name(re.split(r"[=\s]", text)[0])
    return text


def _validate_flag(text: str) -> str:
    name = text.partition("=")[0].replace("_", "-")
    if name in GATE_FLAGS:
        raise ValueError(f"the gate sets {name} itself")
    return _validate_argument(text)


def validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored with the results, so it may hold no password or query; export the API key")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("a URL must start with http:// or https://, followed by a host")
    return url


def get_server_address(url: str) -> tuple[str, int, str]:
    """The host, port and path prefix, equal for all spellings of one server's URL."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    if host in LOOPBACK_HOSTS:
        host = LOOPBACK_HOSTS[0]
    port = parts.port or (443 if parts.scheme == "https" else 80)
    prefix = posixpath.normpath(f"/{parts.path.strip('/')}").removesuffix("/chat/completions").removesuffix("/v1")
    return host, port, prefix.rstrip("/")


def _convert_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _require_not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed, not true or false")
    return value


Text = Annotated[str, BeforeValidator(_convert_number_to_text)]
Name = Annotated[Text, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]
LocalPath = Annotated[Path, AfterValidator(_resolve_path)]
TracePath = Annotated[Path, AfterValidator(_resolve_trace_path)]
PathOrName = Annotated[str, AfterValidator(_resolve_path_or_name)]
Words = list[Annotated[Text, AfterValidator(_validate_argument)]]
Flags = list[Annotated[Text, AfterValidator(_validate_flag)]]
Variables = dict[Annotated[str, AfterValidator(_require_no_secret_name)], Text]
Url = Annotated[str, AfterValidator(validate_url)]
Count = Annotated[int, BeforeValidator(_require_not_boolean)]
Number = Annotated[float, BeforeValidator(_require_not_boolean)]
