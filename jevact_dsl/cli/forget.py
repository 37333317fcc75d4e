"""`jevact forget`: deletes what a store has of one conversation."""

from contextlib import closing

import click

from jevact_dsl.cli.output import format_option, one_line, say, say_json
from jevact_dsl.cli.store_options import existing_store, store_option


@click.command("forget")
@click.argument("conversation_id")
@store_option
@format_option
def command(conversation_id: str, store: str | None, as_json: bool) -> None:
    """Delete a conversation's turns and holds from the store. Its quota amounts stay counted."""
    with closing(existing_store(store)) as opened:
        forgotten = opened.forget(conversation_id)
    if as_json:
        say_json({"conversation_id": conversation_id, "forgotten": forgotten})
    elif forgotten:
        say(f"Forgot the conversation {one_line(conversation_id)}.")
    else:
        say(f"The store has nothing of the conversation {one_line(conversation_id)}.")
