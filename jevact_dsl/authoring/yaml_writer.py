"""Data as YAML laid out for reading: long texts folded, short lists on one line, comments above their keys."""

import json
import textwrap
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, FoldedScalarString

_WIDTH = 116
_INDENT = 2
_SPACED_DEPTH = 1
_ONE_LINE = ("args", "result", "shape", "expect", "answers")


class Commented(str):
    """A key that takes its comment along wherever it is moved."""

    comment: str


def commented(key: str, comment: str) -> str:
    if not comment:
        return key
    noted = Commented(key)
    noted.comment = comment
    return noted


def comment_of(key: str) -> str:
    return key.comment if isinstance(key, Commented) else ""


def to_yaml(data: dict[str, Any], header: str = "") -> str:
    yaml = YAML()
    yaml.indent(mapping=_INDENT, sequence=2 * _INDENT, offset=_INDENT)
    # ruamel.yaml's own wrapping breaks plain scalars and flow collections at odd places; `_text` places the folds.
    yaml.width = 1 << 30
    stream = StringIO()
    yaml.dump(_laid_out(data, 0), stream)
    return "".join(f"# {line}\n" for line in _comment_lines(header, 0)) + stream.getvalue()


def _laid_out(value: Any, column: int, key: str = "", inline: bool = False) -> Any:
    room = _WIDTH - column - len(key)
    if isinstance(value, str):
        return _text(str(value), room, _WIDTH - column, inline)
    if not isinstance(value, dict | list):
        return value
    plain = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    inline = inline or ((plain or key in _ONE_LINE) and len(json.dumps(value).replace('"', "")) < room)
    node: Any
    if isinstance(value, list):
        node = CommentedSeq(_laid_out(item, column + _INDENT, "", inline) for item in value)
    else:
        node = CommentedMap(
            (_text(str(name), 0, 0, True), _laid_out(item, column + _INDENT, name, inline))
            for name, item in value.items()
        )
        if not inline:
            _add_comments(node, value, column, in_list=not key and column > 0)
    if inline:
        node.fa.set_flow_style()
    return node


def _add_comments(node: CommentedMap, data: dict[str, Any], column: int, in_list: bool) -> None:
    for position, (key, value) in enumerate(data.items()):
        lines = _comment_lines(comment_of(key), column)
        is_section = isinstance(value, dict | list) and (column == 0 or (column <= _SPACED_DEPTH * _INDENT and lines))
        gap = [""] if position and is_section else []
        if (gap or lines) and not (in_list and position == 0):
            before = "".join(f"{line}\n" for line in [*gap, *lines])
            node.yaml_set_comment_before_after_key(key, before=before, indent=column)


def _comment_lines(comment: str, column: int) -> list[str]:
    text = "".join(character if character.isprintable() else " " for character in comment)
    return textwrap.wrap(" ".join(text.split()), max(40, _WIDTH - column - 2), break_long_words=False)


def _text(text: str, room: int, width: int, inline: bool) -> Any:
    if not text.isprintable() or (inline and text[:1] in "?:") or text in ("<<", "="):
        return DoubleQuotedScalarString(text)
    needs_quotes = "'" in text and (": " in text or " #" in text or not text[0].isalnum())
    if inline or text != " ".join(text.split()) or (len(text) < room and not needs_quotes):
        return text
    folded = FoldedScalarString(text)
    lines = textwrap.wrap(text, max(40, width), break_long_words=False, break_on_hyphens=False)
    folded.fold_pos = [len(" ".join(lines[:count])) for count in range(1, len(lines))]
    return folded
