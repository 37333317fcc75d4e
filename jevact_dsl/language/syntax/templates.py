"""Splits a template into its text and its {placeholders}."""

import re

from jevact_dsl import limits
from jevact_dsl.language.syntax.diagnostics import USE_A_BLOCK, Code, Mistake
from jevact_dsl.language.syntax.source import Fragment, Span

_TEMPLATE_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[{}]""")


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
