"""`m3gate replay`."""

from pathlib import Path

import click

from m3gate.cli.output import JSON_OPTION, PATH, format_scan_report, print_and_exit, serialize_scan_report
from m3gate.system.memory_limits import limit_blas_threads
from m3gate.system.outcome import InputError


@click.command()
@click.argument("traces", type=PATH, nargs=-1, required=True)
@click.option("--url", required=True, help="The server, such as http://127.0.0.1:8000. OPENAI_API_KEY is its API key.")
@click.option("--model", required=True, help="The served model name.")
@click.option("--out", "output_directory", type=PATH, required=True, help="A new or empty directory for the run.")
@click.option("--tokenizer", help="A directory, a file or a Hugging Face name. Default: --model.")
@click.option("--seed", default=0, type=click.IntRange(0, 2**63 - 1), help="The seed of the plan.")
@click.option("--duration", "duration_s", default=60.0, help="Seconds for which requests are sent.")
@click.option("--concurrency", default=4, help="The number of traces that are replayed at a time.")
@click.option("--max-context", type=int, help="Traces are scaled down to fit. Default: the server's limit.")
@click.option("--max-output", type=int, help="The maximum number of output tokens of a request.")
@click.option("--max-think", "max_think_s", type=float, help="The maximum think time between turns, in seconds.")
@click.option("--stall-timeout", "stall_timeout_s", default=120.0, help="Seconds without a token that fail a request.")
@click.option("--warmup-requests", default=0, help="Extra one-token requests for each lane. AgentX sends 10.")
@click.option(
    "--gpus", "gpu_count", default=1, type=click.IntRange(1), help="The server's GPU count, for throughput per GPU."
)
@JSON_OPTION
def replay(
    url: str,
    model: str,
    output_directory: Path,
    tokenizer: str | None,
    seed: int,
    gpu_count: int,
    as_json: bool,
    **profile_options: object,
) -> None:
    """Replay traces against a running server, and scan the responses."""
    limit_blas_threads()

    from pydantic import ValidationError

    from m3gate.artifacts.layout import RunDirectory
    from m3gate.client.endpoint import Endpoint
    from m3gate.config.loader import describe_validation_error
    from m3gate.config.schema import Profile
    from m3gate.config.types import validate_url
    from m3gate.load.standalone import replay_to_directory
    from m3gate.scanning.log_rules import load_rules
    from m3gate.scanning.paths import scan_paths

    try:
        profile = Profile.model_validate(profile_options)
    except ValidationError as error:
        raise InputError(describe_validation_error(error)) from error
    try:
        endpoint = Endpoint(validate_url(url), model, "OPENAI_API_KEY")
    except ValueError as error:
        raise InputError(f"--url: {error}") from error
    summary = replay_to_directory(endpoint, tokenizer or model, profile, seed, output_directory)

    # This imports pandas, which would add to the replayer's memory and start-up time.
    from m3gate.checks.latency import compute_metrics, load_request_table

    requests = load_request_table(RunDirectory(output_directory))
    metrics = {name: round(value, 4) for name, value in compute_metrics(requests, summary, None, gpu_count).items()}
    report = scan_paths([output_directory], load_rules())
    result = serialize_scan_report(report) | {
        "requests": summary.requests,
        "figures": metrics,
        "departures_from_agentx": summary.protocol_deviations,
    }
    lines = [f"requests: {summary.requests}"]
    lines += [f"{name}: {value:g}" for name, value in metrics.items()]
    lines += [f"departures_from_agentx: {deviation}" for deviation in summary.protocol_deviations]
    print_and_exit(as_json, result, lines + format_scan_report(report), report.verdict)
