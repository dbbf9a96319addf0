"""Replays traces against a server that m3gate did not start."""

from pathlib import Path

import uvloop

from m3gate.artifacts import store
from m3gate.artifacts.layout import RunDirectory
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RunSummary
from m3gate.config.schema import Profile
from m3gate.load import run
from m3gate.load.tokens import check_tokenizer
from m3gate.system.outcome import InputError
from m3gate.system.progress import Progress
from m3gate.traffic.model import Plan
from m3gate.traffic.planner import build_plan
from m3gate.traffic.tokenizer import load_tokenizer


async def _replay_plan(endpoint: Endpoint, plan: Plan, directory: RunDirectory, summary: RunSummary) -> None:
    async with run.open_client(endpoint, directory, plan, summary) as client:
        await run.replay_plan(plan, client, directory, summary, Progress("replay"))


def replay_to_directory(
    endpoint: Endpoint, tokenizer_name: str, profile: Profile, seed: int, output_directory: Path
) -> RunSummary:
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} is not empty; choose a new directory, so that nothing is overwritten")
    max_context = uvloop.run(endpoint.fetch_context_limit(profile.max_context))
    profile = profile.model_copy(update={"max_context": max_context})
    plan = build_plan(profile, load_tokenizer(tokenizer_name), seed)
    uvloop.run(check_tokenizer(endpoint, plan, tokenizer_name))
    store.save(output_directory / "plan.json", plan, indent=-1)
    directory = RunDirectory(output_directory)
    summary = RunSummary(0, plan.token_zero)
    try:
        uvloop.run(_replay_plan(endpoint, plan, directory, summary))
    except KeyboardInterrupt:
        summary.stop_reason = run.INTERRUPTED
    run.finalize_run(directory, summary)
    return summary
