import pytest

from m3gate.checks.paired_csv import compare_file
from m3gate.system.outcome import InputError
from support import run_cli, run_cli_json

ROWS = [("pair", "arm", "metric", "value")] + [
    (str(pair), arm, metric, f"{value + pair / 50 * (arm == 'candidate'):.2f}")
    for pair in range(4)
    for metric, values in (("ttft_ms", (50, 50.2)), ("throughput", (90, 70)))
    for arm, value in zip(("baseline", "candidate"), values, strict=True)
]
PLAIN_CSV = "\n".join(map(",".join, ROWS))


@pytest.mark.parametrize(
    "exported",
    [
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n") + "\r\n,,,\r\n",
        PLAIN_CSV.replace(",", ";").replace(".", ","),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", ", ").replace("baseline", "Baseline").replace("pair", "Pair"),
        "sep=;\nNightly metrics\n\n" + PLAIN_CSV.replace(",", ";"),
    ],
    ids=["excel", "decimal_comma", "tabs", "typed", "titled"],
)
def test_spreadsheet_dialects_are_equivalent(tmp_path, exported):
    (tmp_path / "plain.csv").write_text(PLAIN_CSV)
    (tmp_path / "exported.csv").write_bytes(exported.encode())
    assert compare_file(tmp_path / "exported.csv", 0.05, {}) == compare_file(tmp_path / "plain.csv", 0.05, {})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("9,baseline,ttft_ms,5", "one arm only"),
        ("0,baseline,ttft_ms,5", "already has"),
        ("9,baseline,ttft_ms,nan", "positive number"),
        ('9,baseline,ttft_ms,"1,234"', "decimal or thousands"),
        ("9,baseline,ttft_ms,1,5", "5 cells"),
        ("9,baseline,score,1\n9,candidate,score,1", "unknown direction"),
    ],
)
def test_ambiguous_csv_is_rejected(tmp_path, row, message):
    (tmp_path / "a.csv").write_text(f"{PLAIN_CSV}\n{row}")
    with pytest.raises(InputError, match=message):
        compare_file(tmp_path / "a.csv", 0.05, {})


@pytest.mark.parametrize("text", ["1,290.5", "1.290,5", "1\xa0290,5", "1'290.5", "1290,5"])
def test_thousands_separators_are_parsed(tmp_path, text):
    (tmp_path / "a.csv").write_text(f'pair,arm,metric,value\n1,baseline,ttft,1\n1,candidate,ttft,"{text}"')
    assert compare_file(tmp_path / "a.csv", 0.05, {})[0].ratio == pytest.approx(1290.5)


def test_compare_command_fails_if_any_metric_fails(tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN_CSV)
    status, result = run_cli_json("compare", tmp_path / "a.csv", "--margin=0.05")
    assert (status, result["verdict"]) == (1, "FAIL")
    verdicts = {comparison["metric"]: comparison["verdict"] for comparison in result["metrics"]}
    assert verdicts == {"ttft_ms": "PASS", "throughput": "FAIL"}


def test_direction_is_printed_and_can_be_overridden(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(PLAIN_CSV)
    result = run_cli("compare", path, "--margin=0.05", "--lower=throughput")
    assert result.returncode == 0
    assert "throughput: PASS, lower is better" in result.stdout
    assert run_cli("compare", path, "--margin=0.05", "--lower=throughput", "--higher=throughput").returncode == 2
