"""Printing. Results go to stdout and all else to stderr, and users' text never acts on the terminal."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from jevact_dsl.evaluation.figures import Table

_Command = TypeVar("_Command", bound=Callable[..., Any])

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def format_option(command: _Command) -> _Command:
    """Adds `--format`, which reaches the command as `as_json`."""
    return click.option(
        "--format",
        "as_json",
        type=click.Choice(["text", "json"]),
        default="text",
        callback=lambda _context, _parameter, value: value == "json",
        help="How to print the result.",
    )(command)


def printable(text: str) -> str:
    """The text with control characters spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def say_json(value: Any, *, indent: int | None = 2) -> None:
    click.echo(json.dumps(value, indent=indent))


def one_line(text: str) -> str:
    """A name from a log must not start a line of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def say_table(table: Table) -> None:
    """Nothing is wrapped or cut, so a pipe gets the same lines."""
    from rich.cells import cell_len  # Most commands print no table.

    if not table.rows:
        return
    lines = [[one_line(cell) for cell in row] for row in [table.headers, *table.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*(line for line in lines if len(line) > 1), strict=True)]
    say()
    for number, line in enumerate(lines):
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=False)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column < table.names else padding + cell)
        say("  ".join(cells).rstrip(), bold=number == 0 or None, fg="cyan" if len(line) == 1 else None)
