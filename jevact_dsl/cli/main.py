"""The command group. A command's module is imported only when it runs, so that quick commands stay quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from jevact_dsl.cli.output import warn
from jevact_dsl.errors import JevactError

_COMMANDS = ("validate", "check", "test", "replay", "init", "compile", "tune", "score", "serve", "ask", "engines")
_PLUGIN_GROUP = "jevact.commands"
_INTERRUPTED = 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        return [*_COMMANDS, *sorted(entry_points(group=_PLUGIN_GROUP).names)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None
        if cmd_name in _COMMANDS:
            command = import_module(f"jevact_dsl.cli.{cmd_name}").command
        else:
            from importlib.metadata import entry_points

            command = next((point.load() for point in entry_points(group=_PLUGIN_GROUP, name=cmd_name)), None)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JevactError as error:
            warn(f"error: {error}")
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            # The reader has gone; Python would complain again while flushing at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(2)
        except OSError as error:
            warn(f"error: {error}")
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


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
