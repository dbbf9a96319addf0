"""The contract of `build_kv_page_indices`, whose result must be exact."""

from collections.abc import Iterator

import torch

from ..registry import Op
from .case import Case, ViolationError, require


def _check_against_oracle(op: Op, block_table: list[list[int]], lengths: list[int], page_size: int) -> None:
    expected = [
        page_id
        for page_ids, length in zip(block_table, lengths, strict=True)
        for page_index, page_id in enumerate(page_ids)
        if page_index * page_size < length
    ]
    result = op(torch.tensor(block_table, device="cpu"), torch.tensor(lengths, device="cpu"), page_size)
    require(result.dtype == torch.int32, f"the result is {result.dtype}, not int32")
    require(result.tolist() == expected, f"lengths {lengths} gave {result.tolist()}, expected {expected}")


def _check_random_tables(op: Op) -> None:
    for page_size in (1, 32, 128):
        for _ in range(20):
            block_table = torch.randint(10, (5, 7)).tolist()  # few distinct ids, so that requests share pages
            lengths = torch.randint(-3, 7 * page_size + 1, (5,)).tolist()
            _check_against_oracle(op, block_table, lengths, page_size)


def _check_short_row_is_rejected(op: Op) -> None:
    try:
        op(torch.tensor([[4, 2]], device="cpu"), torch.tensor([257], device="cpu"), 128)
    except (ValueError, IndexError):
        return
    raise ViolationError("the op accepted a length of 257 for a row of two pages of 128")


def generate_cases(op_name: str) -> Iterator[Case]:
    options = {"block_table": [[7, 3, 9], [4, 8, 1], [5, 2, 6]], "page_size": 128}
    yield Case(op_name, "page_edges", _check_against_oracle, options | {"lengths": [129, 0, 128]})
    yield Case(op_name, "empty", _check_against_oracle, options | {"lengths": [0, -5, 0]})
    yield Case(op_name, "random", _check_random_tables)
    yield Case(op_name, "short_row", _check_short_row_is_rejected, compares_output=False)
