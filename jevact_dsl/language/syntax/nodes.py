"""The syntax tree of an expression. Two trees are equal when they say the same, wherever they stand."""

from dataclasses import dataclass, field
from decimal import Decimal

from jevact_dsl.language.syntax.source import Span


@dataclass(slots=True)
class Node:
    """A node of a syntax tree. Nothing changes one.

    For speed, the class is not frozen, and it serves every form.

    | form | text | parts |
    |---|---|---|
    | `mistaken` | | none; it stands for text that did not parse |
    | `literal` | | none; see `value` |
    | `name` | the name | |
    | `field` | the field | the subject |
    | `call` | the function | the arguments |
    | `operator` | its symbol, `[]`, `[:]`, `negative` or `not` | the operands |
    | `and`, `or`, `list` | | the operands |
    | `table` | | keys and values in turn |
    | `if` | | condition, value if true, value if false |
    | `comprehension` | | the element, then the loops |
    | `loop` | | target, source, then the filters |
    """

    form: str
    span: Span = field(compare=False)
    text: str = ""
    parts: tuple["Node", ...] = ()
    value: str | bool | int | Decimal | None = None

    def walk(self) -> list["Node"]:
        nodes = [self]
        for node in nodes:
            nodes.extend(node.parts)
        return nodes

    @property
    def depth(self) -> int:
        level, depth = [self], 0
        while level:
            level, depth = [part for node in level for part in node.parts], depth + 1
        return depth
