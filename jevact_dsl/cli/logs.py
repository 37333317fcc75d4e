"""What the commands that go through logs share: options, progress, and reporting the runs that cannot be used."""

import pickle
import stat
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import click

from jevact_dsl.cli.output import one_line
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.evaluation.replay.replaying import Replayed, Unfit, sample_runs
from jevact_dsl.files import STDIN, parse_json, user_path, write_text
from jevact_dsl.language import Policy
from jevact_dsl.logs.files import Broken, log_files
from jevact_dsl.logs.runs import Problem, Run, count_runs, read_runs
from jevact_dsl.logs.tools import LoggedTools

_SHOWN_OF_A_CAUSE = 3
_SHOWN_OF_THE_BROKEN = 10
_NO_TOOLS = "give --tools FILE, or --logs that hold the tool schemas"

sample_option = click.option(
    "--sample", type=click.IntRange(min=1), metavar="N", help="Judge only N runs, drawn at random."
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of the random draws."
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Judge N runs at a time. This pays with a judge behind a server.",
)
context_option = click.option(
    "--context",
    metavar="JSON",
    callback=lambda _context, _parameter, text: None if text is None else parse_json(text, "--context"),
    help="The facts that the policy's `context` declares, for the runs that have none.",
)
tool_files_option = click.option(
    "--tools",
    "tool_files",
    multiple=True,
    metavar="FILE",
    help="OpenAI, Anthropic or MCP tool schemas, if the logs do not hold them. May be repeated.",
)
"""For the commands that write a policy, which copy the files."""


def _complain(text: str) -> None:
    # The progress bar makes way only for what passes through `sys.stderr`, which click goes round.
    print(f"error: {one_line(text)}", file=sys.stderr, flush=True)


def _is_empty_or_opens(path: Path, opening: str) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(opening)) in ("", opening)


def _unpickled(file: IO[bytes]) -> Iterator[Run | Problem]:
    with file:
        file.seek(0)
        with suppress(EOFError):
            while True:
                yield pickle.load(file)


@dataclass
class Logs:
    """The logs given to a command. It reports unusable runs, and refuses a missing path before any judge loads."""

    paths: Sequence[str]
    sample: int | None = None
    seed: int = 0
    problems: list[Problem] = field(default_factory=list)
    _causes: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        runs = read_runs(self.paths)
        self.runs = sample_runs(runs, self.sample, self.seed) if self.sample else runs

    def check_outputs(self, outputs: Iterable[tuple[str | None, str]], recording: str | None) -> None:
        """Refuses, before the work starts, a file that cannot be written or whose content would be a loss.

        Each output comes with how such a file opens. Nothing else is replaced: a shell turns `--report logs/*` into
        the name of the first log.
        """
        logs = (file for files in log_files(self.paths).values() for file in files)
        taken = {user_path(path).resolve() for path in (*logs, recording) if path}
        for name, opening in outputs:
            if name is None:
                continue
            output = Path(name)
            if output.is_dir() or not output.parent.is_dir() or name == STDIN:
                raise InputError(f"cannot write {output}: give a file's name, in a folder that exists")
            if output.resolve() in taken or (output.is_file() and not _is_empty_or_opens(output, opening)):
                raise InputError(f"writing {output} would overwrite a file of another kind; choose another name")
            taken.add(output.resolve())

    def are_private(self) -> bool:
        """Whether only its owner can read one of the files. What quotes them should then be kept the same way."""
        files = [Path(file) for files in log_files(self.paths).values() for file in files if file != STDIN]
        return any(file.is_file() and not file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH) for file in files)

    def with_tools(self, policy: Policy) -> Policy:
        """The policy with the logs' tool schemas, if it has none of its own. Call it before going through the runs."""
        if not policy.needs_tools or not (tools := self._tools.tools()):
            return policy
        return policy.with_tools(tools, subset=True)

    @contextmanager
    def tool_files(self, given: Sequence[str]) -> Iterator[Sequence[str]]:
        """The files given, or else one with the logs' tool schemas. Call it before going through the runs."""
        if given:
            yield given
            return
        if not self._tools.tools():
            deque(self.usable(), maxlen=0)
            raise InputError("the logs hold no tool schemas; give --tools FILE" if self.paths else _NO_TOOLS)
        with TemporaryDirectory() as folder:
            file = Path(folder, "tools.json")
            write_text(file, self._tools.as_json())
            yield [str(file)]

    @cached_property
    def _tools(self) -> LoggedTools:
        """The runs wait in a temporary file meanwhile, since a pipe can be read only once."""
        tools, waiting = LoggedTools(), TemporaryFile()  # noqa: SIM115 (`_unpickled` closes it)
        for found in self.runs:
            if isinstance(found, Run):
                tools.add(found.tools)
            # The copy leaves out the conversation, which is larger than its messages.
            pickle.dump(replace(found), waiting)
        self.runs = _unpickled(waiting)
        return tools

    def usable(self) -> Iterator[Run]:
        """The runs that can be read. The others are reported as they come."""
        for found in self.runs:
            if isinstance(found, Problem):
                self._report(found)
            else:
                yield found

    def follow(self, replayed: Iterable[Replayed | Problem]) -> Iterator[Replayed]:
        """The runs that could be judged. The others, and each new failure of a judge, are reported as they come."""
        judged_any = False
        with self._progress() as advance:
            for found in replayed:
                advance()
                if isinstance(found, Problem):
                    self._report(found)
                    continue
                judged_any = True
                self._report_judges(found)
                yield found
        for cause, count in Counter(p.message for p in self.problems if isinstance(p, Unfit)).items():
            if count > _SHOWN_OF_A_CAUSE:
                _complain(f"{counted(count - _SHOWN_OF_A_CAUSE, 'more run')}: {cause}")
        if not judged_any:
            raise InputError("no run could be judged")

    def problems_as_dicts(self) -> list[dict[str, Any]]:
        return [asdict(problem) for problem in self.problems]

    def finish(self, judge_failures: int = 0) -> None:
        """Exits with the code for whatever left the result incomplete."""
        if self.problems:
            _complain(f"{self._lost()} could not be used; the result is for the rest")
        if judge_failures:
            _complain(f"the judge failed on {counted(judge_failures, 'check')}; none of them counts as a catch")
        if judge_failures or self.problems:
            raise SystemExit(3 if judge_failures else 2)

    def _report(self, problem: Problem) -> None:
        self.problems.append(problem)
        if isinstance(problem, Broken) and problem.count == 1:
            is_shown = self._is_news(f"broken {problem.unit}", _SHOWN_OF_THE_BROKEN)
        else:
            is_shown = not isinstance(problem, Unfit) or self._is_news(problem.message)
        if is_shown:
            _complain(str(problem))

    def _lost(self) -> str:
        lost: Counter[str] = Counter()
        for problem in self.problems:
            lost.update({problem.unit: problem.count} if isinstance(problem, Broken) else {"run": 1})
        return " and ".join(counted(count, unit) for unit, count in lost.items())

    def _report_judges(self, found: Replayed) -> None:
        for gate, proposals in enumerate(found.by_gate):
            for judged in proposals:
                if (cause := judged.decision.judge_error) and self._is_news(f"judge {gate}"):
                    _complain(f"{found.run.origin}, message {judged.place[0]}: {cause}")

    def _is_news(self, cause: str, shown: int = _SHOWN_OF_A_CAUSE) -> bool:
        self._causes[cause] += 1
        return self._causes[cause] <= shown

    @contextmanager
    def _progress(self) -> Iterator[Callable[[], None]]:
        if not sys.stderr.isatty():
            yield lambda: None
            return
        from rich import console, progress

        columns = (
            progress.TextColumn("runs"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
        )
        terminal = console.Console(file=sys.stderr, soft_wrap=True)
        with progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None)
            bar.update(task, total=self._count())
            yield lambda: bar.advance(task)

    def _count(self) -> int | None:
        """A pipe can be read only once, so its length stays unknown."""
        if not all(Path(path).is_file() or Path(path).is_dir() for path in self.paths):
            return self.sample
        total = count_runs(self.paths)
        return self.sample if total is None else min(total, self.sample or total)
