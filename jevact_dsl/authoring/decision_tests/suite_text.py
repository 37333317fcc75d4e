"""Adding cases to the text of a file of policy tests, with its comments, anchors and layout left as they are."""

import json
import re
from pathlib import Path
from textwrap import indent
from typing import Any

from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.language import Document

_NEW_FILE = "version: 1\n"
_DOCUMENT_END = re.compile(r"^\.\.\.(?:\s|$)", re.MULTILINE)
_DASH = re.compile(r"^( *)-\s", re.MULTILINE)


def case_text(case: dict[str, Any]) -> str:
    """As an entry of a list at the left margin."""
    return "".join(line.removeprefix("  ") for line in to_yaml({"tests": [case]}).splitlines(keepends=True)[1:])


def with_cases(document: Document, cases: list[dict[str, Any]], tools: Path | None = None) -> str:
    """The document's text with the cases after its last one. `tools` is given to a file that names none."""
    text = document.file.text or _NEW_FILE
    text += "" if text.endswith("\n") else "\n"
    end = found.start() if (found := _DOCUMENT_END.search(text)) else len(text)
    body = _with_cases(text[:end], document, cases)
    if tools is not None:
        body += f"\ntools: {json.dumps(tools.as_posix())}\n"
    return body + text[end:]


def _with_cases(text: str, document: Document, cases: list[dict[str, Any]]) -> str:
    written = "\n".join(map(case_text, cases))
    if ("tests",) not in document.keys:
        return f"{text}\ntests:\n{indent(written, '  ')}"
    key, value = document.key("tests"), document.value("tests")
    later_keys = (other.start for path, other in document.keys.items() if len(path) == 1 and other.start > key.start)
    end = min(later_keys, default=len(text))
    if not document.data["tests"]:
        empty = re.sub(r"(?<=:) *(?:\[\s*\]|null|~)", "", text[key.start : end], count=1)
        return f"{text[: key.start]}{_followed_by(empty, indent(written, '  '))}{text[end:]}"
    if text[value.end - 1] == "]" and text[value.start] == "[":
        before = text[: value.end - 1]
        comma = "" if before.rstrip().endswith(",") else ","
        return f"{before}{comma} {json.dumps(cases, ensure_ascii=False)[1:-1]}{text[value.end - 1 :]}"
    margin = dash[1] if (dash := _DASH.search(text, key.start)) else ""
    return _followed_by(text[:end], "\n" + indent(written, margin)) + text[end:]


def _followed_by(section: str, addition: str) -> str:
    """The comments and blank lines that end a section belong to the next one."""
    lines = section.removesuffix("\n").split("\n")
    kept = len(lines)
    while kept > 1 and (not lines[kept - 1].strip() or lines[kept - 1].startswith("#")):
        kept -= 1
    return "".join(f"{line}\n" for line in lines[:kept]) + addition + "".join(f"{line}\n" for line in lines[kept:])
