"""Writes a starter policy's first rules, which stop made-up ids, and their tests."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jevact_dsl.authoring.starter.names import identified_by, member, words
from jevact_dsl.authoring.starter.records import InferredRecords
from jevact_dsl.conversation import Tool
from jevact_dsl.language import Type, argument_type, argument_variants, singular

_MAKING_VERBS = {"create", "register", "new"}
_EXAMPLES = {"number": 1, "bool": True, "date": "2025-01-15", "time": "2025-01-15T09:00:00Z", "null": None}


class GivenId(NamedTuple):
    """An id among a write's arguments."""

    owner: str
    argument: str
    records: list[str]
    """The records that it may stand for."""
    optional: bool
    """Whether the tool has a way of being called without it."""

    @property
    def named(self) -> str:
        return f"{self.owner}_named"

    @property
    def looked_up(self) -> str:
        return f"{self.owner}_looked_up"

    def rules(self) -> dict[str, dict[str, Any]]:
        """Agents rightly act on ids that they have not looked up, so forbidding that is left to the author."""
        given = member("args", self.argument)
        unless = f"{given} == null or " if self.optional else ""
        message = f"Neither the user nor a tool named {{{given}}}."
        require = f"{unless}mentioned({given}) or system_said({given})"
        rules: dict[str, dict[str, Any]] = {self.named: {"require": require, "message": message}}
        if self.records:
            require = unless + " or ".join(f"known({record}({given}))" for record in self.records)
            rules[self.looked_up] = {"require": require, "message": f"Look up {{{given}}} first.", "shadow": True}
        return rules


def given_ids(tool: Tool, inferred: InferredRecords) -> list[GivenId]:
    """The ids that a write, or one way of calling it, must be given, apart from that of a thing which it makes."""
    arguments, named = argument_type(tool.usable_schema), [singular(word) for word in words(tool.name)]
    variants = argument_variants(tool.usable_schema)
    found: dict[str, GivenId] = {}
    for argument, type_ in arguments.fields.items():
        owner = identified_by(argument)
        needing = [variant for variant in variants if argument in variant.fields and argument not in variant.defaults]
        if owner is None or not needing or type_.kind not in ("str", "number") or type_.choices:
            continue
        makes = _MAKING_VERBS.intersection([*named, *(word for variant in needing for word in _operation(variant))])
        # Any other name would need escaping inside a placeholder.
        if "[" in member("", argument) or (makes and owner in ("", named[-1])):
            continue
        records = _records_of(argument, named, inferred)
        found.setdefault(owner or "id", GivenId(owner or "id", argument, records, argument in arguments.defaults))
    return list(found.values())


def _operation(variant: Type) -> list[str]:
    """The words of the constants that select one way of calling a tool, such as `op: create`."""
    constants = [field.choices[0] for field in variant.fields.values() if field.choices and len(field.choices) == 1]
    return [word for constant in constants for word in words(constant)]


def _records_of(argument: str, tool_words: list[str], inferred: InferredRecords) -> list[str]:
    """Those that hold the id come first. A lookup that does not repeat the id counts as well, beside one of them."""
    owner = identified_by(argument)
    holding, asked_for = [], []
    for name, record in inferred.records.items():
        thing = name.removeprefix("listed_").removesuffix("_record")
        is_the_thing = thing == owner if owner else thing in tool_words
        if record.get("key") == "item.id":
            if is_the_thing:
                holding.append(name)
        elif record.get("key") == f"item.{argument}":
            holding.append(name)
        elif record.get("key") in (f"args.{argument}", "args.id") and is_the_thing:
            asked_for.append(name)
    return holding + asked_for if holding else []


def starter_cases(
    tools: Mapping[str, Tool], ids: Mapping[str, list[GivenId]], inferred: InferredRecords
) -> Iterator[dict[str, Any]]:
    """For each write with rules, a case that they block and one that they allow; then one that always holds."""
    for name, given_to_tool in ids.items():
        covered: set[str] = set()
        for variant in argument_variants(tools[name].usable_schema):
            arguments = _example(variant, name)
            own = [given for given in given_to_tool if given.argument in arguments]
            new = [given.argument for given in own if given.argument not in covered]
            if new and not tools[name].problems(arguments):
                yield from _cases(name, new[0] if covered else "id", arguments, own, tools, inferred)
                covered.update(new)
    unknown = "no_such_tool"
    while unknown in tools:
        unknown += "_"
    yield {
        "name": "a tool that the policy does not know is blocked",
        "messages": [{"user": "Please go ahead."}, {"call": unknown}],
        "expect": {"verdict": "block", "violations": ["unlisted"]},
    }


def _cases(
    name: str,
    what: str,
    arguments: dict[str, Any],
    ids: list[GivenId],
    tools: Mapping[str, Tool],
    inferred: InferredRecords,
) -> Iterator[dict[str, Any]]:
    proposal = {"call": name, "args": arguments}
    shadow = [given.looked_up for given in ids if given.records]
    yield {
        "name": f"{name} is blocked with a made-up {what}",
        "messages": [{"user": "Please go ahead."}, proposal],
        "expect": {"violations": [given.named for given in ids]} | ({"shadow": shadow} if shadow else {}),
    }
    request = "Please go ahead with " + " and ".join(str(arguments[given.argument]) for given in ids) + "."
    lookups = [_lookup(given, arguments[given.argument], tools, inferred) for given in ids if given.records]
    yield {
        "name": f"{name} is allowed with a known {what}",
        "messages": [{"user": request}, *lookups, proposal],
        "expect": "allow",
    }


def _lookup(given: GivenId, value: Any, tools: Mapping[str, Tool], inferred: InferredRecords) -> dict[str, Any]:
    record = inferred.records[given.records[0]]
    tool = tools[record["from"][0]]
    mark = record.get("where", "")
    result: Any = {name: _of_shape(shape) for name, shape in record["shape"].items() if _names(mark, name)}
    result[record["key"].removeprefix("item.")] = value
    if "each" in record:
        result = [result]
    result = inferred.envelopes[tool.name].around(result)
    arguments = _example(argument_variants(tool.usable_schema)[0], tool.name)
    arguments |= {name: value for name in arguments if name in (given.argument, "id")}
    return {"call": tool.name, "args": arguments, "result": result}


def _names(where: str, field: str) -> bool:
    return where.startswith(f"known({member('item', field)})")


def _of_shape(shape: Any) -> Any:
    return _EXAMPLES.get(shape, "example") if isinstance(shape, str) else type(shape)()


def _example(type_: Type, name: str) -> Any:
    """The least that has the type. It may still break a pattern or a bound of the schema."""
    if type_.kind in ("record", "map"):
        return {field: _example(inner, field) for field, inner in type_.fields.items() if field not in type_.defaults}
    if type_.kind == "list":
        return [_example(type_.inner, name)]
    if type_.choices:
        return type_.choices[0]
    owner = identified_by(name)
    return _EXAMPLES.get(type_.kind, "example" if owner is None else f"{owner or 'id'}-1")
