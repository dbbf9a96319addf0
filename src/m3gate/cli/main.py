"""The command line. Only the invoked command is imported, to keep the start-up time low."""

import importlib
import io
import sys

import click

from m3gate import __version__
from m3gate.system.memory_limits import describe_memory_limit, is_out_of_memory, limit_malloc_arenas
from m3gate.system.outcome import BAD_INPUT, InputError, Verdict

# The command `name` is the function `name` of the module `m3gate.cli.<name>`.
COMMAND_NAMES = (
    "bench",
    "check",
    "clear",
    "compare",
    "init",
    "lists",
    "replay",
    "run",
    "scan",
    "soak",
    "traces",
    "verify",
)


def _import_command(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"m3gate.cli.{name}"), name)
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMAND_NAMES:
            return _import_command(cmd_name)
        for name in COMMAND_NAMES:  # click suggests a correction only from the registered commands
            self.add_command(_import_command(name))
        return None


@click.group(cls=_LazyGroup, context_settings={"show_default": True, "max_content_width": 120})
@click.version_option(__version__)
def m3gate() -> None:
    """A release gate for MiniMax-M3 inference. Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive."""


def _describe_bad_input(error: BaseException) -> str | None:
    """Returns the cause of an error that the user can correct, or None for a bug in m3gate."""
    if isinstance(error, BaseExceptionGroup):
        return _describe_bad_input(error.exceptions[0])
    if is_out_of_memory(error):
        return f"out of memory: the command or its input needs more than {describe_memory_limit()}"
    if isinstance(error, RecursionError):
        return "an input is nested too deeply"
    if isinstance(error, InputError | OSError | UnicodeError):
        return str(error)
    return None


def main() -> None:
    """Exit status 1 always means FAIL, so an interrupt or an internal error exits as INCONCLUSIVE."""
    try:
        limit_malloc_arenas()
        if isinstance(sys.stdout, io.TextIOWrapper):  # an excerpt may hold any character, whatever the locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        m3gate(prog_name="m3gate", standalone_mode=False)
    except click.ClickException as error:
        from m3gate.system.credentials import redact

        message = io.StringIO()
        error.show(message)
        print(redact(message.getvalue()), end="", file=sys.stderr)  # it may quote an argument
        sys.exit(BAD_INPUT)
    except click.Abort:
        sys.exit(Verdict.INCONCLUSIVE.exit_status)
    except Exception as error:
        if cause := _describe_bad_input(error):
            print(f"error: {cause}", file=sys.stderr)
            sys.exit(BAD_INPUT)
        sys.excepthook(*sys.exc_info())
        sys.exit(Verdict.INCONCLUSIVE.exit_status)
