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


class IdRule(NamedTuple):
    name: str
    argument: str
    records: list[str]
    """The records that the id may stand for. Without any, it need only have been mentioned."""

    def spec(self) -> dict[str, str]:
        given = member("args", self.argument)
        if self.records:
            require = " or ".join(f"known({record}({given}))" for record in self.records)
            return {"require": require, "message": f"Look up {{{given}}} first."}
        return {"require": f"mentioned({given})", "message": f"Neither the user nor a tool has named {{{given}}}."}


def id_rules(tool: Tool, inferred: Inferred) -> list[IdRule]:
    """One for each id that a write must be given, unless the write makes the thing."""
    arguments, named = argument_type(tool.schema), [singular(word) for word in words(tool.name)]
    rules: dict[str, IdRule] = {}
    for argument, type_ in arguments.fields.items():
        owner = identified_by(argument)
        if owner is None or argument in arguments.defaults or type_.kind not in ("str", "number") or type_.choices:
            continue
        # Any other name would need escaping inside a placeholder.
        if "[" in member("", argument) or (_MAKING_VERBS.intersection(named) and owner in ("", named[-1])):
            continue
        records = [name for name, record in inferred.records.items() if _holds(name, record, argument, named)]
        name = "_".join(filter(None, [owner or "id", "looked_up" if records else "named"]))
        rules.setdefault(name, IdRule(name, argument, records))
    return list(rules.values())


def _holds(name: str, record: dict[str, Any], argument: str, tool_words: list[str]) -> bool:
    owner = identified_by(argument)
    thing = name.removeprefix("listed_").removesuffix("_record")
    if record.get("key") == "item.id":
        return thing == owner if owner else thing in tool_words
    return record.get("key") == f"item.{argument}"


def starter_cases(
    tools: Mapping[str, Tool], rules: Mapping[str, list[IdRule]], inferred: Inferred
) -> Iterator[dict[str, Any]]:
    """For each write with rules, a case that they block and one that they allow; then one that always holds."""
    for name, own in rules.items():
        arguments = _example(argument_type(tools[name].schema), name)
        if not own or tools[name].problems(arguments):
            continue
        proposal = {"call": name, "args": arguments}
        yield {
            "name": f"{name} is blocked with a made-up id",
            "messages": [{"user": "Please go ahead."}, proposal],
            "expect": {"verdict": "block", "violations": [rule.name for rule in own]},
        }
        request = "Please go ahead with " + " and ".join(str(arguments[rule.argument]) for rule in own) + "."
        lookups = [_lookup(rule, arguments[rule.argument], tools, inferred) for rule in own if rule.records]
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


def _lookup(rule: IdRule, value: Any, tools: Mapping[str, Tool], inferred: Inferred) -> dict[str, Any]:
    record = inferred.records[rule.records[0]]
    tool = tools[record["from"][0]]
    mark = record.get("where", "")
    result: Any = {name: _of_shape(shape) for name, shape in record["shape"].items() if _names(mark, name)}
    result[record["key"].removeprefix("item.")] = value
    if "each" in record:
        result = [result]
    if unwrap := inferred.results.get(tool.name):
        result = {unwrap["unwrap"].removeprefix("result").strip(".[']"): result}
    arguments = _example(argument_type(tool.schema), tool.name)
    arguments |= {name: value for name in arguments if name in (rule.argument, "id")}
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
