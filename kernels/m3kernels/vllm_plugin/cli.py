"""vLLM's own command line. It starts faster, because garbage collection is disabled during vLLM's imports."""

import gc
import importlib


def main() -> None:
    gc.disable()
    vllm_cli = importlib.import_module("vllm.entrypoints.cli.main")
    importlib.import_module("vllm.entrypoints.cli.serve")
    gc.freeze()
    gc.enable()
    vllm_cli.main()


if __name__ == "__main__":
    main()
