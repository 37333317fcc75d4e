"""Reads the shapes that a policy declares for its records and its context as types."""

from typing import Any

from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport, suggest
from jevact_dsl.language.syntax.yaml_document import Document, KeyPath
from jevact_dsl.language.typecheck.types import ANY, BOOL, DATE, NUMBER, STR, TIME, Type, list_of

SCALAR_SHAPES = {
    "str": STR,
    "int": Type("number", whole=True),
    "number": NUMBER,
    "bool": BOOL,
    "date": DATE,
    "time": TIME,
    "any": ANY,
}
_OTHER_NAMES = {"string": "str", "integer": "int", "float": "number", "datetime": "time", "boolean": "bool"}
_FORMS = 'or write an enum `a | b`, a list `[shape]`, a record `{field: shape}` or a map `{"*": shape}`'


def shape_type(shape: Any, path: KeyPath, document: Document, report: DiagnosticReport) -> Type:
    def invalid(message: str, help: str) -> Type:
        report.add(Code.INVALID_SHAPE, document.value(*path).span, message, help)
        return ANY

    if isinstance(shape, list):
        if len(shape) != 1:
            return invalid("a list's shape holds one shape, that of its elements", "for an enum, write `a | b`")
        return list_of(shape_type(shape[0], (*path, 0), document, report))
    if isinstance(shape, dict):
        fields = {name: shape_type(inner, (*path, name), document, report) for name, inner in shape.items()}
        if "*" not in fields:
            return Type("record", fields=fields)
        if len(fields) > 1:
            return invalid('a map, `{"*": shape}`, has no named fields', "keep either the `*` or the fields")
        return Type("map", element=fields["*"])

    # Every shape admits null, so naming it changes nothing.
    written = [word.strip().strip("'\"") for word in str("" if shape is None else shape).split("|")]
    words = [word for word in written if word != "null"]
    if len(words) == 1 and words[0] in SCALAR_SHAPES:
        return SCALAR_SHAPES[words[0]]
    word = (words or written)[0]
    if len(written) == 1 or not words or (len(words) == 1 and _is_a_type(word)):
        help = suggest({**_OTHER_NAMES, "text": "str"}.get(word, word), SCALAR_SHAPES, _FORMS)
        return invalid(f"`{word}` is not a shape" if word else "the shape is missing", help)
    if len(typed := [word for word in words if word != "None"]) == 1 and _is_a_type(typed[0]):
        return invalid("this would be an enum of two texts", "write `null`, not `None`")
    if all(map(_is_a_type, words)):
        return invalid("`|` joins an enum's values, not types", "write `any` for a value of several types")
    if not all(words):
        return invalid("this enum has an empty value", "remove the spare `|`")
    return Type("str", choices=tuple(dict.fromkeys(words)))


def _is_a_type(word: str) -> bool:
    return word in SCALAR_SHAPES or word in _OTHER_NAMES or word in ("list", "dict") or word.endswith(("]", "}"))
