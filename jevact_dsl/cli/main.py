"""The command group. A command's module is imported only when it runs, so that quick commands stay quick."""

import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from jevact_dsl.cli.output import warn
from jevact_dsl.errors import JevactError

_COMMANDS = (
    "validate",
    "check",
    "test",
    "replay",
    "add-test",
    "init",
    "compile",
    "tune",
    "score",
    "serve",
    "audit",
    "approvals",
    "forget",
    "ask",
    "engines",
)
_PLUGIN_GROUP = "jevact.commands"
_FAILED = 2
_INTERRUPTED = 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        return [*_COMMANDS, *sorted(entry_points(group=_PLUGIN_GROUP).names)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None
        if cmd_name in _COMMANDS:
            command = import_module(f"jevact_dsl.cli.{cmd_name.replace('-', '_')}").command
        else:
            from importlib.metadata import entry_points

            command = next((point.load() for point in entry_points(group=_PLUGIN_GROUP, name=cmd_name)), None)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `--help` runs here, and imports every command.
        with _failures_as_exit_codes():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_as_exit_codes():
            return super().invoke(ctx)


@contextmanager
def _failures_as_exit_codes() -> Iterator[None]:
    """Left to Python or click, a failure would exit with 1, which means that a call was blocked."""
    try:
        yield
    except (SystemExit, click.exceptions.Exit, click.UsageError):
        raise
    except (KeyboardInterrupt, click.Abort):
        raise click.exceptions.Exit(_INTERRUPTED) from None
    except JevactError as error:
        _fail(str(error), error.exit_code)
    except BrokenPipeError:
        # The reader has gone; Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.exceptions.Exit(_FAILED) from None
    except (OSError, click.ClickException) as error:
        _fail(str(error))
    except MemoryError as error:
        # The frames hold what filled the memory, and printing needs a little.
        traceback.clear_frames(error.__traceback__)
        _fail("out of memory; give jevact more, or a smaller input")
    except BaseException as error:  # A panic in a Rust library is no `Exception`.
        if os.environ.get("JEVACT_TRACEBACK"):
            warn(traceback.format_exc())
        _fail(f"jevact crashed with {type(error).__name__}: {error}. Set JEVACT_TRACEBACK=1 to see where")


def _fail(message: str, exit_code: int = _FAILED) -> NoReturn:
    # Standard error may be on the disk that is full.
    with suppress(OSError):
        warn(f"error: {message}")
    raise click.exceptions.Exit(exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="jevact")
def main() -> None:
    """Check an LLM agent's writes and hand-offs against a policy before they run."""


def run() -> None:
    """The program. A quick command spends a fifth of its time looking for plugins and garbage that are not there."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()
