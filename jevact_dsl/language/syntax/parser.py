"""Parses expressions into syntax trees.

grammar/expression.lark defines the syntax, and the tests hold this parser to it. Building a parser from that file would
take each command longer than all the rest of loading a policy.
"""

import re
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

from jevact_dsl import limits
from jevact_dsl.language.syntax.diagnostics import USE_A_BLOCK, Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span

CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else", "for", *CONSTANTS})

# Other escapes keep their backslash, so that a pattern such as '\d+' needs no doubling.
_ESCAPES = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "t": "\t"}
_ESCAPE = re.compile(r"\\(.)")
_TOKEN = re.compile(
    r"""(?P<word>[^\W\d]\w*)
    | (?P<number>(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)
    | (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    | (?P<symbol>[=!<>]=|//|\S)""",
    re.VERBOSE,
)
_HINTS = {
    r"&": "write `and`",
    r"\|": "write `or`",
    r"!": "write `not`",
    r"=": "compare with `==`; there is no assignment, and functions take no keywords",
    r"is\b": "write `== null` or `!= null`",
    r"\(": "there are no methods: write `lower(x)`, not `x.lower()`",
    r"['\"]$": "close the quote",
    r"['\"]": "put an operator before it; text takes no prefix, and a pattern's backslashes need none",
    r"(AND|OR|NOT|IN)$": "write it in lower case",
    r"[$€£]": "write a number without its currency",
    r",": "write 1000 or 1_000 for a number, [a, b] for a list, and `and` between conditions",
    r":": "a slice has no step, and a placeholder no format: write round(x, 2)",
    r"for$": "a comprehension stands alone in its brackets, and builds a list, not a table",
    r"[“”‘’]": "use straight quotes",
    r"\*": "there is no power operator",
    r"\?": "write `a if condition else b`",
}

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN = range(1, 8)
_PRECEDENCE = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("==", "!=", "<=", ">=", "<", ">", "in", "not"), _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
}
# Keeps within Python's stack. A level of the tree takes up to three descents, as in `a + (...)`.
_DEEPEST_DESCENT = 3 * limits.NESTING


def parse_expression(span: Span) -> Node:
    text = span.fragment.text[span.start : span.end]
    if len(text) > limits.EXPRESSION_CHARACTERS:
        message = f"an expression may have {limits.EXPRESSION_CHARACTERS:,} characters"
        raise Mistake(Code.TOO_LARGE, message, "move parts of it into `derive` or `define`", span)
    node = _Parser(span).parse()
    if len(text) > limits.NESTING and node.depth > limits.NESTING:
        raise _too_deep(span)
    return node


class _Token(NamedTuple):
    kind: str
    """`word`, `number`, `string`, `symbol`, or `end` for the end of the text."""
    text: str
    start: int
    end: int


class _Parser:
    """Reads one expression by precedence climbing. A word is a keyword only where the grammar has that keyword."""

    def __init__(self, span: Span) -> None:
        self._span = span
        end = span.start + len(span.fragment.text[span.start : span.end].rstrip())
        tokens = (
            _Token(match.lastgroup or "", match[0], *match.span())
            for match in _TOKEN.finditer(span.fragment.text, span.start, end)
        )
        self._rest = chain(tokens, [_Token("end", "", end, end + 1)])
        self._next = next(self._rest)
        self._depth = 0

    def parse(self) -> Node:
        node = self._expression()
        if self._next.kind != "end":
            raise self._unexpected()
        return node

    def _expression(self) -> Node:
        self._descend()
        node = self._operation(_OR)
        if self._accept("if"):
            condition = self._operation(_OR)
            self._expect("else")
            otherwise = self._expression()
            node = Node("if", node.span.to(otherwise.span), parts=(condition, node, otherwise))
        self._depth -= 1
        return node

    def _operation(self, loosest: int) -> Node:
        """An operand, with the operators after it that bind at least as tightly as `loosest`."""
        self._descend()
        if self._next.text == "not" and loosest <= _NOT:
            node = self._prefixed("not", _NOT)
        elif self._next.text == "-":
            node = self._prefixed("negative", _SIGN)
        else:
            node = self._with_postfixes(self._atom())
        while (level := _PRECEDENCE.get(self._next.text, 0)) >= loosest:
            if level == _COMPARISON:
                node = self._comparisons(node)
            elif level in (_OR, _AND):
                word, parts = self._next.text, [node]
                while self._accept(word):
                    parts.append(self._operation(level + 1))
                node = _joined(word, parts)
            else:
                node = _binary(node, self._take().text, self._operation(level + 1))
        self._depth -= 1
        return node

    def _prefixed(self, name: str, level: int) -> Node:
        symbol, operand = self._take(), self._operation(level)
        return Node("operator", self._at(symbol).to(operand.span), name, (operand,))

    def _comparisons(self, left: Node) -> Node:
        """`a < b < c` is `a < b and b < c`."""
        links = []
        while _PRECEDENCE.get(self._next.text) == _COMPARISON:
            symbol = self._take().text
            if symbol == "not":
                self._expect("in")
                symbol = "not in"
            right = self._operation(_SUM)
            links.append(_binary(left, symbol, right))
            left = right
        return links[0] if len(links) == 1 else _joined("and", links)

    def _with_postfixes(self, node: Node) -> Node:
        while True:
            if self._accept("."):
                name = self._word()
                node = Node("field", node.span.to(self._at(name)), name.text, (node,))
            elif self._accept("["):
                node = self._index_or_slice(node)
            else:
                return node

    def _index_or_slice(self, subject: Node) -> Node:
        start = None if self._next.text == ":" else self._expression()
        if start and self._next.text != ":":
            return Node("operator", subject.span.to(self._at(self._expect("]"))), "[]", (subject, start))
        self._expect(":")
        stop = None if self._next.text == "]" else self._expression()
        close = self._at(self._expect("]"))
        bounds = start or Node("literal", close, value=0), stop or Node("literal", close, value=2**62)
        return Node("operator", subject.span.to(close), "[:]", (subject, *bounds))

    def _atom(self) -> Node:
        token = self._next
        if token.kind in ("symbol", "end") and token.text not in ("(", "[", "{"):
            raise self._unexpected()
        span = self._at(self._take())
        if token.kind == "number":
            return Node("literal", span, value=_number(token.text))
        if token.kind == "string":
            return Node("literal", span, value=_ESCAPE.sub(lambda m: _ESCAPES.get(m[1], m[0]), token.text[1:-1]))
        if token.kind == "word":
            if not self._accept("("):
                return _name(token.text, span)
            arguments = self._arguments()
            return Node("call", span.to(self._at(self._expect(")"))), token.text, arguments)
        if token.text == "{":
            return self._table_or_set(span)
        return self._group_or_list(span, ")" if token.text == "(" else "]")

    def _group_or_list(self, opening: Span, closer: str) -> Node:
        if self._next.text == closer == "]":
            return Node("list", opening.to(self._at(self._take())))
        first = self._expression()
        if self._next.text == "for" or self._next.text == closer == ")":
            inner = self._comprehension(first) if self._next.text == "for" else first
            span = opening.to(self._at(self._expect(closer)))
            return replace(inner, span=span) if inner.parts and inner.form != "field" else inner
        items = self._items(first, closer)
        return Node("list", opening.to(self._at(self._expect(closer))), parts=items)

    def _table_or_set(self, opening: Span) -> Node:
        parts = [] if self._next.text == "}" else [self._expression()]
        if parts and self._next.text != ":":
            items = self._items(parts[0], "}")
            span = opening.to(self._at(self._expect("}")))
            return Node("call", span, "set", (Node("list", span, parts=items),))
        while len(parts) % 2:
            self._expect(":")
            parts.append(self._expression())
            if self._accept(",") and self._next.text != "}":
                parts.append(self._expression())
        return Node("table", opening.to(self._at(self._expect("}"))), parts=tuple(parts))

    def _arguments(self) -> tuple[Node, ...]:
        if self._next.text == ")":
            return ()
        first = self._expression()
        return (self._comprehension(first),) if self._next.text == "for" else self._items(first, ")")

    def _items(self, first: Node, closer: str) -> tuple[Node, ...]:
        items = [first]
        while self._accept(",") and self._next.text != closer:
            items.append(self._expression())
        return tuple(items)

    def _comprehension(self, element: Node) -> Node:
        loops = []
        while self._accept("for"):
            targets = self._targets()
            self._expect("in")
            parts = [targets, self._operation(_OR)]
            while self._accept("if"):
                parts.append(self._operation(_OR))
            loops.append(_joined("loop", parts))
        return _joined("comprehension", [element, *loops])

    def _targets(self) -> Node:
        self._descend()
        targets = [self._target()]
        while self._accept(","):
            targets.append(self._target())
        self._depth -= 1
        return targets[0] if len(targets) == 1 else _joined("list", targets)

    def _target(self) -> Node:
        if self._accept("("):
            targets = self._targets()
            self._expect(")")
            return targets
        word = self._word()
        return _name(word.text, self._at(word))

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST_DESCENT:
            raise _too_deep(self._span)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._rest)
        return token

    def _accept(self, text: str) -> bool:
        if self._next.text != text:
            return False
        self._next = next(self._rest)
        return True

    def _expect(self, text: str) -> _Token:
        if self._next.text != text:
            raise self._unexpected()
        return self._take()

    def _word(self) -> _Token:
        if self._next.kind != "word":
            raise self._unexpected()
        return self._take()

    def _at(self, token: _Token) -> Span:
        return Span(self._span.fragment, token.start, token.end)

    def _unexpected(self) -> Mistake:
        found, at_end = self._next.text, self._next.kind == "end"
        if self._span.fragment.comment and (at_end or found in "'\""):
            help = USE_A_BLOCK
        elif at_end:
            help = "finish it, and check that each bracket is closed and each `if` has its `else`"
        else:
            hints = (hint for pattern, hint in _HINTS.items() if re.match(pattern, found))
            help = next(hints, "check for a missing operator, comma or bracket before it")
        message = "the expression ends too soon" if at_end else f"unexpected `{found}`"
        return Mistake(Code.SYNTAX, message, help, self._at(self._next))


def _too_deep(span: Span) -> Mistake:
    message = f"an expression may nest {limits.NESTING} levels deep"
    return Mistake(Code.TOO_LARGE, message, "move parts of it into `derive`", span)


def _joined(form: str, parts: list[Node]) -> Node:
    return Node(form, parts[0].span.to(parts[-1].span), parts=tuple(parts))


def _binary(left: Node, symbol: str, right: Node) -> Node:
    return Node("operator", left.span.to(right.span), symbol, (left, right))


def _name(word: str, span: Span) -> Node:
    return Node("literal", span, value=CONSTANTS[word]) if word in CONSTANTS else Node("name", span, word)


def _number(text: str) -> int | Decimal:
    is_short_integer = text.replace("_", "").isdecimal() and len(text) < 19
    return int(text) if is_short_integer else Decimal(text)
