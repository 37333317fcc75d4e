"""Reads the type of a tool's arguments from its JSON Schema. What the schema leaves open is `any`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from jevact_dsl.language.runtime.values import Cause, Unknown
from jevact_dsl.language.typecheck.types import ANY, BOOL, DATE, NULL, NUMBER, STR, TIME, Type, join_loosely, list_of

_SCALARS = {"integer": NUMBER, "number": NUMBER, "boolean": BOOL, "null": NULL}
_FORMATS = {"date": DATE, "date-time": TIME}
# References can make a small schema describe an enormous type.
_NODES = 5_000
_DEPTH = 24


def argument_type(schema: dict[str, Any]) -> Type:
    found = _Reader(schema).read(schema, ("#",))
    if found.fields:
        # Whatever else the schema allows, a call's arguments are an object.
        return replace(found, kind="record", element=None)
    return found if found.kind in ("record", "map") else Type("map", element=ANY)


def argument_variants(schema: dict[str, Any]) -> list[Type]:
    """The type of the arguments for each arm of a top-level `anyOf` or `oneOf`. Without one there is one variant."""
    word = "anyOf" if "anyOf" in schema else "oneOf"
    common = {key: value for key, value in schema.items() if key != word}
    variants = []
    for arm in schema.get(word, ()):
        required = [*schema.get("required", ()), *(arm.get("required", ()) if isinstance(arm, dict) else ())]
        variants.append(argument_type({**common, "allOf": [*schema.get("allOf", ()), arm], "required": required}))
    return variants or [argument_type(schema)]


class _Reader:
    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root
        self.budget = _NODES

    def read(self, schema: Any, trail: tuple[str, ...]) -> Type:
        self.budget -= 1
        if not isinstance(schema, dict) or self.budget < 0 or len(trail) > _DEPTH:
            return ANY
        found = [self._declared(schema, (*trail, ""))]
        if isinstance(reference := schema.get("$ref"), str) and reference not in trail:
            found.append(self.read(self._target(reference), (*trail, reference)))
        found += [self.read(part, (*trail, "")) for part in schema.get("allOf", ())]
        found += [self._either(schema[word], (*trail, "")) for word in ("anyOf", "oneOf") if word in schema]
        return _all_of(found)

    def _either(self, schemas: list[Any], trail: tuple[str, ...]) -> Type:
        return _any_of([self.read(schema, trail) for schema in schemas])

    def _declared(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Type:
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, str) for value in values):
            return Type("str", choices=tuple(values))
        declared = schema.get("type", "object" if "properties" in schema else [])
        names = declared if isinstance(declared, list) else [declared]
        return _any_of([self._named(name, schema, trail) for name in names])

    def _named(self, name: str, schema: dict[str, Any], trail: tuple[str, ...]) -> Type:
        if name == "string":
            return _FORMATS.get(str(schema.get("format")), STR)
        if name == "array":
            return list_of(ANY if "prefixItems" in schema else self.read(schema.get("items"), trail))
        if name != "object":
            return _SCALARS.get(name, ANY)
        properties = schema.get("properties")
        if properties is None or (not properties and schema.get("additionalProperties")):
            return Type("map", element=self.read(schema.get("additionalProperties"), trail))
        defaults = {
            field: inner.get("default") if isinstance(inner, dict) else None
            for field, inner in properties.items()
            if field not in schema.get("required", ())
        }
        fields = {field: self.read(inner, trail) for field, inner in properties.items()}
        return Type("record", fields=fields, defaults=defaults)

    def _target(self, reference: str) -> Any:
        target: Any = self.root if reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            step = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(step) if isinstance(target, dict) else None
        return target


def _all_of(types: Sequence[Type]) -> Type:
    """The type of a value that has each of these. A field is optional if no part requires it."""
    joined = _joined([type_ for type_ in types if not _is_open(type_)], _all_of)
    defaults = {}
    for name in joined.fields:
        parts = [type_ for type_ in types if name in type_.fields]
        if all(name in part.defaults for part in parts):
            defaults[name] = next((part.defaults[name] for part in parts if part.defaults[name] is not None), None)
    return replace(joined, defaults=defaults)


def _any_of(types: Sequence[Type]) -> Type:
    """The type of a value that has one of these. A field is optional unless every arm that is an object requires it."""
    joined = ANY if any(map(_is_open, types)) else _joined(types, _any_of)
    objects = [type_ for type_ in types if type_.fields or type_.kind in ("record", "map")]
    defaults: dict[str, Any] = {}
    for name in joined.fields:
        given = [arm.defaults.get(name) for arm in objects if name in arm.defaults or name not in arm.fields]
        if any(default != given[0] for default in given):
            why = f"`{name}` is left out, and its schema has several defaults for it"
            defaults[name] = Unknown(why, cause=Cause.UNREADABLE)
        elif given:
            defaults[name] = given[0]
    return replace(joined, defaults=defaults)


def _joined(types: Sequence[Type], combine: Callable[[Sequence[Type]], Type]) -> Type:
    """One type for several, with `combine` for the fields and elements that they share."""
    types = [type_ for type_ in types if type_.kind != "null"] or types
    if any(type_.fields for type_ in types):
        # Beside an object with named fields, "any object" adds nothing that a rule could use.
        types = [type_ for type_ in types if type_.kind != "map"]
    if len(types) == 1:
        return types[0]
    names = dict.fromkeys(name for type_ in types for name in type_.fields)
    fields = {name: combine([type_.fields[name] for type_ in types if name in type_.fields]) for name in names}
    elements = [type_.element for type_ in types if type_.element]
    joined = replace(join_loosely(*types), fields=fields, element=combine(elements) if elements else None)
    return _untyped(joined) if joined.kind == "any" else joined


def _untyped(type_: Type) -> Type:
    """A value of several kinds is not converted, but the names of its fields can still be checked."""
    fields = {name: _untyped(inner) for name, inner in type_.fields.items()}
    element = _untyped(type_.element) if type_.element else None
    return Type("any", fields=fields, element=element if element and not _is_open(element) else None)


def _is_open(type_: Type) -> bool:
    return type_.kind == "any" and not type_.fields and type_.element is None
