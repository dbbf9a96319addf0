import json

from hypothesis import given
from hypothesis import strategies as st

from m3gate.engines.flags import Flag, parse_flags

NAMES = st.from_regex(r"[a-z]{3,8}(-[a-z]{1,8})?", fullmatch=True)


@given(NAMES, NAMES, st.from_regex(r"[a-z/.0-9=]{1,12}", fullmatch=True))
def test_every_spelling_of_a_flag_parses_alike(name, key, value):
    snake_case_key = key.replace("-", "_")
    spellings = [
        [f"--{name}.{key}={value}"],
        [f"--{name.replace('-', '_')}.{snake_case_key}", value],
        [f"--{name}", json.dumps({snake_case_key: value})],
        [f"--{name}={json.dumps({key: [value]})}"],
    ]
    for words in spellings:
        assert parse_flags([*words, "--switch"]) == [Flag(f"{name}.{key}", value), Flag("switch", "")]
    assert parse_flags(["-c", f"serve --{name}.{key} '{value}'"]) == [Flag("", "serve"), Flag(f"{name}.{key}", value)]
