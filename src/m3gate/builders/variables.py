"""The environment variables that reach an arm's server and can change what it does."""

import os
import re
from pathlib import Path

from m3gate.config.schema import Config
from m3gate.system.credentials import CREDENTIAL_NAME, is_credential, redact

# Those that the engines, their kernel libraries, CUDA, ROCm, the compilers and the dynamic loader read.
SERVER_VARIABLE = re.compile(
    r"(VLLM|SGLANG|SGL|TLLM|TRTLLM|TRT|LLAMA|GGML|M3KERNELS|LMCACHE|RAY|TRANSFORMERS|TOKENIZERS|SAFETENSORS)_"
    r"|(TRITON|FLASHINFER|FLASH_ATTENTION|DG|DEEP_GEMM|DEEPGEMM|CUTE|CUTLASS|TVM|TILELANG|MLIR|LLVM|PTXAS)_"
    r"|(NVIDIA|NVCC|NVRTC|NVSHMEM|NVTE|NCCL|GLOO|UCX|NIXL|FI|OMPI|HIP|HSA|ROCM|ROCR|RCCL|AITER)_"
    r"|(LD|MALLOC|OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|ATEN)_"
    r"|CUDA|CUBLAS|CUDNN|CUSPARSE|TORCH|PYTORCH"
    r"|(GLIBC_TUNABLES|CC|CXX|CPATH|LIBRARY_PATH|DISABLE_(LLVM|PTXAS)_OPT|DISABLE_MMA_V\d)$"
    r"|(PYTHON(PATH|HOME|OPTIMIZE|HASHSEED|NOUSERSITE|USERBASE|_GIL)|HF_(HOME|ENDPOINT|HUB_CACHE))$"
)


def get_inherited_variables() -> dict[str, str]:
    """They are stored with the results, so credentials are omitted or redacted."""
    return {
        name: redact(value)
        for name, value in os.environ.items()
        if SERVER_VARIABLE.match(name) and not CREDENTIAL_NAME.search(name) and not is_credential(name, value)
    }


def _split_paths(value: str, directory: Path) -> list[Path]:
    return [directory / entry for entry in value.split(os.pathsep)] if value else []


def list_configured_import_paths(config: Config, arm: str) -> list[Path]:
    """The `PYTHONPATH` of the config. Relative entries count from the config's directory, where the server starts."""
    variables = config.get_variables(arm)
    return _split_paths(variables.get("PYTHONPATH", ""), config.folder)


def list_import_paths(config: Config, arm: str) -> list[Path]:
    """The arm's `PYTHONPATH`. An inherited one may not replace the engine with a checkout beside the config."""
    if "PYTHONPATH" in config.get_variables(arm):
        return list_configured_import_paths(config, arm)
    paths = _split_paths(os.environ.get("PYTHONPATH", ""), config.folder)
    package = config.get_arm(arm).imported_engine
    if package and (config.folder / package).is_dir():
        return [path for path in paths if path.resolve() != config.folder.resolve()]
    return paths
