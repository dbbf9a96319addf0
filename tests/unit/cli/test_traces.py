import os
import re

from support import SHARED, needs_shared, request, run_cli, run_cli_json, write_trace


@needs_shared
def test_totals_of_real_traces_match_their_description():
    table = re.findall(r"\| `(\S+)` \| ([\d,]+) \| ([\d,]+) \| ([\d,]+)", (SHARED / "traces/ORIGIN.md").read_text())
    expected = {name: [int(total.replace(",", "")) for total in totals] for name, *totals in table}
    rows = run_cli_json("traces", SHARED / "traces")[1]["traces"]
    assert {
        row["path"].rpartition("/")[2]: [row["requests"], row["input_tokens"], row["output_tokens"]] for row in rows
    } == expected


def test_dataset_name_is_resolved_in_the_hub_cache(tmp_path):
    dataset = tmp_path / "datasets--someone--traces"
    commit = "1" * 40
    snapshot = dataset / "snapshots" / commit
    snapshot.mkdir(parents=True)
    write_trace(snapshot / "traces.jsonl", [request(0, [1, 2])])
    (dataset / "refs").mkdir()
    (dataset / "refs" / "main").write_text(commit)
    options = {"env": os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}, "cwd": tmp_path}
    assert run_cli_json("traces", "someone/traces", **options)[1]["traces"][0]["input_tokens"] == 128
    stderr = run_cli("traces", "someone/other", **options).stderr
    assert "someone/other: no such directory, and no Hugging Face" in stderr
