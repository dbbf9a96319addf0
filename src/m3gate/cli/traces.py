"""`m3gate traces`."""

from pathlib import Path

import click

from m3gate.cli.output import JSON_OPTION, PATH, format_table, print_and_exit


@click.command()
@click.argument("paths", type=PATH, nargs=-1, required=True)
@JSON_OPTION
def traces(paths: tuple[Path, ...], as_json: bool) -> None:
    """Validate and summarise traces. Totals include subagents."""
    from m3gate.traffic.traces import Subagent, read_traces

    rows = []
    for path, trace in read_traces(paths):
        requests = trace.list_all_requests()
        row = {
            "path": str(path),
            "id": trace.id,
            "requests": len(requests),
            "subagents": sum(isinstance(entry, Subagent) for entry in trace.requests),
            "input_tokens": sum(request.input_tokens for request in requests),
            "output_tokens": sum(request.output_tokens for request in requests),
            "longest_prompt": max(request.input_tokens for request in requests),
        }
        rows.append(row)
    print_and_exit(as_json, {"traces": rows}, format_table(list(rows[0]), [list(row.values()) for row in rows]))
