"""Matches a waiver's scope against the name that a device reports."""

import re

VENDOR_WORDS = ("nvidia", "tesla", "geforce", "amd", "instinct")
# `NVIDIA H100 80GB HBM3` and `NVIDIA A100-SXM4-80GB` are the plain models. `H100 PCIe` and `H200 NVL` are others.
MEMORY_OR_SOCKET = re.compile(r"\d+gb?|hbm\d\w?|sxm\d?")
MODELS_BY_ARCHITECTURE = {
    "sm80": ("a100", "a800", "a30"),
    "sm86": ("a10", "a10g", "a40"),
    "sm89": ("l4", "l20", "l40", "l40s"),
    "sm90": ("h100", "h200", "h800", "h20", "gh200"),
    "sm100": ("b100", "b200", "gb200"),
    "sm103": ("b300", "gb300"),
    "sm120": ("rtx_5080", "rtx_5090", "rtx_pro_6000_blackwell"),
    "sm121": ("gb10",),
}


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\s_-]+", name.lower())


def matches_device(scope: str, device_name: str) -> bool:
    """`scope` is the whole name, with or without the vendor and the memory size, or the architecture as `smNN`."""
    all_words = _split_words(device_name)
    product_words = [word for word in all_words if word not in VENDOR_WORDS]
    model_words = [word for word in product_words if not MEMORY_OR_SOCKET.fullmatch(word)]
    scope_words = _split_words(scope)
    if scope_words and scope_words in (all_words, product_words, model_words):
        return True
    for model in MODELS_BY_ARCHITECTURE.get("".join(scope_words), ()):
        prefix = _split_words(model)
        if model_words[: len(prefix)] == prefix:
            return True
    return False
