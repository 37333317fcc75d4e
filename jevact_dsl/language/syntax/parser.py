"""Parses expressions, and templates with {placeholders}, into syntax trees."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from decimal import Decimal
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from jevact_dsl import limits
from jevact_dsl.language.syntax.diagnostics import USE_A_BLOCK, Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Fragment, Span

CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else", "for", *CONSTANTS})

# Other escapes keep their backslash, so that a pattern such as '\d+' needs no doubling.
_ESCAPES = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "t": "\t"}
_TEMPLATE_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[{}]""")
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

_parsing: ContextVar[Span] = ContextVar("parsing")


def parse_expression(span: Span) -> Node:
    text = span.fragment.text[span.start : span.end]
    if len(text) > limits.EXPRESSION_CHARACTERS:
        message = f"an expression may have {limits.EXPRESSION_CHARACTERS:,} characters"
        raise Mistake(Code.TOO_LARGE, message, "move parts of it into `derive` or `define`", span)
    token = _parsing.set(span)
    try:
        node: Any = _lark().parse(text)
    except UnexpectedInput as error:
        raise _syntax_mistake(error, span, text) from None
    finally:
        _parsing.reset(token)
    assert isinstance(node, Node)
    if len(text) > limits.NESTING and node.depth > limits.NESTING:
        message = f"an expression may nest {limits.NESTING} levels deep"
        raise Mistake(Code.TOO_LARGE, message, "move parts of it into `derive`", span)
    return node


def split_template(fragment: Fragment) -> list[str | Span]:
    """A template's literal text, and the places of the expressions between its braces."""
    if re.match(r"\s#(\S|.*\{)", fragment.comment):
        comment = Fragment(fragment.file, fragment.end + 1, fragment.end + len(fragment.comment))
        raise Mistake(Code.YAML_SYNTAX, "YAML reads the rest of this text as a comment", USE_A_BLOCK, comment.span)
    text, position = fragment.text, 0
    pieces: list[str | Span] = []
    while (opening := text.find("{", position)) >= 0:
        pieces.append(text[position:opening].replace("}}", "}"))
        if text.startswith("{{", opening):
            pieces.append("{")
            position = opening + 2
        else:
            closing = _closing_brace(fragment, opening)
            pieces.append(Span(fragment, opening + 1, closing))
            position = closing + 1
    return [*pieces, text[position:].replace("}}", "}")]


def _closing_brace(fragment: Fragment, opening: int) -> int:
    depth = 0
    for token in _TEMPLATE_TOKEN.finditer(fragment.text, opening, opening + limits.EXPRESSION_CHARACTERS):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    span = Span(fragment, opening, opening + 1)
    raise Mistake(Code.SYNTAX, "this placeholder is never closed", "add `}`, or write `{{` for a brace", span)


def _syntax_mistake(error: UnexpectedInput, span: Span, text: str) -> Mistake:
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    offset = len(text.rstrip()) if at_end else error.pos_in_stream or 0
    found = str(error.token) if isinstance(error, UnexpectedToken) else text[offset : offset + 1]
    if span.fragment.comment and (at_end or found in "'\""):
        help = USE_A_BLOCK
    elif at_end:
        help = "finish it, and check that each bracket is closed and each `if` has its `else`"
    else:
        hints = (hint for pattern, hint in _HINTS.items() if re.match(pattern, found))
        help = next(hints, "check for a missing operator, comma or bracket before it")
    place = Span(span.fragment, span.start + offset, span.start + offset + max(1, len(found)))
    return Mistake(Code.SYNTAX, "the expression ends too soon" if at_end else f"unexpected `{found}`", help, place)


def _at(first: Token | Node, last: Token | Node | None = None) -> Span:
    whole, last = _parsing.get(), first if last is None else last
    start = first.span.start if isinstance(first, Node) else whole.start + (first.start_pos or 0)
    end = last.span.end if isinstance(last, Node) else whole.start + (last.end_pos or 0)
    return Span(whole.fragment, start, end)


def _joined(form: str) -> Callable[..., Node]:
    return lambda _builder, *parts: Node(form, _at(parts[0], parts[-1]), parts=parts)


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    either, both, targets, comprehension, loop = map(_joined, ("or", "and", "list", "comprehension", "loop"))

    def number(self, token: Token) -> Node:
        number = Decimal(token)
        is_short_integer = token.replace("_", "").isdecimal() and len(token) < 19
        return Node("literal", _at(token), value=int(number) if is_short_integer else number)

    def string(self, token: Token) -> Node:
        return Node("literal", _at(token), value=re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), token[1:-1]))

    def name(self, token: Token) -> Node:
        if token in CONSTANTS:
            return Node("literal", _at(token), value=CONSTANTS[token])
        return Node("name", _at(token), str(token))

    def call(self, name: Token, *rest: Any) -> Node:
        return Node("call", _at(name, rest[-1]), str(name), rest[:-1])

    def field(self, subject: Node, name: Token) -> Node:
        return Node("field", _at(subject, name), str(name), (subject,))

    def index(self, subject: Node, key: Node, close: Token) -> Node:
        return Node("operator", _at(subject, close), "[]", (subject, key))

    def slice(self, subject: Node, start: Node | None, stop: Node | None, close: Token) -> Node:
        bounds = start or Node("literal", _at(close), value=0), stop or Node("literal", _at(close), value=2**62)
        return Node("operator", _at(subject, close), "[:]", (subject, *bounds))

    def group(self, opening: Token, inner: Node, close: Token) -> Node:
        return replace(inner, span=_at(opening, close)) if inner.parts and inner.form != "field" else inner

    def sequence(self, opening: Token, *rest: Any) -> Node:
        return Node("list", _at(opening, rest[-1]), parts=rest[:-1])

    def distinct(self, opening: Token, *rest: Any) -> Node:
        return Node("call", _at(opening, rest[-1]), "set", (self.sequence(opening, *rest),))

    def table(self, opening: Token, *rest: Any) -> Node:
        return Node("table", _at(opening, rest[-1]), parts=rest[:-1])

    def binary(self, left: Node, symbol: Token, right: Node) -> Node:
        return Node("operator", _at(left, right), str(symbol), (left, right))

    def negative(self, symbol: Token, operand: Node) -> Node:
        return Node("operator", _at(symbol, operand), "negative", (operand,))

    def negated(self, word: Token, operand: Node) -> Node:
        return Node("operator", _at(word, operand), "not", (operand,))

    def comparator(self, *words: Token) -> str:
        return " ".join(words)

    def comparison(self, *chain: Any) -> Node:
        links = [
            Node("operator", _at(left, right), symbol, (left, right))
            for left, symbol, right in zip(chain[::2], chain[1::2], chain[2::2], strict=False)
        ]
        return links[0] if len(links) == 1 else Node("and", _at(chain[0], chain[-1]), parts=tuple(links))

    def conditional(self, chosen: Node, condition: Node, otherwise: Node) -> Node:
        return Node("if", _at(chosen, otherwise), parts=(condition, chosen, otherwise))


@cache
def _lark() -> Lark:
    folder = Path(import_module("jevact_dsl.grammar").__path__[0])
    # Building the tables takes longer than the rest of a load. They are kept with the bytecode, and trusted as it is.
    tables = str(folder / "__pycache__" / "expression.tables")
    grammar = (folder / "expression.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_Builder(), cache=tables)
