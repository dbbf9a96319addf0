"""Tells from an arm's vLLM flags whether its server captures CUDA graphs."""

import re

from m3gate.config.schema import Config
from m3gate.engines.flags import parse_flags

OPTIMIZATION_FLAG = re.compile(r"optimization-level|O(\d?)")  # `-O0` holds its value in its name


def serves_with_graphs(config: Config, arm: str) -> bool:
    """The last occurrence of a flag wins, and an explicit `cudagraph_mode` overrides the optimization level."""
    is_eager, graph_mode, optimization_level = False, None, None
    for flag in parse_flags(config.list_arguments(arm)):
        if flag.name in ("enforce-eager", "no-enforce-eager"):
            is_eager = flag.name == "enforce-eager"
        elif flag.name == "compilation-config.cudagraph-mode":
            graph_mode = flag.value.upper()
        elif match := OPTIMIZATION_FLAG.fullmatch(flag.name):
            optimization_level = match[1] or flag.value
    if config.engine.device != "cuda" or is_eager:
        return False
    if graph_mode is not None:
        return graph_mode not in ("NONE", "0")
    return optimization_level != "0"
