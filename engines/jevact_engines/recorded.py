"""The engine `recorded:FILE`: the answers that `--record FILE` saved."""

from collections.abc import Mapping
from pathlib import Path

from jevact_dsl.judge import Engine, Judge, JudgeError, Question, Reply, State
from jevact_dsl.judge.protocol import partial_reply
from jevact_dsl.judge.recording import Recording, answer_keys, text_key

_ADVICE = "the policy, the conversation or the clock differs from the recorded run; add to it with --record"


class RecordedJudge(Judge):
    """Gives the answers that a recording holds, and fails on any other question."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._recording = Recording.read(path)
        self.name = self._recording.traits.name
        self._recording.traits.give_to(self)

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        keys = answer_keys(state, questions)
        reply = self._recording.reply(keys)
        if missing := self._recording.lacks(keys):
            # A run that was recorded without the second opinion still gives its other answers.
            error = JudgeError(f"{self._path} holds no answer to {missing[0]!r} here: {_ADVICE}")
            return partial_reply(reply, questions, error)
        return reply

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self.answer(state, questions)

    def count_tokens(self, text: str) -> int:
        count = self._recording.token_counts.get(text_key(text))
        if count is None:
            raise JudgeError(f"{self._path} does not hold the length of this state: {_ADVICE}")
        return count


def load(file: str) -> Judge:
    return RecordedJudge(Path(file).expanduser())


ENGINE = Engine("Answers saved by --record, replayed exactly", load, target="FILE")
