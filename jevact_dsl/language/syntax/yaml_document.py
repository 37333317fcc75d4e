"""Reads YAML 1.2 as plain data, and keeps the place of every key and value."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from jevact_dsl import limits
from jevact_dsl.language.syntax.diagnostics import USE_A_BLOCK, Code, DiagnosticReport, Mistake, PolicyError
from jevact_dsl.language.syntax.source import Fragment, SourceFile

KeyPath = tuple[str | int, ...]

_CORE = "tag:yaml.org,2002:"
_CONSTRUCTED = {f"{_CORE}{name}" for name in ("null", "bool", "int", "float")}
_NOT_A_TAG = "for the opposite, write `not`; for text that starts with `!`, write `>-` and put it on the next line"
_NEEDS_A_BLOCK = re.compile(r"""^\s*(- )?[^:#]+:\s+([{\['"*&!%@`]|.*(: |:$))""")


@dataclass
class Document:
    """A parsed YAML file: its data, and where each key and value stands."""

    file: SourceFile
    data: Any = None
    values: dict[KeyPath, Fragment] = field(default_factory=dict)
    keys: dict[KeyPath, Fragment] = field(default_factory=dict)

    def value(self, *path: str | int) -> Fragment:
        """The value at a path or, where the file stops short of it, the nearest one above."""
        while path and path not in self.values:
            path = path[:-1]
        return self.values.get(path) or Fragment(self.file, 0, 0)

    def key(self, *path: str | int) -> Fragment:
        return self.keys.get(path) or self.value(*path)


def parse_yaml(file: SourceFile, report: DiagnosticReport) -> Document:
    """Raises `PolicyError` if nothing can be read. Lesser mistakes go to the report."""
    reader = _Reader(Document(file), report)
    try:
        root = reader.compose()
        reader.document.data = None if root is None else reader.read(root, ())
    except Mistake as mistake:
        report.note(mistake, Fragment(file, 0, 0).span)
        raise PolicyError(report.diagnostics) from None
    return reader.document


class _Reader:
    def __init__(self, document: Document, report: DiagnosticReport) -> None:
        self.document, self.report = document, report
        self.yaml = YAML(typ="safe", pure=True)
        self.budget = limits.YAML_NODES

    def compose(self) -> Node | None:
        file = self.document.file
        try:
            with warnings.catch_warnings(action="ignore"):
                root: Node | None = self.yaml.compose(file.text)
        except MarkedYAMLError as error:
            raise _syntax_mistake(error, file) from None
        except ReaderError as error:
            span = Fragment(file, error.position, error.position + 1).span
            raise Mistake(Code.YAML_SYNTAX, "YAML allows no control characters", "remove it", span) from None
        except RecursionError:
            raise _too_deep() from None
        except (ValueError, OverflowError, AssertionError) as error:
            # ruamel.yaml raises these for an escape beyond Unicode and for an unknown %YAML version.
            raise Mistake(Code.YAML_SYNTAX, f"not valid YAML: {error}", "check escapes and % lines") from None
        return root

    def read(self, node: Node, path: KeyPath) -> Any:
        self._spend(len(path))
        fragment = self.document.values[path] = self._fragment(node)
        if not str(node.tag).startswith(_CORE):
            self.report.add(Code.YAML_SYNTAX, fragment.span, f"YAML read `{node.tag}` as a tag", _NOT_A_TAG)
        elif fragment.plain and re.match(r"!\s", fragment.file.text[fragment.start : fragment.start + 2]):
            self.report.add(Code.YAML_SYNTAX, fragment.span, "YAML reads this `!` as a tag, and drops it", _NOT_A_TAG)
        if isinstance(node, SequenceNode):
            return [self.read(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            entries = self._entries(node, len(path))
            self.document.keys.update({(*path, name): self._fragment(key) for name, (key, _) in entries.items()})
            return {name: self.read(value, (*path, name)) for name, (_, value) in entries.items()}
        if node.tag not in _CONSTRUCTED:
            return fragment.text
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            return fragment.text

    def _entries(self, node: MappingNode, depth: int) -> dict[str, tuple[Node, Node]]:
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._spend(depth)
            span = self._fragment(key).span
            if not isinstance(key, ScalarNode):
                help = "for several tools, write `a, b:`" if isinstance(key, SequenceNode) else USE_A_BLOCK
                self.report.add(Code.YAML_SYNTAX, span, "a key must be plain text", help)
            elif key.tag == f"{_CORE}merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise Mistake(Code.YAML_SYNTAX, "`<<` merges mappings only", "write `<<: *anchor`", span)
                    merged = self._entries(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                message = f"`{key.value}` is given twice; the first is on line {first}"
                self.report.add(Code.DUPLICATE_KEY, span, message, "rename one, or join the two")
            else:
                own[span.fragment.text] = key, value
        return merged | own

    def _spend(self, depth: int) -> None:
        self.budget -= 1
        if depth > limits.NESTING:
            raise _too_deep()
        if self.budget < 0:
            message = f"more than {limits.YAML_NODES:,} keys and values, counting what aliases repeat"
            raise Mistake(Code.TOO_LARGE, message, "split the file, or use fewer aliases")

    def _fragment(self, node: Node) -> Fragment:
        start, end = node.start_mark.index, node.end_mark.index
        if not isinstance(node, ScalarNode):
            return Fragment(self.document.file, start, end)
        # YAML's escapes, like JSON's, spell a character beyond U+FFFF as two surrogates.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Fragment(self.document.file, start, end, text, plain=not node.style)


def _too_deep() -> Mistake:
    return Mistake(Code.TOO_LARGE, f"nested more than {limits.NESTING} levels deep", "check for an alias inside itself")


def _syntax_mistake(error: MarkedYAMLError, file: SourceFile) -> Mistake:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark is not None]
    lines = file.text.split("\n")
    suspects = [lines[mark.line] for mark in marks if mark.line < len(lines)]
    unclosed = "quoted scalar" in (error.context or "") or "flow" in (error.context or "")
    if suspects and "\t" in suspects[0][: len(suspects[0]) - len(suspects[0].lstrip())]:
        help = "indent with spaces, not tabs"
    elif pasted := re.search(r"^```|(?:^ *|:)\u00a0", file.text, re.MULTILINE):
        what = "a Markdown fence" if "`" in pasted[0] else "a no-break space"
        help = f"line {file.text.count(chr(10), 0, pasted.start()) + 1} has {what}, as pasted text may; remove it"
    elif "undefined alias" in (error.problem or ""):
        help = 'a leading * names an anchor; put a glob or a key that starts with one in quotes, as in "*_order"'
    elif unclosed or any(_NEEDS_A_BLOCK.match(line) for line in suspects[:1]):
        help = USE_A_BLOCK
    else:
        help = f"check the indentation here and above. Also: {USE_A_BLOCK}"
    index = marks[-1 if unclosed else 0].index if marks else 0
    message = ", ".join(filter(None, [error.context, error.problem]))
    return Mistake(Code.YAML_SYNTAX, f"not valid YAML: {message}", help, Fragment(file, index, index + 1).span)
