"""One side of the comparison: kernels in our vLLM, a stock engine, a command, or a running server."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from m3gate.config.impl_names import get_base_impl
from m3gate.config.types import Flags, LocalPath, Section, Url, Variables, Words, get_server_address
from m3gate.engines.base import Engine
from m3gate.engines.registry import KEY_ENGINES, SERVER_ENGINES

# Each key that selects the kind of an arm, and the other keys that the kind accepts.
KEYS_BY_KIND = {
    "impl": {"indexes", "source", "patches", "contracts", "python", "args", "env", "watch"},
    "server": {"python", "args", "env", "watch"},
    "command": {"args", "env", "health_path", "watch"},
    "url": {"api_key_env", "watch"},
}
BUILT_IN_IMPLS = ("", "reference", "triton", "vllm")
PYTHON_MODULE_FLAG = re.compile(r"(?<!\S)-m\s*(\w+)")


class GitSource(Section):
    git: str = Field(pattern=r"^[^-]")
    """A repository's URL or path."""
    commit: str = Field(pattern=r"^[0-9a-f]{40}$")
    """All 40 digits, since a branch or a tag can move."""
    subdirectory: str = Field(default=".", pattern=r"^[^/]")
    """The directory of the Python project within the repository."""

    @model_validator(mode="after")
    def _require_no_password(self) -> Self:
        if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", self.git):
            raise ValueError("the URL is stored with the results, so it may hold no password; use a credential helper")
        return self


class Arm(Section):
    impl: str | None = Field(default=None, pattern=r"^(fault:(\w+@)?)?[A-Za-z_][\w.]*$")
    """Kernels for vLLM 0.36.0: `reference`, `triton`, `vllm`, a module of `source`, or `fault:<name>[@<impl>]`."""
    server: str | None = None
    """Instead of `impl`: `vllm`, `sglang` or `trtllm`, as it is installed."""
    command: Words | None = Field(default=None, min_length=1)
    """Instead of `impl`: any server's command line, as a list, with `{host}`, `{port}` and optionally `{model}`."""
    url: Url | None = None
    """Instead of `impl`: a server that is already running."""
    indexes: Literal["compact", "strided"] = "compact"
    """`compact` stores block indexes token-major. `strided` stores them head-major."""
    source: LocalPath | GitSource | None = None
    """A Python project, a wheel, or `{git, commit, subdirectory}`. It is installed over the bundled `m3kernels`."""
    patches: list[LocalPath] = []
    """Patch files, applied in order at the top of the source's directory or repository."""
    contracts: bool = True
    """Whether the contracts run on this arm."""
    python: LocalPath | None = None
    """This arm's engine, instead of `engine.python`."""
    args: Flags = []
    """Flags that follow `engine.args`."""
    env: Variables = {}
    """Variables that override `engine.env`."""
    health_path: str = Field(default="/health", pattern=r"^/[!-~]*$")
    """The path that answers with status 200 once the `command` is ready."""
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The name of the variable that holds the `url`'s API key."""
    watch: list[LocalPath] = []
    """Paths in which any change reruns the pairs. Without any, a `command` or `url` is measured on every run."""

    @field_validator("server")
    @classmethod
    def _require_known_server(cls, name: str | None) -> str | None:
        if name is not None and name not in SERVER_ENGINES:
            raise ValueError(f"unknown engine {name!r}; choose from {', '.join(SERVER_ENGINES)}")
        return name

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        kinds = [kind for kind in KEYS_BY_KIND if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError(f"an arm needs exactly one of {', '.join(KEYS_BY_KIND)}")
        given_keys = {name for name, field in Arm.model_fields.items() if getattr(self, name) != field.default}
        if unused_keys := given_keys - KEYS_BY_KIND[kinds[0]] - set(kinds):
            raise ValueError(f"{min(unused_keys)} has no effect with {kinds[0]}")
        if self.command and not any("{port}" in word for word in [*self.command, *self.env.values()]):
            raise ValueError("a command must take its port as {port}, in a word or in a variable")
        return self

    @model_validator(mode="after")
    def _validate_kernels(self) -> Self:
        if self.impl == "vllm" and self.indexes != "compact":
            raise ValueError("impl: vllm runs vLLM's own code, which stores compact indexes")
        if self.package != "m3kernels" and not self.source:
            raise ValueError(f"impl: {self.impl} is not built in, so it needs a source, whose hashes the gate can keep")
        if self.patches and (not self.source or str(self.source).endswith(".whl")):
            raise ValueError("patches need a source that is a directory or a repository")
        return self

    @property
    def base_impl(self) -> str:
        return get_base_impl(self.impl or "")

    @property
    def package(self) -> str:
        """The top-level package that holds `impl`."""
        return "m3kernels" if self.base_impl in BUILT_IN_IMPLS else self.base_impl.partition(".")[0]

    @property
    def engine(self) -> Engine:
        if self.server:
            return SERVER_ENGINES[self.server]
        return next(engine for key, engine in KEY_ENGINES.items() if getattr(self, key))

    @property
    def imported_engine(self) -> str | None:
        """The engine's package, also where a command runs it with `python -m`."""
        engine_packages = {engine.package for engine in SERVER_ENGINES.values()}
        modules = PYTHON_MODULE_FLAG.findall(" ".join(self.command or ()))
        return next((module for module in modules if module in engine_packages), self.engine.package)

    @property
    def label(self) -> str:
        if self.impl:
            return f"{self.impl} ({self.indexes})"
        if self.command:
            return self.command[0]
        return self.server or self.url or ""


class Arms(Section):
    baseline: Arm
    candidate: Arm

    @model_validator(mode="after")
    def _require_distinct_servers(self) -> Self:
        baseline_url, candidate_url = self.baseline.url, self.candidate.url
        if baseline_url and candidate_url and get_server_address(baseline_url) == get_server_address(candidate_url):
            raise ValueError("baseline.url and candidate.url name the same server, so nothing would be compared")
        return self
