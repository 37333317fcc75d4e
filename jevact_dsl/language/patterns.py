"""Regular expressions that cost nothing until they are used."""

import re
from typing import Any, cast


class _Uncompiled:
    def __init__(self, pattern: str, flags: int) -> None:
        self._source = pattern, flags

    def __getattr__(self, name: str) -> Any:
        # Python finds a stored attribute without coming here again, so later uses are as quick as a pattern's own.
        member = getattr(re.compile(*self._source), name)
        setattr(self, name, member)
        return member


def compile_later(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, for a pattern that takes a millisecond to compile and that most commands never use."""
    return cast("re.Pattern[str]", _Uncompiled(pattern, flags))
