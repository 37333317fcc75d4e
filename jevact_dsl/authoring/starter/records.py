"""The `records` and `results` sections of a policy, inferred from what the tools returned in logs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any, NamedTuple

from jevact_dsl.authoring.starter.envelopes import Envelope, Sample, find_envelope
from jevact_dsl.authoring.starter.names import identified_by, member, words
from jevact_dsl.authoring.starter.shape_inference import Shape, Vocabulary, infer_shape
from jevact_dsl.authoring.starter.tools import READ_VERBS, THINKING_VERBS, SortedTools, actions
from jevact_dsl.conversation import Tool
from jevact_dsl.language import BUILT_IN_NAMES, argument_type, is_error, singular
from jevact_dsl.logs.runs import Run

_SAMPLES_OF_A_TOOL = 1000
_SHARED_FIELDS = 0.8
_FILLERS = READ_VERBS | {"up", "all", "detail", "details", "info", "information"}
_SCALAR_KINDS = ("str", "number", "date", "time", "bool")


class InferredRecords(NamedTuple):
    """Two sections of a policy, as plain data, and the envelope of each tool in the logs."""

    records: dict[str, dict[str, Any]]
    results: dict[str, dict[str, str]]
    envelopes: dict[str, Envelope]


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
    page: tuple[str, str] | None = None
    """For things that come a page at a time, the record's `each` and `more_if`."""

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


def infer_records(
    tools: Mapping[str, Tool], sorted_tools: SortedTools, samples: Mapping[str, list[Sample]]
) -> InferredRecords:
    """A record for each kind of thing that a read returns. Writes that return or name it keep it from going stale."""
    vocabulary, action_of, reads = vocabulary_of(tools, samples), actions(tools), sorted_tools.reads
    envelopes = {
        name: find_envelope(tools[name], samples[name], vocabulary, is_read=name in reads)
        for name in sorted(samples, key=lambda name: name not in reads)
        if not THINKING_VERBS.intersection(action_of[name][:1])
    }
    kinds: list[_Kind] = []
    for name, envelope in envelopes.items():
        noun = _noun(action_of[name])
        found = _identified(name, noun, envelope.samples, kinds, vocabulary)
        # Without ids, each page would take the place of the one before as the whole list.
        if not found and name in reads and not envelope.more_if:
            kinds.append(_Kind(noun, [name], [sample.result for sample in envelope.samples], None))
        for kind in found:
            if envelope.more_if:
                if not kind.listed:
                    continue
                kind.page = envelope.data, envelope.more_if
            if same := next((other for other in kinds if _same_thing(other, kind)), None):
                if name not in same.tools:
                    same.tools.append(name)
                same.items += kind.items
                same.others += kind.others
            elif name in reads:
                kinds.append(kind)
    records: dict[str, dict[str, Any]] = {}
    for kind in sorted(kinds, key=lambda kind: kind.listed or not kind.id_field):
        if record := _record(kind, tools[kind.tools[0]], vocabulary):
            for write in sorted_tools.writes:
                if write not in kind.tools and _may_change(tools[write], kind, tools[kind.tools[0]]):
                    _outdate_by(write, record, kind, envelopes.get(write), vocabulary)
            records[_free_name(kind, records)] = record
    results = {name: convention for name, envelope in envelopes.items() if (convention := envelope.convention())}
    return InferredRecords(records, results, envelopes)


def _may_change(write: Tool, kind: _Kind, lookup: Tool) -> bool:
    """Whether the write's arguments name such a thing or, where there is only one, its name does."""
    arguments = argument_type(write.usable_schema).fields
    is_named = bool(kind.noun) and set(kind.noun.split("_")) <= set(map(singular, words(write.name)))
    if kind.id_field is None:
        key = _key_arguments(lookup)
        return set(key) <= set(arguments) if key else is_named
    owner = identified_by(kind.id_field) or kind.noun
    return any(identified_by(name) == owner or (identified_by(name) == "" and is_named) for name in arguments)


def _outdate_by(
    write: str, record: dict[str, Any], kind: _Kind, logged: Envelope | None, vocabulary: Vocabulary
) -> None:
    """Adds a write that does not return the whole record, so that the record is unknown after it."""
    record["from"] = [*record["from"], write]
    results = [sample.result for sample in logged.samples if isinstance(sample.result, dict)] if logged else []
    fields = _fields(infer_shape(results, vocabulary))
    if kind.listed or not fields.keys() & _fields(record["shape"]).keys() - {kind.id_field}:
        return
    # A receipt's `status` is not that of the thing. A field that only receipts have tells them apart.
    own = {name for item in kind.items if isinstance(item, dict) for name in item}
    if mark := next((name for name in fields if name not in own and all(name in r for r in results)), None):
        tests = [*filter(None, record.get("where", "").split(" and ")), f"not known({member('result', mark)})"]
        record["where"] = " and ".join(dict.fromkeys(tests))


def _noun(action: list[str]) -> str:
    about = [word for word in takewhile(lambda word: word not in ("by", "for"), action) if word not in _FILLERS]
    return "_".join([*about[:-1], *map(singular, about[-1:])])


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
    """The latest result replaces the whole record, so a read that returns a part of it must not join."""
    if (first.id_field, first.listed, first.page) != (second.id_field, second.listed, second.page):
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
        given, names = argument_type(tool.usable_schema), _key_arguments(tool)
        if any(given.fields[name].kind not in _SCALAR_KINDS for name in names) or (given.fields and not names):
            return None
        if tool.fault:  # Its arguments, and so its key, are not known.
            return None
        key = [member("args", name) for name in names]
        return record | ({"key": key[0] if len(key) == 1 else key} if key else {}) | {"shape": shape}
    if kind.page:
        record["each"], record["more_if"] = kind.page
    elif kind.listed:
        record["each"] = "result"
    fields = _fields(shape) if kind.id_field in _fields(shape) else {kind.id_field: "str", **_fields(shape)}
    if kind.others:
        elsewhere = {name for item in kind.others for name in item}
        marks = (name for name in fields if name not in elsewhere and all(name in item for item in kind.items))
        record["where"] = f"known({member('item', next(marks, kind.id_field))})"
    return record | {"key": member("item", kind.id_field), "shape": fields}


def _key_arguments(tool: Tool) -> list[str]:
    arguments = argument_type(tool.usable_schema)
    return [name for name in arguments.fields if name not in arguments.defaults]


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
