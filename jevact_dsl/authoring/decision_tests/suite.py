"""A file of policy tests that replayed decisions are added to. It is written only once the whole of it is sound."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jevact_dsl import limits
from jevact_dsl.authoring.decision_tests.entries import messages_through, short_form
from jevact_dsl.authoring.decision_tests.suite_text import case_text, with_cases
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.policy_tests.format import SuiteSpec
from jevact_dsl.evaluation.policy_tests.running import CaseResult, run_tests
from jevact_dsl.evaluation.replay import Judged
from jevact_dsl.files import StagedFiles, read_bytes
from jevact_dsl.language import DiagnosticReport, Document, Policy, PolicyError, SourceFile, load_yaml, parse_yaml

# Past these, a conversation goes into a file of its own, so that the tests stay quick to read and to load.
_LONGEST_CASE = 60_000
_LONGEST_FILE = limits.YAML_BYTES // 4
_BYTE_ORDER_MARK = "\ufeff"


class Suite:
    """`add` each case, then `write`. `own_tools` is False if the policy's schemas came from somewhere else."""

    def __init__(self, path: Path, policy: Policy, *, own_tools: bool) -> None:
        self._path, self._policy = path, policy
        self._cases: list[dict[str, Any]] = []
        self._beside: dict[Path, Any] = {}
        """JSON files, by their paths from the tests' folder."""
        if path.exists():
            self._spec, self._document = load_yaml(path, SuiteSpec)
        else:
            self._spec, self._document = SuiteSpec(), Document(SourceFile(str(path), ""), {})
        self._size = len(self._document.file.text)
        self._tools = None if own_tools or self._spec.tools else Path(path.stem, "tools.json")

    def has(self, decision: str) -> bool:
        names = [*(case.name for case in self._spec.tests), *(case["name"] for case in self._cases)]
        return any(decision in name for name in names)

    def add(self, judged: Judged, case_with: Callable[[Any], dict[str, Any]]) -> CaseResult:
        """Adds the case that `case_with` makes of the decision's messages, and says how it comes out today."""
        entries = short_form(judged.run.conversation.through(judged.position).turns, self._policy)
        case = case_with(entries)
        if entries is None or not self._has_room_for(case):
            file = Path(self._path.stem, f"{judged.id}.json")
            self._beside[file] = messages_through(judged)
            case = case_with(file.as_posix())
        self._cases.append(case)
        self._size += len(case_text(case))
        return self._tried(case)

    def _has_room_for(self, case: dict[str, Any]) -> bool:
        if len(json.dumps(case)) > _LONGEST_CASE:
            return False
        return self._size + len(case_text(case)) <= _LONGEST_FILE

    def _tried(self, case: dict[str, Any]) -> CaseResult:
        with TemporaryDirectory() as folder:
            if isinstance(case["messages"], str):
                Path(folder, "messages.json").write_text(json.dumps(self._beside[Path(case["messages"])]))
                case = case | {"messages": "messages.json"}
            shared = self._spec.model_dump(include={"now", "context"}, exclude_none=True)
            file = Path(folder, self._path.name)
            file.write_text(json.dumps({**shared, "tests": [case]}), encoding="utf-8")
            return run_tests(self._policy, [file]).cases[0]

    def write(self, *, private: bool) -> None:
        if not self._cases:
            return
        text = self._checked(with_cases(self._document, self._cases, self._tools))
        if self._tools:
            self._beside[self._tools] = [tool.definition() for tool in self._policy.tools.values()]
        with StagedFiles(private=private) as files:
            for name, content in self._beside.items():
                (self._path.parent / name).parent.mkdir(exist_ok=True)
                files.write(self._path.parent / name, json.dumps(content, indent=1) + "\n")
            files.write(self._path, self._in_the_files_style(text))

    def _checked(self, text: str) -> str:
        """YAML has more layouts than anyone can foresee, so the new text must be shown to mean what it should."""
        before = self._document.data
        wanted = {"version": 1} if not self._document.file.text else dict(before)
        wanted |= {"tests": [*(before.get("tests") or ()), *self._cases]}
        wanted |= {"tools": self._tools.as_posix()} if self._tools else {}
        try:
            found = parse_yaml(SourceFile(str(self._path), text), DiagnosticReport()).data
        except PolicyError:
            found = None
        if found != wanted or len(text.encode()) > limits.YAML_BYTES:
            raise InputError(
                f"{self._path} is too large to add to, or its layout does not allow it; name another with -o"
            )
        return text

    def _in_the_files_style(self, text: str) -> str:
        """Reading took off a byte-order mark and Windows line ends."""
        before = read_bytes(self._path, limits.YAML_BYTES).decode() if self._path.exists() else ""
        mark = _BYTE_ORDER_MARK if before.startswith(_BYTE_ORDER_MARK) else ""
        return mark + (text.replace("\n", "\r\n") if "\r\n" in before else text)
