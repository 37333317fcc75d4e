"""What an adapter says when its framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from jevact_dsl.judge import install_command


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes round an adapter's imports. A release that is too old fails in the same way, and has the same remedy."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this adapter needs the `{extra}` extra ({error.msg}): {install_command(extra)}") from error
