"""What a judge reads: parts in order, written so that no part's text can pass for another speaker."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

Scope = Literal["all", "last_exchange", "user_messages", "last_message"]
SCOPES: frozenset[Scope] = frozenset(get_args(Scope))

Speaker = Literal["Policy", "User", "Agent", "Tool call", "Tool result", "Note", "Facts", "Proposed call"]

# Tokenizers turn such tags into control tokens even inside ordinary text.
_TAG_OPENING = re.compile(r"<(?=/?\|?\w+\|?>)")


@dataclass(frozen=True)
class Part:
    """One turn of a state, or its policy, facts or proposed call."""

    speaker: Speaker | None
    """None for text that a caller has already laid out, which is read as it is."""
    text: str

    @cached_property
    def rendered(self) -> str:
        """Only a speaker's name starts at the margin: every further line of the text is indented."""
        if self.speaker is None:
            return self.text
        lines = defuse(self.text).strip().splitlines()
        return f"{self.speaker}: " + "\n  ".join(line.rstrip() for line in lines if line.strip()) + "\n"


@dataclass(frozen=True)
class State:
    """The text that a judge reads before the questions."""

    body: tuple[Part, ...]
    """The policy, then the turns. A later check of the same conversation usually starts with the same parts."""
    tail: tuple[Part, ...] = ()
    """What changes from one check to the next: facts and the proposed call."""
    scope: Scope = "all"

    @classmethod
    def plain(cls, text: str) -> "State":
        return cls((Part(None, text),))

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.body + self.tail

    @cached_property
    def text(self) -> str:
        return "".join(part.rendered for part in self.parts)


def defuse(text: str) -> str:
    """The text with anything that a tokenizer could take for a control token, or could not encode, made plain."""
    return _TAG_OPENING.sub("‹", text).encode(errors="replace").decode()
