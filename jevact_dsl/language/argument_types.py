"""Types from a tool's JSON Schema. What the schema leaves open is `any`."""

from typing import Any
from urllib.parse import unquote

from jevact_dsl.language.types import ANY, BOOL, DATE, NULL, NUMBER, STR, TIME, Type, join_loosely, list_of

_SCALARS = {"integer": NUMBER, "number": NUMBER, "boolean": BOOL, "null": NULL}
_FORMATS = {"date": DATE, "date-time": TIME}
# References can make a small schema describe an enormous type.
_NODES = 5_000
_DEPTH = 24


def argument_type(schema: dict[str, Any]) -> Type:
    found = _Reader(schema).read(schema, ("#",))
    return found if found.kind in ("record", "map") else Type("map", element=ANY)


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
        return join_loosely(*_most_specific([type_ for type_ in found if type_.kind != "any"]))

    def _either(self, schemas: list[Any], trail: tuple[str, ...]) -> Type:
        return join_loosely(*_most_specific([self.read(schema, trail) for schema in schemas]))

    def _declared(self, schema: dict[str, Any], trail: tuple[str, ...]) -> Type:
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, str) for value in values):
            return Type("str", choices=tuple(values))
        declared = schema.get("type", "object" if "properties" in schema else [])
        names = declared if isinstance(declared, list) else [declared]
        return join_loosely(*(self._named(name, schema, trail) for name in names))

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


def _most_specific(types: list[Type]) -> list[Type]:
    """Beside an object with named fields, "any object" adds nothing that a rule could use."""
    if any(type_.kind == "record" for type_ in types):
        return [type_ for type_ in types if type_.kind != "map"]
    return types
