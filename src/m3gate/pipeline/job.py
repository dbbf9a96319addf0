"""The entry point of every stage:  python -m m3gate.pipeline.job RESULTS STAGE [WILDCARD=VALUE...]"""

import contextlib
import sys
from pathlib import Path

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.pipeline.stages import STAGES
from m3gate.system.credentials import redact
from m3gate.system.files import write_atomically
from m3gate.system.outcome import BAD_INPUT, InputError, Verdict
from m3gate.system.processes import die_with_parent
from m3gate.system.progress import attach_job_log


def run_job(results: ResultsDirectory, target: Artifact) -> None:
    """Stores the cause of a failure in `results.errors`, where the interim verdict finds it."""
    if target.stage not in (StageName.JUDGE, StageName.REPORT):
        results.withdraw_verdict()
    log_path = results.get_log_path(target.job_name)
    job_log = attach_job_log(log_path)
    try:
        log_path.parent.mkdir(exist_ok=True)
        STAGES[target.stage].run(GateContext.open(results.root), target)
    except Exception as error:
        cause = str(error) if isinstance(error, InputError | OSError) else redact(repr(error))
        with contextlib.suppress(OSError):  # the error may be a full disk
            write_atomically(results.errors / f"{target.job_name}.txt", cause.encode(errors="replace"))
            job_log.error(cause)
        raise


def main(directory: str, stage: str, *arguments: str) -> int:
    results = ResultsDirectory(Path(directory))
    try:
        wildcards = dict(argument.split("=", 1) for argument in arguments)
        run_job(results, Artifact.from_wildcards(StageName(stage), wildcards))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return Verdict.INCONCLUSIVE.exit_status
    return 0


if __name__ == "__main__":
    die_with_parent()
    sys.exit(main(*sys.argv[1:]))
