"""Keeps an adapter from starting without a release of its framework that it can hook into."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

from jevact_dsl.judge import install_command


class Requirement(NamedTuple):
    """The releases of a package that an adapter works with: from `lowest`, up to but not including `below`."""

    package: str
    lowest: str
    below: str

    def __str__(self) -> str:
        return f"{self.package}>={self.lowest},<{self.below}"


# By extra, as in pyproject.toml. A framework ignores a hook that it does not know, so imports alone prove nothing.
REQUIREMENTS = {
    "anthropic": Requirement("anthropic", "2.18", "3"),
    "langchain": Requirement("langchain", "1.7", "2"),
    "openai": Requirement("openai", "3.20", "4"),
    "openai-agents": Requirement("openai-agents", "0.25", "0.31"),
    "pydantic-ai": Requirement("pydantic-ai-slim", "2.80", "3"),
}


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes round an adapter's imports, and raises an ImportError that names the releases needed."""
    needed = REQUIREMENTS[extra]
    try:
        installed = version(needed.package)
        if not _numbers(needed.lowest) <= _numbers(installed) < _numbers(needed.below):
            raise ImportError(f"{installed} is installed")
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(f"this adapter needs {needed} ({error}): {install_command(extra)}") from error


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]
