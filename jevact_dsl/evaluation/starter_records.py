"""The `records` and `results` sections of a policy, inferred from what the tools returned in logs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any, NamedTuple

from jevact_dsl.conversation import Tool
from jevact_dsl.evaluation.runs import Run
from jevact_dsl.evaluation.shape_inference import Shape, Vocabulary, infer_shape
from jevact_dsl.evaluation.starter_names import identified_by, singular, words
from jevact_dsl.evaluation.starter_tools import READ_VERBS, THINKING_VERBS, actions
from jevact_dsl.language.argument_types import argument_type
from jevact_dsl.language.history.outcomes import is_error
from jevact_dsl.language.names import BUILT_IN_NAMES
from jevact_dsl.language.parser import KEYWORDS

_SAMPLES_OF_A_TOOL = 1000
_SHARED_FIELDS = 0.8
_FILLERS = READ_VERBS | {"up", "all", "detail", "details", "info", "information"}
_SCALAR_KINDS = ("str", "number", "date", "time", "bool")


class Sample(NamedTuple):
    arguments: dict[str, Any]
    result: Any


class Inferred(NamedTuple):
    """Two sections of a policy, as plain data."""

    records: dict[str, dict[str, Any]]
    results: dict[str, dict[str, str]]


@dataclass
class _Kind:
    """Results that describe one kind of thing."""

    noun: str
    tools: list[str]
    items: list[Any]
    id_field: str | None
    """None when the call's arguments are the key."""
    listed: bool = False
    others: list[dict[str, Any]] = field(default_factory=list)
    """Things of other kinds that the same tool returns."""

    def fields(self) -> set[str]:
        return {name for item in self.items for name, value in item.items() if value is not None}


def sample_results(runs: Iterable[Run], tools: Collection[str]) -> dict[str, list[Sample]]:
    """Each tool's different successful results, up to a number that keeps memory level on any log."""
    found: dict[str, dict[str, Sample]] = defaultdict(dict)
    for run in runs:
        for turn in run.conversation.turns:
            result = turn.result
            if result is None or result.call is None or result.call.name not in tools:
                continue
            seen = found[result.call.name]
            if len(seen) < _SAMPLES_OF_A_TOOL and not (result.flagged or result.running or is_error(result.value)):
                seen[turn.text] = Sample(result.call.arguments, result.value)
    return {name: list(found[name].values()) for name in tools if found[name]}


def vocabulary_of(tools: Mapping[str, Tool], samples: Mapping[str, list[Sample]]) -> Vocabulary:
    return Vocabulary.of(tools, (list(sample) for group in samples.values() for sample in group))


def infer_records(tools: Mapping[str, Tool], reads: Collection[str], samples: Mapping[str, list[Sample]]) -> Inferred:
    """A record for each kind of thing that a read returns. Other tools that return the same thing keep it current."""
    vocabulary, action_of = vocabulary_of(tools, samples), actions(tools)
    kinds: list[_Kind] = []
    results = {}
    for name in sorted(samples, key=lambda name: name not in reads):
        if THINKING_VERBS.intersection(action_of[name][:1]):
            continue
        noun = _noun(action_of[name])
        found = _identified(name, noun, samples[name], kinds, vocabulary)
        wrapper = None if found else _wrapper(samples[name], vocabulary)
        if wrapper:
            inner = [Sample(arguments, result[wrapper]) for arguments, result in samples[name]]
            found = _identified(name, noun, inner, kinds, vocabulary)
        if not found and name in reads:
            kinds.append(_Kind(noun, [name], [sample.result for sample in samples[name]], None))
        for kind in found:
            same = next((other for other in kinds if _same_thing(other, kind)), None)
            if same:
                same.tools += [] if name in same.tools else [name]
                same.items += kind.items
                same.others += kind.others
            elif name in reads:
                kinds.append(kind)
            if wrapper and (same or name in reads):
                results[name] = {"unwrap": member("result", wrapper)}
    records: dict[str, dict[str, Any]] = {}
    for kind in sorted(kinds, key=lambda kind: kind.listed or not kind.id_field):
        if record := _record(kind, tools[kind.tools[0]], vocabulary):
            records[_free_name(kind, records)] = record
    return Inferred(records, results)


def member(owner: str, name: str) -> str:
    """The expression for a field, whatever its name."""
    plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in KEYWORDS
    return f"{owner}.{name}" if plain else f"{owner}[{literal(name)}]"


def literal(text: str) -> str:
    return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"


def _noun(action: list[str]) -> str:
    about = [word for word in takewhile(lambda word: word not in ("by", "for"), action) if word not in _FILLERS]
    return "_".join([*about[:-1], *map(singular, about[-1:])])


def _wrapper(samples: list[Sample], vocabulary: Vocabulary) -> str | None:
    """The one field that holds the data, in results such as `{"ok": true, "order": {...}}`."""
    results = [sample.result for sample in samples]
    if not all(isinstance(result, dict) for result in results):
        return None
    shape = infer_shape(results, vocabulary)
    holders = [
        name
        for name in _fields(shape)
        if all(isinstance(result.get(name), dict | list) for result in results)
        and any(any(map(_own_ids, _objects(result[name]))) for result in results)
    ]
    return holders[0] if len(holders) == 1 else None


def _identified(tool: str, noun: str, samples: list[Sample], known: list[_Kind], vocabulary: Vocabulary) -> list[_Kind]:
    """The kinds of things in a tool's results, if they carry their own ids."""
    listed = any(isinstance(sample.result, list) and sample.result for sample in samples)
    groups: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for arguments, result in samples:
        for item in _objects(result) if isinstance(result, list) is listed else ():
            ids = [name for name in _own_ids(item) if vocabulary.takes_for_id(name)]
            groups[_id_field(ids, item, noun, arguments, known, listed)].append(item)
    strays = groups.pop(None, [])
    if len(strays) > sum(map(len, groups.values())) or (listed and _repeats(groups, samples)):
        return []
    return [
        _Kind(
            noun if len(groups) == 1 and noun else identified_by(str(name)) or noun,
            [tool],
            items,
            name,
            listed,
            [item for other in groups if other != name for item in groups[other]],
        )
        for name, items in groups.items()
    ]


def _objects(result: Any) -> list[dict[str, Any]]:
    return [item for item in (result if isinstance(result, list) else [result]) if isinstance(item, dict)]


def _own_ids(item: dict[str, Any]) -> list[str]:
    return [name for name, value in item.items() if type(value) in (str, int) and identified_by(name) is not None]


def _id_field(
    ids: list[str], item: dict[str, Any], noun: str, arguments: dict[str, Any], known: list[_Kind], listed: bool
) -> str | None:
    """Which of an object's ids is its own. The others point at other things."""
    named = [name for name in ids if identified_by(name) in ("", noun)]
    familiar = [kind.id_field for kind in known if kind.id_field in ids and kind.items[0].keys() <= item.keys()]
    given = [str(value) for value in arguments.values()]
    asked_for = [name for name in ids if [str(item[name])] == given]
    leading = [name for name in ids[:1] if str(item[name]) not in given]
    return next(iter([*named, *familiar, *(leading if listed else asked_for)]), None)


def _repeats(groups: Collection[str | None], samples: list[Sample]) -> bool:
    """Whether a list holds one id twice, so that as a key it would lose an element."""
    results = [_objects(sample.result) for sample in samples]
    lists = ([item[name] for item in items if name in item] for name in groups if name for items in results)
    return any(len(set(map(str, ids))) < len(ids) for ids in lists)


def _same_thing(first: _Kind, second: _Kind) -> bool:
    """The latest result replaces the whole record, so a tool that returns a part of it must not join."""
    if (first.id_field, first.listed) != (second.id_field, second.listed):
        return False
    if not identified_by(str(first.id_field)) and first.noun not in second.noun:
        return False
    names = {name for item in second.items for name in item}
    usual = {name for name in first.fields() if all(item.get(name) is not None for item in first.items)}
    return len(usual & names) >= _SHARED_FIELDS * len(usual)


def _record(kind: _Kind, tool: Tool, vocabulary: Vocabulary) -> dict[str, Any] | None:
    shape = infer_shape(kind.items, vocabulary)
    record: dict[str, Any] = {"from": kind.tools}
    if kind.id_field is None:
        required = tool.schema.get("required", [])
        given = argument_type(tool.schema).fields
        names = [name for name in given if name in required] or list(given)
        if any(given[name].kind not in _SCALAR_KINDS for name in names) or (given and not required):
            return None
        key = [member("args", name) for name in names]
        return record | ({"key": key[0] if len(key) == 1 else key} if key else {}) | {"shape": shape}
    if kind.listed:
        record["each"] = "result"
    fields = _fields(shape) if kind.id_field in _fields(shape) else {kind.id_field: "str", **_fields(shape)}
    if kind.others:
        elsewhere = {name for item in kind.others for name in item}
        marks = (name for name in fields if name not in elsewhere and all(name in item for item in kind.items))
        record["where"] = f"known({member('item', next(marks, kind.id_field))})"
    return record | {"key": member("item", kind.id_field), "shape": fields}


def _fields(shape: Shape) -> dict[str, Shape]:
    return shape if isinstance(shape, dict) and "*" not in shape else {}


def _free_name(kind: _Kind, taken: Collection[str]) -> str:
    def candidates() -> Iterator[str]:
        noun = kind.noun if kind.noun.isidentifier() else "thing"
        in_full = "_".join(word for word in words(kind.tools[0]) if word not in _FILLERS) or noun
        yield from (noun, f"listed_{noun}" if kind.listed else in_full, f"{noun}_record")
        yield from (f"{noun}_{number}" for number in count(2))

    reserved = {"item", "result", *BUILT_IN_NAMES, *taken}
    return next(name for name in candidates() if name.isidentifier() and name not in reserved)
