"""Renders the report templates. Text from logs and models is escaped for each output format."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.judgement import Judgement
from m3gate.scanning.findings import escape_unprintable
from m3gate.system.files import write_atomically
from m3gate.system.outcome import Verdict

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<!\w)_|_(?!\w)|(?<=\w):(?=//)")
NEXT_STEPS = {
    Verdict.PASS: "Read what was not checked. If that is acceptable, release what was tested, which is listed below.",
    Verdict.FAIL: "Do not release. Start from the first reason; each check links to its evidence.",
    Verdict.INCONCLUSIVE: "Do not release yet. Resolve each reason above, and run the gate again.",
}


def _escape_markdown(value: Any) -> str:
    return MARKDOWN_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", escape_unprintable(str(value)))


def _escape_control_characters(value: Any) -> Any:
    """Jinja's autoescaping leaves these, and XML forbids them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_unprintable(value)
    return value


def _format_number(value: Any) -> str:
    if not isinstance(value, int | float):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def render(judgement: Judgement, template_name: str) -> bytes:
    """`template_name` is the report's file name, whose suffix selects the escaping."""
    is_markdown = template_name.endswith(".md")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=not is_markdown,
        finalize=_escape_markdown if is_markdown else _escape_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["format_number"] = _format_number
    context: dict[str, Any] = {"judgement": judgement, "next_step": NEXT_STEPS[Verdict(judgement.verdict)]}
    if template_name.endswith(".html") and (judgement.runs or judgement.timings):
        from m3gate.reports import plots  # deferred, since matplotlib is slow to import

        context["plots"] = plots
    return environment.get_template(template_name).render(context).encode()


def write_reports(judgement: Judgement, results: ResultsDirectory) -> None:
    for path in results.reports:
        write_atomically(path, render(judgement, path.name))
