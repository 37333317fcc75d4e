"""The options that say what a gate keeps of its decisions."""

from collections.abc import Callable
from typing import Any

import click

_OPTIONS = [
    click.option("--audit", metavar="FILE", help="Append one JSON line for each decision."),
    click.option(
        "--audit-text", is_flag=True, help="Let those lines hold facts and messages, which quote the conversation."
    ),
    click.option(
        "--save-proposals",
        metavar="FILE",
        help="Append each blocked, held or advised proposal with its whole history, for `replay`. It is users' data.",
    ),
]


def audit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
