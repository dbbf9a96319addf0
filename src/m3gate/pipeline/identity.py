"""What the candidate is, as opposed to how it is tested. Its failures count until this changes.

A result's key must change whenever anything might have. The identity must change only when the candidate certainly
has, so it omits paths, file times, timeouts, traffic, the baseline, inherited variables and m3gate itself.
"""

import os
import re
import stat
from pathlib import Path

from m3gate import bundle
from m3gate.builders.engine import inspect_installation
from m3gate.builders.server_files import find_program
from m3gate.builders.variables import list_configured_import_paths
from m3gate.config.arm import GitSource
from m3gate.config.schema import Config
from m3gate.engines.flags import parse_flags
from m3gate.system import digests
from m3gate.system.tree_digests import digest_content

ARM = "candidate"
# In a directory, a log, a document or the gate's own config can change while the candidate stays the same.
CODE_SUFFIX = re.compile(
    r"\.(py|pyx|sh|c|cc|cpp|cu|cuh|h|hpp|inl|hip|rs|jinja|toml|ptx|cubin|a|whl|so(\.\d+)*|safetensors|gguf|sif)$"
)
OUTPUT_OR_DOCUMENT = re.compile(r"\.(log|out|err|stdout|stderr|pid|lock|tmp|swp|md|rst)$|(^|/)logs?/|~$")
# Hidden files, and a virtual environment such as m3gate's own.
TOOL_DIRECTORY = re.compile(r"(^|/)(\.|v?env/bin/|site-packages/)|\.egg-info/")
TIMEOUT_NAME = re.compile(r"time[-_]?out", re.IGNORECASE)
ABSOLUTE_PATH = re.compile(r"(?<![\w/.])/[^,:=\"']*")
BUNDLED_KERNELS = {"triton": ("triton_ops",), "reference": ("reference.py", "producers.py"), "vllm": ()}
KERNEL_PACKAGES = re.compile(r"torch|triton|flashinfer.*|flash.attn.*|sgl.*kernel|nvidia.cutlass.*", re.IGNORECASE)


def _is_code(name: str, status: os.stat_result) -> bool:
    """An empty name is that of a file which the config names itself."""
    if TOOL_DIRECTORY.search(name):
        return False
    is_executable = bool(status.st_mode & stat.S_IXUSR) and not Path(name).suffix
    return not name or is_executable or bool(CODE_SUFFIX.search(name))


def _is_input(name: str, status: os.stat_result) -> bool:
    return not TOOL_DIRECTORY.search(name) and not OUTPUT_OR_DOCUMENT.search(name)


def _digest_code(path: Path) -> str:
    return digest_content(path, _is_code)


def _digest_declared_path(config: Config, path: Path) -> str:
    """The config declares a source or a watched path to be the candidate, so its data files count too, unless it is
    also the directory in which the gate and the servers work."""
    is_working_directory = any(inner.resolve().is_relative_to(path.resolve()) for inner in (config.folder, Path.cwd()))
    return digest_content(path, _is_code if is_working_directory else _is_input)


def _digest_settings(config: Config) -> str:
    arm = config.get_arm(ARM)
    if arm.url:  # the same server may answer at another address
        return "url"
    settings = [*parse_flags(config.list_arguments(ARM)), *sorted(config.get_variables(ARM).items())]
    portable_settings = [
        (name, ABSOLUTE_PATH.sub("/", value)) for name, value in settings if not TIMEOUT_NAME.search(name)
    ]
    return digests.digest_values(arm.impl, arm.server, arm.indexes, portable_settings)


def _digest_kernels(config: Config) -> str:
    arm = config.get_arm(ARM)
    patches = [_digest_code(patch) for patch in arm.patches]
    if isinstance(arm.source, GitSource):
        return digests.digest_values(arm.source.commit, arm.source.subdirectory, patches)
    if arm.source:
        return digests.digest_values(_digest_declared_path(config, arm.source), patches)
    names = BUNDLED_KERNELS.get(arm.base_impl, ("faults",))
    return digests.digest_values([_digest_code(bundle.KERNELS / "m3kernels" / name) for name in names])


def _list_code_paths(config: Config) -> list[Path]:
    """Excludes data and directories in flags, since a server may write to them."""
    paths = list_configured_import_paths(config, ARM)
    if program := find_program(config, ARM):
        paths.append(program)
    values = [flag.value for flag in parse_flags(config.list_arguments(ARM))]
    return paths + [config.folder / value for value in values if CODE_SUFFIX.search(value)]


def compute_identity(config: Config) -> dict[str, str]:
    """A digest for each component of the candidate."""
    arm = config.get_arm(ARM)
    identity = {"settings": _digest_settings(config)}
    if arm.impl:
        identity["kernels"] = _digest_kernels(config)
    paths = _list_code_paths(config)
    if installation := inspect_installation(config, ARM):
        identity["engine"] = digests.digest_values(
            [_digest_code(Path(name)) for name in installation.package_directories]
        )
        versions = installation.packages.items()
        identity |= {f"package {name}": version for name, version in versions if KERNEL_PACKAGES.fullmatch(name)}
        paths += installation.list_source_directories()
    # A base name survives a move of the directory above it.
    identity |= {f"code {path.resolve().name}": _digest_code(path) for path in filter(os.path.exists, paths)}
    return identity | {f"watch {path.resolve().name}": _digest_declared_path(config, path) for path in arm.watch}
