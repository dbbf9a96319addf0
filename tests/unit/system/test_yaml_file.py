import pytest

from m3gate.system.outcome import InputError
from m3gate.system.yaml_file import read_yaml

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 2027-02-30", "not a valid timestamp"),
        ("a: !!bool maybe", "not a valid bool"),
        ("a: !!timestamp soon", "not a valid timestamp"),
        ("a: " + "9" * 5000, "not a valid int"),
        ('a: "\\UFFFFFFFF"', "not valid YAML"),
        ("a: !!set 1", "not valid YAML"),
        ("[" * 600, "nested too deeply"),
        ("&a [*a]", "aliases expand"),
        (ALIAS_BOMB, "aliases expand"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_yaml_is_bad_input(tmp_path, content, cause):
    path = tmp_path / "a.yaml"
    path.write_text(content)
    with pytest.raises(InputError, match=cause):
        read_yaml(path)
