"""The commits to which a config's Hugging Face names resolve now."""

import contextlib
import functools
import itertools
import os
import re
from pathlib import Path

from m3gate.config.schema import Config
from m3gate.config.types import DATASET
from m3gate.engines.flags import parse_flags

TIMEOUT_S = 10
DEFAULT_REVISION = "main"
REPOSITORY_FLAG = re.compile(r"(model|tokenizer)(-path|-dir)?$|^hf-(repo|config-path)$")


@functools.cache
def resolve_revision(name: str, repo_type: str = "model", revision: str = DEFAULT_REVISION) -> str | None:
    """Without the hub, a server loads the cached commit, so that one is returned. None if neither knows `name`."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import HfApi, constants

    with contextlib.suppress(Exception):  # each version of the library raises its own HTTP client's errors
        return HfApi().repo_info(name, repo_type=repo_type, revision=revision, timeout=TIMEOUT_S).sha
    reference = Path(constants.HF_HUB_CACHE, f"{repo_type}s--{name.replace('/', '--')}", "refs", revision)
    return reference.read_text().strip() if reference.is_file() else None


def resolve_model_revisions(config: Config) -> dict[str, str | None]:
    names = [name for name in (config.model.weights, config.model.tokenizer) if name and not Path(name).is_absolute()]
    return {name: resolve_revision(name) for name in names}


def resolve_flag_revisions(config: Config, arm: str) -> dict[str, str | None]:
    """For the repositories and the revisions that the arm's flags name, such as that of a draft model."""
    flags = parse_flags(config.list_arguments(arm))
    values = [flag.value for flag in flags if REPOSITORY_FLAG.search(flag.name)]
    values += [flag.value for previous, flag in itertools.pairwise(flags) if previous.value == "serve"]
    names = {value for value in values if DATASET.fullmatch(value) and not (config.folder / value).exists()}
    names.update(resolve_model_revisions(config))
    revisions = {DEFAULT_REVISION, *(flag.value for flag in flags if flag.name.endswith("revision"))}
    return {f"{name}@{revision}": resolve_revision(name, "model", revision) for name in names for revision in revisions}
