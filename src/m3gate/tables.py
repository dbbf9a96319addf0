"""A results directory as pandas tables:  m3gate.tables.load("results/smoke")"""

from pathlib import Path

import msgspec
import pandas as pd

from m3gate.artifacts import store
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.judgement import Judgement
from m3gate.checks.latency import load_request_table
from m3gate.config.pairs import PairId

VERDICT_TABLES = ("checks", "findings", "runs", "cross_scores", "timings", "waivers")


def _load_requests(results: ResultsDirectory, judgement: Judgement) -> pd.DataFrame:
    tables = []
    for run in judgement.runs:
        table = load_request_table(results.get_run_directory(PairId.parse(run.pair), run.arm))
        tables.append(table.assign(pair=run.pair, arm=run.arm))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def load(directory: str | Path) -> dict[str, pd.DataFrame]:
    """Returns the tables of `VERDICT_TABLES`, `contracts` and `requests`."""
    results = ResultsDirectory(Path(directory))
    judgement = store.load(results.verdict, Judgement)
    tables = {name: pd.json_normalize(msgspec.to_builtins(getattr(judgement, name))) for name in VERDICT_TABLES}
    tables["contracts"] = pd.DataFrame(
        {"arm": arm, **msgspec.to_builtins(case)}
        for arm, report in judgement.contracts.items()
        for case in report.cases
    )
    tables["requests"] = _load_requests(results, judgement)
    return tables
