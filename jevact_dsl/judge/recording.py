"""Saving a judge's answers, so that it is paid once and a replay is exact.

A recording is JSON lines: a header with the format's version and the judge's traits, then one line for each request
that the judge answered or text that it measured. States, questions and texts appear only as hashes.
"""

import hashlib
import json
import os
import threading
import time
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from jevact_dsl import limits
from jevact_dsl.errors import EngineError, JudgeError
from jevact_dsl.files import read_bytes, user_path
from jevact_dsl.judge.protocol import Judge, Question, Reply, Usage, check_reply, partial_reply
from jevact_dsl.judge.state import State
from jevact_dsl.judge.traits import Traits
from jevact_dsl.judge.wrappers import JudgeWrapper

VERSION = 1


class _Version(BaseModel):
    jevact_recording: int


class _Header(_Version):
    judge: Traits


class _Entry(BaseModel):
    answers: dict[str, tuple[float, ...]] = {}
    usage: Usage = Usage()
    seconds: float = 0
    notes: tuple[str, ...] = ()
    token_counts: dict[str, NonNegativeInt] = {}
    reasons: dict[str, str] = Field({}, exclude=True)
    """They quote the conversation, so they last for the run and never reach the file."""


def text_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def answer_keys(state: State, questions: Mapping[str, Question]) -> dict[str, str]:
    """A key for each question, which depends neither on its id nor on the questions asked with it."""
    read = text_key(state.text)
    keys = {}
    for name, question in questions.items():
        options = [[option.name, option.description] for option in question.options]
        guidance = [question.guidance] if question.guidance else []
        keys[name] = text_key(json.dumps([state.scope, read, question.text, options, *guidance]))
    return keys


class Recording:
    """A recording's content, in memory."""

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.token_counts: dict[str, int] = {}
        self._entries: dict[str, _Entry] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        first, *rest = read_bytes(path, limits.RESULTS_FILE_BYTES).removeprefix(BOM_UTF8).splitlines() or [b""]
        recording = cls(_read_header(first, path))
        for number, line in enumerate(rest, 2):
            try:
                recording.add(_Entry.model_validate_json(line))
            except ValidationError as error:
                # A blank line, or one that a stopped run left unfinished, only costs the answers that it held.
                if error.errors()[0]["type"] != "json_invalid":
                    raise EngineError(f"{path}, line {number} is not a recorded answer") from error
            if b'"jevact_recording"' in line and _read_header(line, path) != recording.traits:
                raise EngineError(f"{path}, line {number} starts the recording of another judge")
        return recording

    def add(self, entry: _Entry) -> None:
        """The first answer to a question stands, as it did in the run that recorded it."""
        for key in entry.answers:
            self._entries.setdefault(key, entry)
        self.token_counts.update(entry.token_counts)

    @property
    def has_answers(self) -> bool:
        return bool(self._entries)

    def lacks(self, keys: Mapping[str, str]) -> list[str]:
        return [name for name, key in keys.items() if key not in self._entries]

    def reply(self, keys: Mapping[str, str]) -> Reply:
        """The answers that it holds, with the usage and notes of the requests that first gave them."""
        keys = {name: key for name, key in keys.items() if key in self._entries}
        entries = {id(entry): entry for entry in (self._entries[key] for key in keys.values())}.values()
        return Reply(
            {name: self._entries[key].answers[key] for name, key in keys.items()},
            sum((replace(entry.usage, seconds=entry.seconds) for entry in entries), Usage()),
            tuple(dict.fromkeys(note for entry in entries for note in entry.notes)),
            {name: reason for name, key in keys.items() if (reason := self._entries[key].reasons.get(key))},
        )


def _read_header(line: bytes, path: Path) -> Traits:
    try:
        version = _Version.model_validate_json(line).jevact_recording
        if version > VERSION:
            raise EngineError(f"{path} is a version {version} recording; this jevact reads up to {VERSION}")
        return _Header.model_validate_json(line).judge
    except ValidationError as error:
        raise EngineError(f"{path} is not a recording made by --record") from error


class Recorder(JudgeWrapper):
    """Asks its judge only what the file does not hold yet, and appends the answers."""

    def __init__(self, inner: Judge, path: str | Path) -> None:
        super().__init__(inner)
        self._path = user_path(path)
        self._lock = threading.Lock()
        self._recording = self._open()

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        keys = answer_keys(state, questions)
        if new := {name: questions[name] for name in self._recording.lacks(keys)}:
            started = time.perf_counter()
            try:
                self._save_reply(self.inner.answer(state, new), new, keys, started)
            except JudgeError as error:
                return partial_reply(self._recording.reply(keys), questions, error)
        return self._recording.reply(keys)

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        keys = answer_keys(state, questions)
        if new := {name: questions[name] for name in self._recording.lacks(keys)}:
            started = time.perf_counter()
            try:
                self._save_reply(await self.inner.aanswer(state, new), new, keys, started)
            except JudgeError as error:
                return partial_reply(self._recording.reply(keys), questions, error)
        return self._recording.reply(keys)

    def count_tokens(self, text: str) -> int:
        key = text_key(text)
        if key not in self._recording.token_counts:
            self._save(_Entry(token_counts={key: self.inner.count_tokens(text)}))
        return self._recording.token_counts[key]

    def _open(self, assumed: Traits | None = None) -> Recording:
        """The file's content. A header with the `assumed` traits is corrected, if no answer was given under it."""
        traits = Traits.of(self.inner)
        if not (self._path.exists() and self._path.stat().st_size):
            self._start(traits)
            return Recording(traits)
        recording = Recording.read(self._path)
        if recording.traits == traits:
            return recording
        if recording.traits != assumed or recording.has_answers:
            whose = recording.traits.name + (" with other settings" if recording.traits.name == traits.name else "")
            raise EngineError(f"{self._path} holds the answers of {whose}; record {traits.name} to another file")
        os.truncate(self._path, 0)
        self._start(traits)
        self._append(_Entry(token_counts=recording.token_counts).model_dump_json(exclude_defaults=True))
        recording.traits = traits
        return recording

    def _start(self, traits: Traits) -> None:
        try:
            self._append(_Header(jevact_recording=VERSION, judge=traits).model_dump_json())
        except EngineError:
            # Half a header would make every later run refuse the file.
            with suppress(OSError):
                os.truncate(self._path, 0)
            raise

    def _save_reply(self, reply: Reply, asked: Mapping[str, Question], keys: Mapping[str, str], started: float) -> None:
        """Raises `JudgeError` for an open question that was left out, once the other answers are saved."""
        given = {name: q for name, q in asked.items() if name in reply.probabilities or not q.guidance}
        check_reply(reply, given or asked)
        answers = {keys[name]: reply.probabilities[name] for name in given}
        reasons = {keys[name]: reply.reasons[name] for name in given if name in reply.reasons}
        seconds = reply.usage.seconds or time.perf_counter() - started
        self._save(_Entry(answers=answers, usage=reply.usage, seconds=seconds, notes=reply.notes, reasons=reasons))
        check_reply(reply, asked)

    def _save(self, entry: _Entry) -> None:
        with self._lock:
            try:
                # A judge whose server was down at first learns its traits later.
                if Traits.of(self.inner) != self._recording.traits:
                    self._recording = self._open(assumed=self._recording.traits)
                self._append(entry.model_dump_json(exclude_defaults=True))
            except EngineError as error:
                raise JudgeError(str(error)) from error
            self._recording.add(entry)

    def _append(self, line: str) -> None:
        """One write a line, so that several processes can add to a file. It never joins an unfinished line."""
        try:
            with self._path.open("a+b") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                start = b"" if file.read(1) in (b"", b"\n") else b"\n"
                file.write(start + line.encode() + b"\n")
        except OSError as error:
            raise EngineError(f"cannot write {self._path}: {error.strerror}") from error
