"""The interface of an engine: everything that m3gate must know to start one kind of server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import ClassVar


class Capability(StrEnum):
    """What an engine guarantees. A server may offer more, which the probe detects at run time."""

    SERVER_LOG = "server_log"  # the gate starts a fresh server and reads its log
    LOGPROBS = "logprobs"  # /v1/completions returns token ids, logprobs and prompt logprobs
    NAN_COUNTER = "nan_counter"  # /metrics counts requests with NaN logits
    KERNEL_PLUGIN = "kernel_plugin"  # the arm's own kernels serve, and their calls are counted
    TINY_MODEL = "tiny_model"  # its Python can create the tiny model


@dataclass(frozen=True)
class KernelOptions:
    impl: str
    index_layout: str
    counts_directory: Path


@dataclass(frozen=True)
class ServeOptions:
    python: str  # empty if the engine has no package
    model: str
    served_name: str
    host: str
    port: int
    max_context: int
    tensor_parallel: int
    device: str
    arguments: Sequence[str]  # from the config; for a `command` arm, its whole command line
    kernels: KernelOptions | None = None


@dataclass(frozen=True)
class LaunchSpec:
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


class Engine:
    """Subclass it, and add the subclass to `registry.SERVER_ENGINES`."""

    name: ClassVar[str]
    package: ClassVar[str | None] = None  # the Python package that serves; None if the gate does not know it
    required_version: ClassVar[str | None] = None
    capabilities: ClassVar[frozenset[Capability]] = frozenset({Capability.SERVER_LOG})

    def build_launch_spec(self, options: ServeOptions) -> LaunchSpec:
        """The address and the served name must follow `options.arguments`, so that no flag overrides them."""
        raise NotImplementedError(f"the gate does not start a server for {self.name}")

    def get_variables(self, device: str) -> dict[str, str]:
        """Defaults for the server and for its kernel contracts. The config's `env` overrides them."""
        return {}

    def get_environment_name(self, device: str) -> str | None:
        """The environment in `envs/` that the gate builds if the config names no Python."""
        return None

    def find_unsupported_setting(self, arguments: Sequence[str], base_impl: str, device: str) -> str | None:
        """Describes a setting under which this engine cannot be tested."""
        return None
