"""The options that name a store."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from jevact_dsl.errors import InputError

if TYPE_CHECKING:
    from jevact_dsl.store import Store

store_option = click.option(
    "--store",
    metavar="PATH|URL",
    envvar="JEVACT_STORE",
    help="A SQLite file or a postgresql:// URL, for holds, quotas and memory. Also read from JEVACT_STORE.",
)
keep_days_option = click.option(
    "--keep-days",
    type=click.FloatRange(0, min_open=True),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="How long the store keeps a conversation after its last turn.",
)
hold_hours_option = click.option(
    "--hold-hours",
    type=click.FloatRange(0, min_open=True),
    default=24,
    show_default=True,
    metavar="HOURS",
    help="How long a hold waits in the store for a decision.",
)


def store_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a command that gates. Adds the three options, which reach it as `store`: a `Store`, or None."""

    @wraps(command)
    def gathered(*arguments: Any, store: str | None, keep_days: float, hold_hours: float, **keywords: Any) -> Any:
        if store is None:
            return command(*arguments, store=None, **keywords)
        from jevact_dsl.store import Store

        return command(*arguments, store=Store(store, keep_days=keep_days, hold_hours=hold_hours), **keywords)

    return store_option(keep_days_option(hold_hours_option(gathered)))


def existing_store(location: str | None) -> "Store":
    """For a command that manages a store. A mistyped path is an error, and not a new store with nothing in it."""
    from jevact_dsl.store import Store

    if location is None:
        raise InputError("name the store with --store or JEVACT_STORE")
    return Store(location, create=False)
