"""Recorded runs of an agent, from any kind of log that jevact reads."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from jevact_dsl.errors import InputError, OutputError
from jevact_dsl.logs import foreign
from jevact_dsl.logs.files import Broken, Entry, Problem, log_files, read_entries
from jevact_dsl.logs.model import Label, Run, place_of
from jevact_dsl.logs.records import records_in
from jevact_dsl.logs.run_format import holds_runs, runs_in_entry
from jevact_dsl.logs.thread import Thread
from jevact_dsl.logs.traces import Traces, are_spans
from jevact_dsl.logs.transcripts import Transcripts, is_transcript

__all__ = ["Label", "Problem", "Run", "count_runs", "place_of", "read_runs"]

_LINES_TO_TELL_BY = 1_000

logger = logging.getLogger(__name__)


def read_runs(paths: Iterable[str | Path], *, conversations: bool = True) -> Iterator[Run | Problem]:
    """The runs in files, folders and `-`, one at a time, with a Problem in the place of each that cannot be used.

    Those of exports and transcripts come last, since any file may add to them. A path that does not exist raises
    InputError at once. `conversations=False` is for callers that need outcomes alone: messages may then be absent,
    and are not read.
    """
    return _Reading(conversations).runs(log_files(paths))


def count_runs(paths: Iterable[str | Path]) -> int | None:
    """None for exports and transcripts, where counting takes as long as reading."""
    count = 0
    for file in chain.from_iterable(log_files(paths).values()):
        for entry in read_entries(file, are_spans):
            if isinstance(entry, Problem):
                count += 1
            elif _is_export(entry) or is_transcript(_first_line(entry)):
                return None
            elif entry.line or holds_runs(entry.value):
                count += sum(1 for _ in runs_in_entry(entry, conversations=False))
    return count


def _is_export(entry: Entry) -> bool:
    try:
        return are_spans(records_in(entry.value))
    except RecursionError:
        return False


def _first_line(entry: Entry) -> Any:
    """A transcript may have been saved as one list of its lines."""
    return entry.value[0] if isinstance(entry.value, list) and entry.value else entry.value


def _is_understood(entry: Entry, found: Run | Problem) -> bool:
    """A run with a fault of its own is still in a format that is read."""
    if foreign.known_look(entry.value):
        return False
    return isinstance(found, Run) or (holds_runs(entry.value) and foreign.UNKNOWN_MESSAGE not in found.message)


class _Reading:
    """One pass over some logs."""

    def __init__(self, conversations: bool) -> None:
        self._conversations = conversations
        self._cleanup = ExitStack()
        self._exports: list[str] = []
        self._sessions: list[str] = []

    @cached_property
    def _database(self) -> sqlite3.Connection:
        # With no name, it is a file that only this process can open, and that is gone when it ends.
        database = self._cleanup.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
        database.execute("PRAGMA journal_mode = OFF")
        return database

    @cached_property
    def _traces(self) -> Traces:
        return Traces(self._database)

    @cached_property
    def _transcripts(self) -> Transcripts:
        return Transcripts(self._database)

    def runs(self, sources: dict[str, list[str]]) -> Iterator[Run | Problem]:
        with self._cleanup:
            try:
                for given, files in sources.items():
                    yield from self._at(given, files)
                yield from self._joined()
            except sqlite3.OperationalError as error:
                raise OutputError(f"cannot sort the logs in a temporary file: {error}; set TMPDIR") from error

    def _at(self, given: str, files: list[str]) -> Iterator[Run | Problem]:
        collected = len(self._exports) + len(self._sessions)
        empty = True
        for file in files:
            for found in self._in_file(file, is_given=file == given):
                empty = False
                yield found
        if empty and collected == len(self._exports) + len(self._sessions):
            yield Problem(given, None, "there are no runs in it")

    def _in_file(self, file: str, is_given: bool) -> Iterator[Run | Problem]:
        """The first entry that is understood tells the file's kind. Until then, what goes wrong is held back."""
        entries = read_entries(file, are_spans)
        unparsed: list[Problem] = []
        held: list[Problem] = []
        first: Entry | None = None
        for entry in islice(entries, _LINES_TO_TELL_BY):
            if isinstance(entry, Problem):
                unparsed.append(entry)
                held.append(entry)
            elif _is_export(entry):
                self._exports.append(entry.file)
                yield from self._spans(chain(unparsed, [entry], entries))
                return
            elif is_transcript(_first_line(entry)):
                self._sessions.append(entry.file)
                yield from self._transcripts.add_file(chain(unparsed, [entry], entries))
                return
            elif entry.line is None and not is_given and not holds_runs(entry.value):
                # Tool schemas and settings often lie beside the logs.
                logger.warning("skipped %r, which holds no runs", file)
            elif entry.value != []:
                first, found = first or entry, self._whole_runs([entry])
                for each in found:
                    if _is_understood(entry, each):
                        yield from chain(held, [each], found, self._whole_runs(entries))
                        return
                    held += [each] if isinstance(each, Problem) else []
        if problem := foreign.unread(first, held):
            yield problem

    def _whole_runs(self, entries: Iterable[Entry | Problem]) -> Iterator[Run | Problem]:
        for entry in entries:
            yield from runs_in_entry(entry, self._conversations) if isinstance(entry, Entry) else [entry]

    def _spans(self, entries: Iterable[Entry | Problem]) -> Iterator[Problem]:
        for entry in entries:
            if isinstance(entry, Entry):
                yield from self._traces.add(entry)
            else:
                yield entry if isinstance(entry, Broken) else Broken(entry.file, entry.line, entry.message)

    def _joined(self) -> Iterator[Run | Problem]:
        if self._exports:
            usable = " that could be read" if self._traces.has_broken_spans else ""
            yield from _as_runs(
                self._traces.threads(), self._exports, f"none of its spans{usable} is a call of a model"
            )
        if self._sessions:
            yield from _as_runs(self._transcripts.threads(), self._sessions, "there are no messages in it")


def _as_runs(threads: Iterable[Thread | Problem], files: list[str], if_none: str) -> Iterator[Run | Problem]:
    empty = True
    for thread in threads:
        empty = False
        yield thread if isinstance(thread, Problem) else _readable(thread.run())
    if empty:
        yield Problem(files[0], None, if_none)


def _readable(run: Run) -> Run | Problem:
    try:
        _ = run.conversation
    except InputError as error:
        return Problem(run.origin, None, f"run {run.id}: {error}")
    return run
