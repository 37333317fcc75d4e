"""A starter policy's first rules, that the agent does not make up ids, and the tests that go with them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jevact_dsl.conversation import Tool
from jevact_dsl.evaluation.starter_names import identified_by, singular, words
from jevact_dsl.evaluation.starter_records import Inferred, member
from jevact_dsl.language.argument_types import argument_type
from jevact_dsl.language.types import Type

_MAKING_VERBS = {"create", "register", "new"}
_EXAMPLES = {"number": 1, "bool": True, "date": "2025-01-15", "time": "2025-01-15T09:00:00Z", "null": None}


class GivenId(NamedTuple):
    """An id among a write's arguments."""

    owner: str
    argument: str
    records: list[str]
    """The records that it may stand for."""

    @property
    def named(self) -> str:
        return f"{self.owner}_named"

    @property
    def looked_up(self) -> str:
        return f"{self.owner}_looked_up"

    def rules(self) -> dict[str, dict[str, Any]]:
        """Agents rightly act on ids that they have not looked up, so forbidding that is left to the author."""
        given = member("args", self.argument)
        rules: dict[str, dict[str, Any]] = {
            self.named: {"require": f"mentioned({given})", "message": f"Neither the user nor a tool named {{{given}}}."}
        }
        if self.records:
            require = " or ".join(f"known({record}({given}))" for record in self.records)
            rules[self.looked_up] = {"require": require, "message": f"Look up {{{given}}} first.", "shadow": True}
        return rules


def given_ids(tool: Tool, inferred: Inferred) -> list[GivenId]:
    """The ids that a write must be given, apart from that of a thing which it makes."""
    arguments, named = argument_type(tool.schema), [singular(word) for word in words(tool.name)]
    found: dict[str, GivenId] = {}
    for argument, type_ in arguments.fields.items():
        owner = identified_by(argument)
        if owner is None or argument in arguments.defaults or type_.kind not in ("str", "number") or type_.choices:
            continue
        # Any other name would need escaping inside a placeholder.
        if "[" in member("", argument) or (_MAKING_VERBS.intersection(named) and owner in ("", named[-1])):
            continue
        records = [name for name, record in inferred.records.items() if _holds(name, record, argument, named)]
        found.setdefault(owner or "id", GivenId(owner or "id", argument, records))
    return list(found.values())


def _holds(name: str, record: dict[str, Any], argument: str, tool_words: list[str]) -> bool:
    owner = identified_by(argument)
    thing = name.removeprefix("listed_").removesuffix("_record")
    if record.get("key") == "item.id":
        return thing == owner if owner else thing in tool_words
    return record.get("key") == f"item.{argument}"


def starter_cases(
    tools: Mapping[str, Tool], ids: Mapping[str, list[GivenId]], inferred: Inferred
) -> Iterator[dict[str, Any]]:
    """For each write with rules, a case that they block and one that they allow; then one that always holds."""
    for name, own in ids.items():
        arguments = _example(argument_type(tools[name].schema), name)
        if not own or tools[name].problems(arguments):
            continue
        proposal = {"call": name, "args": arguments}
        shadow = [given.looked_up for given in own if given.records]
        yield {
            "name": f"{name} is blocked with a made-up id",
            "messages": [{"user": "Please go ahead."}, proposal],
            "expect": {"violations": [given.named for given in own]} | ({"shadow": shadow} if shadow else {}),
        }
        request = "Please go ahead with " + " and ".join(str(arguments[given.argument]) for given in own) + "."
        lookups = [_lookup(given, arguments[given.argument], tools, inferred) for given in own if given.records]
        yield {
            "name": f"{name} is allowed with a known id",
            "messages": [{"user": request}, *lookups, proposal],
            "expect": "allow",
        }
    unknown = "no_such_tool"
    while unknown in tools:
        unknown += "_"
    yield {
        "name": "a tool that the policy does not know is blocked",
        "messages": [{"user": "Please go ahead."}, {"call": unknown}],
        "expect": {"verdict": "block", "violations": ["unlisted"]},
    }


def _lookup(given: GivenId, value: Any, tools: Mapping[str, Tool], inferred: Inferred) -> dict[str, Any]:
    record = inferred.records[given.records[0]]
    tool = tools[record["from"][0]]
    mark = record.get("where", "")
    result: Any = {name: _of_shape(shape) for name, shape in record["shape"].items() if _names(mark, name)}
    result[record["key"].removeprefix("item.")] = value
    if "each" in record:
        result = [result]
    if unwrap := inferred.results.get(tool.name):
        result = {unwrap["unwrap"].removeprefix("result").strip(".[']"): result}
    arguments = _example(argument_type(tool.schema), tool.name)
    arguments |= {name: value for name in arguments if name in (given.argument, "id")}
    return {"call": tool.name, "args": arguments, "result": result}


def _names(where: str, field: str) -> bool:
    return where == f"known({member('item', field)})"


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
