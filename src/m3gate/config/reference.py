"""Prints the config reference:  python -m m3gate.config.reference > docs/config.md"""

import json
from collections.abc import Iterator
from typing import get_args

from pydantic_core import to_jsonable_python

from m3gate.config.arm import Arm, Arms, GitSource
from m3gate.config.schema import Config
from m3gate.config.types import Section

INTRODUCTION = """\
# Config reference

A config is a YAML file. An unknown or repeated key is an error. Relative paths are resolved from the file's directory.
This page is generated from the schema, by `python -m m3gate.config.reference > docs/config.md`.

| key | default | meaning |
|---|---|---|"""


def _list_rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        annotations = (field.annotation, *get_args(field.annotation))
        nested_section = next(
            (
                annotation
                for annotation in annotations
                if isinstance(annotation, type) and issubclass(annotation, Section)
            ),
            None,
        )
        if nested_section is Arms:
            yield from _list_rows(Arm, "arms.<baseline or candidate>.")
        elif nested_section and nested_section is not GitSource:
            yield from _list_rows(
                nested_section, f"{prefix}{name}." + ("" if nested_section is field.annotation else "<name>.")
            )
        else:
            default = "" if field.is_required() else f"`{json.dumps(to_jsonable_python(field.default))}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def render_page() -> str:
    return "\n".join([INTRODUCTION, *_list_rows(Config), ""])


if __name__ == "__main__":
    print(render_page(), end="")
