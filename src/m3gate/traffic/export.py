"""Exports a plan's scaled traces and its tokenizer in the input format of the official AgentX harness."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from m3gate.config.schema import Profile
from m3gate.system.files import write_atomically
from m3gate.traffic.model import Plan
from m3gate.traffic.planner import get_output_limit, load_profile_traces
from m3gate.traffic.scaling import scale_block_ids
from m3gate.traffic.tokenizer import FILE_NAME, tokenizer_file
from m3gate.traffic.traces import Request, Subagent, Trace, count_system_tokens

TRACES = "traces"
TOKENIZER = "tokenizer"


@dataclass(frozen=True)
class _TraceSerializer:
    trace: Trace
    scale: float
    output_limit: int

    def serialize(self) -> dict[str, Any]:
        return {
            "id": self.trace.id,
            "block_size": self.trace.block_size,
            "hash_id_scope": "local",
            **self._serialize_agent(self.trace),
        }

    def _serialize_agent(self, agent: Trace | Subagent) -> dict[str, Any]:
        entries = [
            self._serialize_request(entry) if isinstance(entry, Request) else self._serialize_subagent(entry)
            for entry in agent.requests
        ]
        # The harness rejects a system prompt that is longer than the blocks of the first request.
        first_block_count = next((len(entry["hash_ids"]) for entry in entries if "hash_ids" in entry), 0)
        system_tokens = min(int(count_system_tokens(agent) * self.scale), first_block_count * self.trace.block_size)
        return {"models": [], "system_tokens": system_tokens, "requests": entries}

    def _serialize_request(self, request: Request) -> dict[str, Any]:
        return {
            "type": "n",
            "t": request.start_s,
            "model": request.model,
            "api_time": request.latency_s,
            "hash_ids": scale_block_ids(request, self.scale, self.trace.block_size),
            "in": max(int(request.input_tokens * self.scale), 1),
            "out": min(request.output_tokens, self.output_limit),
        }

    def _serialize_subagent(self, subagent: Subagent) -> dict[str, Any]:
        return {
            "type": "subagent",
            "subagent_type": "",
            "status": "completed",
            "agent_id": subagent.agent_id,
            "t": subagent.start_s,
            "duration_ms": int(subagent.duration_ms) if subagent.duration_ms else subagent.duration_ms,
            **self._serialize_agent(subagent),
        }


def write_harness_input(profile: Profile, plan: Plan, tokenizer: str, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    traces = load_profile_traces(profile, plan.seed)
    for index, (trace, scaled_trace) in enumerate(zip(traces, plan.traces, strict=True)):
        document = _TraceSerializer(trace, scaled_trace.scale, get_output_limit(profile)).serialize()
        write_atomically(directory / TRACES / f"{index:06}.json", msgspec.json.encode(document))
    write_atomically(directory / TOKENIZER / FILE_NAME, tokenizer_file(tokenizer).read_bytes())
    write_atomically(directory / TOKENIZER / "tokenizer_config.json", b'{"tokenizer_class": "PreTrainedTokenizerFast"}')
