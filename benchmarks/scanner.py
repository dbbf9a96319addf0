"""Times `m3gate scan` against `grep -iE` on a generated server log:  python benchmarks/scanner.py [--megabytes N]"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GREP_PATTERN = "nan|inf|error|exception|traceback|fatal|illegal|assert|timeout|killed|corrupted|out of memory"
LINE_TEMPLATES = (
    '(APIServer pid=411) INFO:     127.0.0.1:{0} - "POST /v1/chat/completions HTTP/1.1" 200 OK',
    "(APIServer pid=411) INFO 01-04 23:00:07 [loggers.py:345] Engine 000: Avg prompt throughput: {0}.4 tokens/s, "
    "Avg generation throughput: {1}.2 tokens/s, Running: 12 reqs, Waiting: 0 reqs, Corrupted: 0 reqs",
    "[2027-01-04 15:58:59 TP3] Decode batch, #running-req: 57, #token: {0}, token usage: 0.31, #queue-req: {1}",
    "(APIServer pid=411) INFO 01-04 23:00:07 [async_llm.py:421] Added request chatcmpl-{0:x}{1:x}.",
)
FAULT_LINE = "(EngineCore pid=412) ERROR 01-04 23:01:04 [core.py:1813] RuntimeError: NaNs detected in logits\n"


def write_log(path: Path, megabytes: int) -> None:
    rng = random.Random(0)
    lines = [rng.choice(LINE_TEMPLATES).format(rng.randrange(65536), rng.randrange(999)) for _ in range(9000)]
    block = "\n".join(lines) + "\n"
    with path.open("w") as log_file:
        log_file.write("INFO:     Application startup complete.\n")
        while log_file.tell() < megabytes * 10**6:
            log_file.write(block)
        log_file.write(FAULT_LINE)


def measure_command(command: list[str]) -> tuple[float, float]:
    """Returns seconds and peak megabytes. Output goes to a file, since with /dev/null grep stops at a match."""
    with tempfile.TemporaryFile() as output_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=output_file)
        _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output_size = output_file.seek(0, os.SEEK_END)
        output_file.seek(max(output_size - 1000, 0))
        if b"NaNs detected" not in output_file.read():
            raise SystemExit(f"{command} missed the fault")
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "server.log")
        write_log(log_path, parser.parse_args().megabytes)
        commands = {
            "m3gate scan": [sys.executable, "-m", "m3gate", "scan", str(log_path)],
            "grep -iE": ["grep", "-iE", GREP_PATTERN, str(log_path)],
            "grep -iwE": ["grep", "-iwE", GREP_PATTERN, str(log_path)],
        }
        for name, command in commands.items():
            seconds, megabytes = min(measure_command(command) for _ in range(3))
            print(f"{name:12} {seconds:6.2f} s {megabytes:6.0f} MB")


if __name__ == "__main__":
    main()
