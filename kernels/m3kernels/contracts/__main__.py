"""Runs contracts, and writes a JSON line as each case starts and as it ends. `m3gate check` reads them.

The cases run in a forked worker, which is replaced after each failure. The parent imports torch once, and must neither
initialize CUDA nor import the implementation.
"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Any, TextIO

import torch

from .. import implementations
from ..implementations.providers import get_module_file
from ..registry import OPS, SERVING_OPS, Implementation
from .case import Case
from .discovery import list_cases
from .integrity import HarnessSnapshot
from .runner import Outcome, Status, run_case

NO_RESTART = -1
PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


class Event(StrEnum):
    """The `event` field of a line."""

    LISTED = "listed"  # a worker has loaded the implementation and selected the cases
    STARTED = "started"
    ENDED = "ended"
    REFUSED = "refused"  # the arguments or the implementation are invalid


class UsageError(Exception):
    """The arguments name nothing that can be checked."""


def _write_event(stream: TextIO, event: Event, **fields: Any) -> None:
    print(json.dumps({"event": event, **fields}, default=str), file=stream, flush=True)


def _select_cases(args: argparse.Namespace) -> list[Case]:
    if args.no_cases:
        return []
    substrings = args.case or [""]
    op_names = args.op or OPS
    cases = [case for case in list_cases() if case.op in op_names]
    cases = [case for case in cases if any(substring in case.name for substring in substrings)]
    for substring in substrings:
        if not any(substring in case.name for case in cases):
            raise UsageError(f"no contract case matches {substring!r}")
    return cases


def _describe_providers(ops: Implementation, device: torch.device) -> dict[str, dict[str, Any]]:
    """The module and the file that provide each of `ops`, and each serving op that `ops` does not define."""
    missing_ops = [op for op in SERVING_OPS if op not in ops]
    defaults = implementations.healthy(device) if missing_ops else {}
    fallbacks = {op: defaults[op] for op in missing_ops if op in defaults}
    return {
        op: {"module": function.__module__, "file": get_module_file(function.__module__), "fallback": op in fallbacks}
        for op, function in (ops | fallbacks).items()
    }


def _run_cases(args: argparse.Namespace, start_index: int) -> int:
    """Returns the index of the case at which a fresh worker must continue, or `NO_RESTART`."""
    implementations.interpret_without_gpu()
    if args.poison:
        torch.use_deterministic_algorithms(True, warn_only=True)
    device = implementations.default_device()
    harness = HarnessSnapshot()
    ops = implementations.load(args.impl, device)
    providers = _describe_providers(ops, device)
    if attribute := harness.find_replaced_attribute():
        raise UsageError(f"importing {args.impl} replaces {attribute}, which is part of the harness")
    cases = _select_cases(args)
    device_name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    _write_event(
        args.events, Event.LISTED, total=len(cases), device=device_name, providers=providers, package=PACKAGE_DIRECTORY
    )
    for index in range(start_index, len(cases)):
        case = cases[index]
        identity = {"name": case.name, "op": case.op, "compares_output": case.compares_output}
        _write_event(args.events, Event.STARTED, **identity)
        start_time = time.perf_counter()
        outcome = run_case(case, ops, device, args.seed)
        if attribute := harness.find_replaced_attribute():
            outcome = Outcome(Status.FAILED, f"the op replaced {attribute}, which is part of the harness")
        seconds = time.perf_counter() - start_time
        _write_event(args.events, Event.ENDED, seconds=seconds, **identity, **dataclasses.asdict(outcome))
        if outcome.needs_fresh_process and index + 1 < len(cases):
            return index + 1
    return NO_RESTART


def _run_worker(args: argparse.Namespace, start_index: int, restart_index: Any) -> None:
    try:
        restart_index.value = _run_cases(args, start_index)
    except (UsageError, implementations.UnknownImplementationError) as error:
        _write_event(args.events, Event.REFUSED, detail=str(error))
    sys.stdout.flush()
    os._exit(0)  # destructors and exit handlers may hang or abort in a corrupt process


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impl", required=True)
    parser.add_argument("--events", type=argparse.FileType("a"), required=True)
    parser.add_argument("--op", action="append", choices=list(OPS))
    parser.add_argument("--case", action="append", help="only cases whose name contains this substring")
    parser.add_argument("--no-cases", action="store_true", help="only report which module provides each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=0, help="the index of the first case to run")
    parser.add_argument("--poison", action="store_true", help="fill uninitialized tensors with NaN")
    return parser.parse_args()


def main() -> int:
    args = _parse_arguments()
    context = multiprocessing.get_context("fork")
    start_index = args.start
    exit_code = 0
    while start_index != NO_RESTART:
        restart_index = context.RawValue("i", NO_RESTART)
        worker = context.Process(target=_run_worker, args=(args, start_index, restart_index))
        worker.start()
        worker.join()
        start_index = restart_index.value
        exit_code = worker.exitcode or 0
    if exit_code < 0:
        os.kill(os.getpid(), -exit_code)  # the caller reports the worker's signal
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
