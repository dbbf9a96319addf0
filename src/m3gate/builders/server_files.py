"""The files outside its engine that an arm's server reads: those that it names, and those that the config watches."""

import os
import re
import secrets
import shutil
from pathlib import Path

from m3gate.builders.variables import SERVER_VARIABLE, get_inherited_variables
from m3gate.config.schema import Config
from m3gate.engines.flags import parse_flags
from m3gate.system.outcome import InputError
from m3gate.system.tree_digests import digest_metadata

# Flags and variables with these names give a path that the server writes, or one that only limits its access.
OUTPUT_NAME = re.compile(
    r"cache|dump|download|profil|tmp|temp[-_]|debug|allowed|(^|[-_.])(log|out|output|pid)([-_]|$)", re.I
)
COMPILERS = ("nvcc", "ptxas", "cc", "c++")  # kernels are compiled at run time
SYSTEM_DIRECTORIES = ("/dev", "/proc", "/sys", "/run")
MAX_PATH_LENGTH = 4096


def find_program(config: Config, arm: str) -> Path | None:
    """The executable of a `command` arm."""
    command = config.get_arm(arm).command
    if not command:
        return None
    if os.sep in command[0]:
        return config.folder / command[0]
    variables = config.get_variables(arm)
    program = shutil.which(command[0], path=variables.get("PATH"))
    return Path(program) if program else None


def _is_input_path(path: Path) -> bool:
    is_root = path.parent == path
    is_system = any(path.is_relative_to(directory) for directory in SYSTEM_DIRECTORIES)
    return not is_root and not is_system and os.path.exists(path)  # noqa: PTH110  # never raises, as for a long name


def list_named_paths(config: Config, arm: str) -> list[Path]:
    """Existing files and directories in the arm's flags and in the variables that a server reads."""
    variables = get_inherited_variables() | config.get_variables(arm)
    settings = [(name, value) for name, value in variables.items() if SERVER_VARIABLE.match(name)]
    settings = [(name, value) for name, value in settings if name not in ("PYTHONPATH", "HF_HOME")]
    settings += parse_flags(config.list_arguments(arm))
    paths: set[Path] = set()
    for name, value in settings:
        if len(value) < MAX_PATH_LENGTH and not OUTPUT_NAME.search(name):
            parts = filter(None, [value, *re.split("[=:,]", value)])  # as in adapter=PATH, or HOST:CONTAINER
            paths.update(config.folder / os.path.expanduser(part) for part in parts)  # noqa: PTH111  # never raises
    return sorted(filter(_is_input_path, paths))


def digest_server_files(config: Config, arm: str) -> dict[str, str]:
    watched_paths = config.get_arm(arm).watch
    for path in watched_paths:
        if not path.exists():
            raise InputError(f"arms.{arm}.watch: {path}: no such file or directory")
    file_digests = {str(path): digest_metadata(path) for path in watched_paths}
    if config.get_arm(arm).url:
        return file_digests
    programs = filter(None, [find_program(config, arm), *map(shutil.which, COMPILERS)])
    for path in [*(Path(program).resolve() for program in programs), *list_named_paths(config, arm)]:
        try:
            file_digests[str(path)] = digest_metadata(path)
        except InputError:  # too many files to tell, so nothing is reused
            file_digests[str(path)] = secrets.token_hex()
    return file_digests
