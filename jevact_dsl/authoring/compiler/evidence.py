"""Summarises for the model what the logs show of each tool: the shape of its results, examples and errors."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jevact_dsl.authoring.starter.envelopes import Sample
from jevact_dsl.authoring.starter.records import sample_results
from jevact_dsl.authoring.starter.shape_inference import Shape, Vocabulary, infer_shape
from jevact_dsl.conversation import Tool
from jevact_dsl.language import is_error
from jevact_dsl.logs.runs import Run

_LAYOUTS = 5
_ERRORS = 10
_WORDS_OF_AN_ERROR = 6
_ELEMENTS = 3
_VALUES = 12
_VALUE_CHARACTERS = 24
_RECURRENCE = 6
_DEPTH = 8
_FIELDS = 200
_KEY_THAT_IS_DATA = re.compile(r"\d\d|\w@|^\d")
_PARTICULARS = re.compile(r"\S*\d\S*")


@dataclass(frozen=True)
class ToolEvidence:
    """What the logs show of one tool's results."""

    shape: Shape
    examples: list[Sample]
    values: dict[str, list[str]]
    """For each place in the results that holds one of a few words, those words."""
    forms: dict[str, list[str]]
    """For each place whose figures are written in a few ways, one of each."""
    errors: list[str]


def gather_evidence(runs: Sequence[Run], tools: Mapping[str, Tool]) -> dict[str, ToolEvidence]:
    samples, errors = sample_results(runs, tools), _errors(runs)
    evidence = {}
    for name in tools:
        results = [sample.result for sample in samples.get(name, ())]
        shape = _shape(results)
        texts: dict[str, Counter[str]] = defaultdict(Counter)
        for result in results:
            for path, text in _texts(result, shape, "result"):
                texts[path][text] += 1
        values = {path: sorted(seen) for path, seen in texts.items() if _is_few_words(seen, path)}
        forms = {path: found for path, seen in texts.items() if (found := _forms(seen))}
        evidence[name] = ToolEvidence(shape, _examples(samples.get(name, ())), values, forms, errors[name][:_ERRORS])
    return evidence


def logged_context(runs: Sequence[Run]) -> Any:
    """The shape of the facts that the application gave with the runs, if it gave any."""
    contexts = [run.context for run in runs if run.context]
    return _shape(contexts) if contexts else None


def _shape(values: Sequence[Any], name: str = "", depth: int = _DEPTH) -> Shape:
    """With every field. `init` names only those that give away no data, but the model is shown results anyway."""
    present = [value for value in values if value is not None]
    if not present or not depth:
        return "any"
    if all(isinstance(value, list) for value in present):
        return [_shape([item for value in present for item in value], name, depth - 1)]
    if not all(isinstance(value, dict) for value in present):
        return infer_shape(present, Vocabulary(), name)
    columns: dict[str, list[Any]] = defaultdict(list)
    for value in present:
        for key, item in value.items():
            columns[key].append(item)
    if _are_maps(columns, len(present)):
        return {"*": _shape([item for column in columns.values() for item in column], "", depth - 1)}
    return {key: _shape(column, key, depth - 1) for key, column in columns.items()}


def _are_maps(columns: Mapping[str, list[Any]], objects: int) -> bool:
    """Whether the keys of some objects are data: they look like ids, or are many, rare and hold one kind of value."""
    if len(columns) > _FIELDS or all(map(_KEY_THAT_IS_DATA.search, columns)):
        return True
    kinds = {type(item) for column in columns.values() for item in column if item is not None}
    are_rare = 4 * sum(map(len, columns.values())) < objects * len(columns)
    return len(columns) > _VALUES and are_rare and (len(kinds) == 1 or kinds == {int, float})


def _errors(runs: Sequence[Run]) -> dict[str, list[str]]:
    """One of each wording."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for turn in (turn for run in runs for turn in run.conversation.turns):
        if (result := turn.result) and result.call and (result.flagged or is_error(result.value)):
            found[result.call.name].setdefault(_wording(turn.text), turn.text)
    return defaultdict(list, {name: list(wordings.values()) for name, wordings in found.items()})


def _wording(error: str) -> str:
    return " ".join(_PARTICULARS.sub("", error[:200]).split()[:_WORDS_OF_AN_ERROR])


def _examples(samples: Sequence[Sample]) -> list[Sample]:
    """One of each layout, since a tool may return several kinds of thing."""
    by_layout: dict[Any, Sample] = {}
    for arguments, result in samples:
        layout = frozenset(result) if isinstance(result, dict) else (type(result), not result)
        by_layout.setdefault(layout, Sample(arguments, result))
    return [Sample(arguments, abridged(result)) for arguments, result in list(by_layout.values())[:_LAYOUTS]]


def abridged(value: Any, depth: int = _DEPTH) -> Any:
    """Shortens lists and maps, so that the fields after them survive a cut."""
    if isinstance(value, dict | list) and not depth:
        return "..."
    if isinstance(value, list):
        first = [abridged(item, depth - 1) for item in value[:_ELEMENTS]]
        return [*first, "..."] if len(value) > _ELEMENTS else first
    if not isinstance(value, dict):
        return value
    is_map = len(value) > _ELEMENTS and all(_PARTICULARS.fullmatch(key) for key in value)
    kept = list(value.items())[: _ELEMENTS if is_map else None]
    return {key: abridged(item, depth - 1) for key, item in kept} | ({"...": "..."} if is_map else {})


def _texts(value: Any, shape: Shape, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list) and isinstance(shape, list):
        for item in value:
            yield from _texts(item, shape[0], f"{path}[]")
    elif isinstance(value, dict) and isinstance(shape, dict):
        for key, item in value.items():
            if (name := key if key in shape else "*") in shape:
                yield from _texts(item, shape[name], f"{path}.{name}")


def _is_few_words(seen: Counter[str], path: str) -> bool:
    # Whole results are sampled without their repeats, so each counts once.
    recurs = path == "result" or seen.total() >= _RECURRENCE * len(seen)
    plain = all(len(text) <= _VALUE_CHARACTERS and not re.search(r"[\d@]", text) for text in seen)
    return recurs and plain and len(seen) <= _VALUES


def _forms(seen: Counter[str]) -> list[str]:
    """A rule that parses such a text must know of the rare form too."""
    if any(len(text) > 2 * _VALUE_CHARACTERS or re.search(r"[^\W\dTZ]", text) for text in seen):
        return []
    forms = {re.sub(r"\d+", "0", text): text for text in sorted(seen)}
    return list(forms.values()) if 1 < len(forms) <= _LAYOUTS else []


def as_data(value: Any) -> str:
    """JSON on one line, with nothing in it that could close a code span or pass for another line of the prompt."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(c if c.isprintable() and c != "`" else json.dumps(c)[1:-1].replace("`", "\\u0060") for c in text)


def excerpt(value: Any, characters: int = 700) -> str:
    text = as_data(value[:characters] + "..." if isinstance(value, str) and len(value) > characters else value)
    return text if isinstance(value, str) or len(text) <= characters else f"{text[:characters]}... (cut)"
