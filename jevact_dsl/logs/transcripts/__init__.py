"""The transcripts that coding agents keep of their sessions, as runs."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from jevact_dsl.conversation.fields import require_object
from jevact_dsl.errors import InputError
from jevact_dsl.logs.files import Broken, Entry, Problem, place
from jevact_dsl.logs.thread import Thread
from jevact_dsl.logs.transcripts import claude_code, codex


def is_transcript(line: Any) -> bool:
    return isinstance(line, dict) and (claude_code.recognises(line) or codex.recognises(line))


class Transcripts:
    """Collects the sessions of any number of files, since a resumed or forked session repeats an earlier file."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript("""
            CREATE TABLE transcripts (family, data);
            CREATE TABLE families (name PRIMARY KEY, number) WITHOUT ROWID;
            CREATE INDEX by_family ON transcripts (family);
        """)
        self._count = 0

    def add_file(self, lines: Iterable[Entry | Problem]) -> Iterator[Problem]:
        rollouts, sessions = codex.Codex(), claude_code.ClaudeCode()
        for line in lines:
            if isinstance(line, Problem):
                yield Broken(line.file, line.line, line.message)
                continue
            try:
                for event in line.value if isinstance(line.value, list) else [line.value]:
                    fields = dict(require_object(event, "it"))
                    reader = rollouts if codex.recognises(fields) else sessions
                    reader.add(fields, place(line.file, line.line))
            except InputError as error:
                yield Broken(line.file, line.line, str(error))
        for transcript in (*sessions.transcripts, *rollouts.transcripts):
            if transcript.thread.items:
                self._count += 1
                family = self._family(transcript.family)
                for name in (transcript.family, transcript.thread.name):
                    self._database.execute("INSERT OR IGNORE INTO families VALUES (?, ?)", (name, family))
                self._database.execute(
                    "INSERT INTO transcripts VALUES (?, ?)", (family, pickle.dumps(transcript.thread))
                )

    def _family(self, name: str) -> int:
        found = self._database.execute("SELECT number FROM families WHERE name = ?", (name,)).fetchone()
        return int(found[0]) if found else self._count

    def threads(self) -> Iterator[Thread]:
        rows = self._database.execute("SELECT family, data FROM transcripts ORDER BY family, rowid")
        for _, members in groupby(rows, itemgetter(0)):
            copies = (pickle.loads(data) for _, data in members)
            thread = next(copies)
            for copy in copies:
                thread.merge(copy)
            yield thread
