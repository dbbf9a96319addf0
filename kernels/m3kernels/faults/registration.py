"""The table of faults, and the decorator that adds to it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from ..registry import OPS, Implementation, Op


@dataclass(frozen=True)
class Fault:
    function: Op  # takes the correct op, and then that op's arguments
    op_names: tuple[str, ...]

    def wrap_ops(self, base_ops: Implementation) -> Implementation:
        """Faulty versions of those of `op_names` that `base_ops` defines."""
        return {
            op_name: functools.update_wrapper(functools.partial(self.function, base_ops[op_name]), self.function)
            for op_name in self.op_names
            if op_name in base_ops
        }


FAULTS: dict[str, Fault] = {}


def register_fault(*op_names: str) -> Callable[[Op], Op]:
    """Registers the decorated function, under its own name, as a fault of the ops `op_names`."""
    for op_name in op_names:
        if op_name not in OPS:
            raise ValueError(f"op_names contains {op_name!r}, which is not a registered op")

    def register(function: Op) -> Op:
        FAULTS[function.__name__] = Fault(function, op_names)
        return function

    return register
