from m3gate.cli.output import format_table


def test_table_has_one_aligned_line_for_each_row():
    lines = format_table(["name", "us"], [["two\nlines", 1234567.25], ["1e3", None]])
    assert lines == ["name        us", "two\\nlines  1234567.25", "1e3         -"]


def test_table_without_rows_has_only_headings():
    assert [line.split() for line in format_table(["name", "us"], [])] == [["name", "us"]]
