"""Detects a function that was meant to be an op but has a misspelt name, so that nothing would call it."""

import difflib
import inspect
import itertools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..registry import OPS
from .providers import find_provider

MIN_WORD_SIMILARITY = 0.75
MIN_NAME_SIMILARITY = 0.94  # one character added or dropped


def _measure_similarity(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _is_similar_word(word: str, expected: str) -> bool:
    shares_stem = len(os.path.commonprefix([word, expected])) >= max(len(expected) - 1, 4)  # noqa: RUF071
    return shares_stem or _measure_similarity(word, expected) >= MIN_WORD_SIMILARITY


def is_similar_name(name: str, op_name: str) -> bool:
    """True for a typo, an inflection, another case or word order. An added word, as in `*_kernel`, marks a helper."""
    words = name.lower().split("_")
    op_words = op_name.split("_")
    if _measure_similarity("".join(words), "".join(op_words)) >= MIN_NAME_SIMILARITY:
        return True
    if len(words) != len(op_words):
        return False
    return any(all(map(_is_similar_word, order, op_words)) for order in itertools.permutations(words))


def _accepts_op_arguments(function: Callable[..., Any], op_name: str) -> bool:
    parameters = OPS[op_name].signature.parameters.values()
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    try:
        inspect.signature(function).bind_partial(*required)
    except (TypeError, ValueError):
        return False
    return True


def _is_referenced(module: ModuleType, name: str) -> bool:
    functions = [inspect.unwrap(value) for value in vars(module).values() if inspect.isfunction(value)]
    return any(name in function.__code__.co_names for function in functions if inspect.isfunction(function))


def _is_own_function(module: ModuleType, value: Any) -> bool:
    if not callable(value) or inspect.isclass(value):
        return False
    package = module.__name__.partition(".")[0]
    return find_provider(value, module.__name__).partition(".")[0] == package


def find_near_miss(module: ModuleType) -> tuple[str, str] | None:
    """The name of a public function of `module`, and the op that it resembles and that `module` does not define.

    A function that the module calls, and that could not take the op's arguments, is a helper whatever its name.
    """
    undefined_ops = [op_name for op_name in OPS if not _is_own_function(module, getattr(module, op_name, None))]
    callables = {name: value for name, value in vars(module).items() if callable(value) and not name.startswith("_")}
    for (name, value), op_name in itertools.product(callables.items(), undefined_ops):
        if name == op_name or inspect.isclass(value) or not is_similar_name(name, op_name):
            continue
        if value is getattr(module, op_name, None):
            continue
        if _accepts_op_arguments(value, op_name) or not _is_referenced(module, name):
            return name, op_name
    return None
