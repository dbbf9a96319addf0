"""Downloads files from the Hugging Face Hub."""

import os
from pathlib import Path

from m3gate.system.outcome import InputError


def download_file(repo_id: str, file_name: str, repo_type: str) -> Path:
    """Returns the file's path in the Hub cache. Callers have already tried `repo_id` as a local path."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo_id, file_name, repo_type=repo_type))
    except Exception as error:  # the exception types depend on the library version's HTTP client
        cause = " ".join(str(error).split())
        raise InputError(
            f"{repo_id}: no such directory, and no Hugging Face {repo_type} with a {file_name}: {cause}"
        ) from error
