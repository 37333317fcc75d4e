"""Finds the YAML in a model's answer, among its chatter and code fences, and reads it with its comments."""

import re
from collections.abc import Collection
from typing import Any

from jevact_dsl import limits
from jevact_dsl.authoring.compiler.assembly import PolicyDraft
from jevact_dsl.authoring.yaml_writer import commented
from jevact_dsl.language import Diagnostic, DiagnosticReport, Document, KeyPath, PolicyError, SourceFile, parse_yaml

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})[ \t]*[\w-]*[ \t]*")
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_YAML_LINE = re.compile(r"\s|#|- |$|[a-z][\w-]*:(\s|$)")
_NAMED_BY = {"tests": "name", "checklist": "id"}


class UnreadableAnswer(Exception):
    """Raised for an answer that holds no usable YAML, with the problems to tell the model."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems


def read_answer(text: str, keys: Collection[str]) -> PolicyDraft:
    """`keys` are those that the answer may have at its top. They tell the answer from examples beside it."""
    if len(text) > limits.YAML_BYTES:
        raise UnreadableAnswer(f"The answer is longer than the limit of {limits.YAML_BYTES // limits.MEBIBYTE} MiB.")
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", _THINKING.sub("", text.lstrip("\ufeff")))]
    if not any(line.strip() for line in lines):
        raise UnreadableAnswer("The answer is empty.")
    opens = re.compile(rf"""[{{\s]*["']?({"|".join(keys)})["']?:(\s|$|[\[{{"])""")
    blocks = [block for block in _fenced(lines) if any(map(opens.match, block))]
    report = DiagnosticReport()
    try:
        block = max(reversed(blocks), key=len) if blocks else _unfenced(lines, opens)
        document = parse_yaml(SourceFile("answer", "\n".join(block) + "\n"), report)
        report.raise_errors()
    except PolicyError as error:
        raise UnreadableAnswer(*map(describe, error.diagnostics)) from None
    if not isinstance(document.data, dict):
        raise UnreadableAnswer(f"The answer is not a YAML mapping with the keys {', '.join(keys)}.")
    if lost := [value.comment.strip() for value in document.values.values() if re.match(r"\s*#\w", value.comment)]:
        raise UnreadableAnswer(*(f"YAML read `{text}` as a comment. Put the value in quotes." for text in lost))
    data = _with_comments(document.data, (), document)
    return {key: _by_name(value, _NAMED_BY.get(key)) for key, value in data.items()}


def _fenced(lines: list[str]) -> list[list[str]]:
    blocks: list[list[str]] = []
    fence = None
    for line in lines:
        match = _FENCE.fullmatch(line)
        if fence is None and match:
            fence = match[1]
            blocks.append([])
        elif fence and match and line.strip().startswith(fence) and line.strip() == match[1]:
            fence = None
        elif fence:
            blocks[-1].append(line)
    if fence and any(line.strip() for line in blocks[-1]):
        raise UnreadableAnswer("The answer was cut off: its code block is never closed. Make it shorter.")
    return blocks


def _unfenced(lines: list[str], opens: re.Pattern[str]) -> list[str]:
    start = next((number for number, line in enumerate(lines) if opens.match(line)), None)
    if start is None:
        raise UnreadableAnswer("The answer holds no YAML with the keys that were asked for.")
    if lines[start].lstrip().startswith(("{", '"')):
        return lines
    end = len(lines)
    while end > start + 1 and not (lines[end - 1].strip() and _YAML_LINE.match(lines[end - 1])):
        end -= 1
    return lines[start:end]


def _with_comments(data: Any, path: KeyPath, document: Document) -> Any:
    if isinstance(data, list):
        return [_with_comments(item, (*path, index), document) for index, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    return {
        commented(key, _comment_above(document.file.text, document.key(*path, key).start)): _with_comments(
            value, (*path, key), document
        )
        for key, value in data.items()
    }


def _comment_above(text: str, key: int) -> str:
    start = text.rfind("\n", 0, key) + 1
    marker, found = text[start:key] + "#", []
    while start and not marker[:-1].strip():
        end, start = start - 1, text.rfind("\n", 0, start - 1) + 1
        if not text.startswith(marker, start):
            break
        found.append(text[start:end].lstrip(" #"))
    return " ".join(reversed(found))


def _by_name(section: Any, name: str | None) -> Any:
    """The files list tests and steps. In an answer they go by name, so that a repair can replace one."""
    if name and isinstance(section, list) and all(isinstance(entry, dict) and name in entry for entry in section):
        named = {str(entry[name]): {k: v for k, v in entry.items() if k != name} for entry in section}
        return named if len(named) == len(section) else section
    return section


def describe(diagnostic: Diagnostic, path: KeyPath = ()) -> str:
    """A diagnostic for a model, which has no use for the line numbers of a file that it never saw."""
    *_, line, carets, _ = diagnostic.render().rsplit(" = help: ", 1)[0].split("\n")
    where = f"{'.'.join(map(str, path))}: " if path else ""
    return "\n".join([where + diagnostic.message, line.partition("|")[2], carets.partition("|")[2], diagnostic.help])
