"""Places in a file, down to a character inside a YAML scalar."""

from dataclasses import dataclass
from typing import NamedTuple


class SourceFile(NamedTuple):
    """A file's path and text."""

    path: str
    text: str


@dataclass(slots=True, eq=False)
class Fragment:
    """A YAML key or value: its text once parsed, and the stretch of the file that spells it. Nothing changes one."""

    file: SourceFile
    start: int
    end: int
    text: str = ""
    plain: bool = False
    """Whether it is a scalar written without quotes or a block marker."""

    @property
    def span(self) -> "Span":
        return Span(self, 0, len(self.text))

    @property
    def comment(self) -> str:
        """What follows an unquoted scalar on its line, if YAML took that for a comment."""
        rest = self.file.text[self.end : self.end + 200].partition("\n")[0]
        return rest if self.plain and rest.lstrip().startswith("#") else ""

    def index_of(self, offset: int) -> int:
        """Where in the file the character at `offset` of `text` stands.

        Folding and quoting change white space and add characters, but keep the rest in order.
        """
        raw, position = self.file.text, self.start
        if raw[position : position + 1] in (">", "|"):
            position = raw.find("\n", position, self.end) + 1 or position
        elif raw[position : position + 1] in ("'", '"'):
            position += 1
        for index, character in enumerate(self.text):
            if character.isspace():
                continue
            found = raw.find(character, position, self.end)
            if index >= offset:
                return max(found, position)
            position = max(found + 1, position)
        return position


class Span(NamedTuple):
    """A range of characters in the text of a fragment."""

    fragment: Fragment
    start: int
    end: int

    @property
    def text(self) -> str:
        return " ".join(self.fragment.text[self.start : self.end].split())

    def to(self, other: "Span") -> "Span":
        return Span(self.fragment, self.start, other.end)

    def in_file(self) -> tuple[int, int]:
        fragment = self.fragment
        if not fragment.text:
            return fragment.start, fragment.end
        return fragment.index_of(self.start), fragment.index_of(max(self.start, self.end - 1)) + 1
