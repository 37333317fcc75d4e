"""`jevact approvals`: a person sees the calls that are held, and decides them."""

import getpass
import json
import re
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click

from jevact_dsl.cli.output import format_option, say, say_json
from jevact_dsl.cli.store_options import existing_store, store_option
from jevact_dsl.store import StoredHold

_COLOURS = {"pending": "yellow", "approved": "green", "denied": "red"}
# Python calls these printable, but a terminal draws nothing for them: fillers, joiners and variation selectors.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def _deciding(command: Callable[..., Any]) -> Callable[..., Any]:
    by = click.option("--by", metavar="NAME", default=_login_name, help="Who decides. By default, your login name.")
    return click.argument("id")(store_option(by(format_option(command))))


@click.group("approvals")
def command() -> None:
    """List, approve and deny the calls that are held for a person."""


@command.command("list")
@store_option
@click.option("--all", "everything", is_flag=True, help="Also the holds that are decided, used or expired.")
@format_option
@click.option("--json", "json_flag", is_flag=True, help="The same as --format json.")
def list_holds(store: str | None, everything: bool, as_json: bool, json_flag: bool) -> None:
    """Show each call that waits for a decision, and why it is held, oldest first."""
    with closing(existing_store(store)) as opened:
        holds = opened.holds(None if everything else "pending")
    if as_json or json_flag:
        say_json([hold.to_dict() for hold in holds])
    elif not holds:
        say("There are no holds." if everything else "No call is waiting for a decision.")
    else:
        for number, hold in enumerate(holds):
            if number:
                say()
            _print_hold(hold)


@command.command()
@_deciding
def approve(id: str, store: str | None, by: str | None, as_json: bool) -> None:
    """Let a held call pass once, when the agent proposes it again."""
    with closing(existing_store(store)) as opened:
        _print_decided(opened.approve(id, by=by), as_json)


@command.command()
@_deciding
@click.option("--reason", metavar="TEXT", help="Why not. The agent is told this.")
def deny(id: str, store: str | None, by: str | None, as_json: bool, reason: str | None) -> None:
    """Block a held call."""
    with closing(existing_store(store)) as opened:
        _print_decided(opened.deny(id, reason=reason, by=by), as_json)


def _print_decided(hold: StoredHold, as_json: bool) -> None:
    if as_json:
        say_json(hold.to_dict())
    else:
        _print_hold(hold)


def _print_hold(hold: StoredHold) -> None:
    """The call is never cut short, since the person approves all of it."""
    say(f"{_visible(hold.id)}  {hold.status}", fg=_COLOURS.get(hold.status), bold=True)
    shown = hold.to_dict()
    fields = {
        "why": hold.message,
        "rule": f"{hold.rule}, of {hold.policy}",
        "conversation": hold.conversation,
        "held": shown["created"],
        "expires": None if hold.status == "used" else shown["expires"],
        "decided": shown["decided"],
        "by": hold.decided_by,
        "reason": hold.reason,
        "tool": hold.tool,
    }
    for label, text in fields.items():
        if text is not None:
            say(f"  {label + ':':<13} {_visible(text)}")
    say("  arguments:")
    for line in json.dumps(hold.arguments, indent=2, ensure_ascii=False).split("\n"):
        say(f"    {_visible(line)}")


def _visible(text: str) -> str:
    """One line, with JSON's escape for each character that would not show as itself."""
    return "".join(
        character if character.isprintable() and not _INVISIBLE.match(character) else json.dumps(character)[1:-1]
        for character in text
    )
