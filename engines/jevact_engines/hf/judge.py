"""A judge that puts each question to a local instruction model."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache

from jevact_dsl.judge import Judge, JudgeError, Part, Question, Reply, State, Thresholds, Usage
from jevact_engines.hf import NARROW_SCOPES
from jevact_engines.hf.model import Model
from jevact_engines.hf.prompt import SHORTENED, write_prompt
from jevact_engines.labels import LETTERS, labels

WORDLESS = "the user's last message holds no word, so yes/no questions about it were answered no"

_REMEMBERED_PROMPTS = 1024
_ATTACHMENT = re.compile(r"\[(image|audio|video|file)\]")


@dataclass
class _Work:
    usage: Usage = field(default_factory=Usage)
    notes: set[str] = field(default_factory=set)


class InstructionJudge(Judge):
    """Answers narrow questions from the answer logits of a local instruction model."""

    scopes = NARROW_SCOPES

    def __init__(self, name: str, model: Model, thresholds: Thresholds) -> None:
        self.name = name
        self.thresholds = thresholds
        self._model = model
        # One pass already uses every core.
        self._lock = threading.Lock()
        # Sibling calls, and a proposal sent again, ask the same of the same exchange.
        self._answers: LRUCache[tuple[tuple[int, ...], int], tuple[float, ...]] = LRUCache(_REMEMBERED_PROMPTS)

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        work = _Work()
        try:
            with self._lock:
                answers = {name: self._decide(state, question, work) for name, question in questions.items()}
        except (RuntimeError, MemoryError) as error:
            raise JudgeError(f"{self.name} failed: {str(error).strip() or 'out of memory'}") from error
        return Reply(answers, work.usage, tuple(sorted(work.notes)))

    def warm(self) -> None:
        with self._lock:
            self._model.pack()
        self.answer(State((Part("User", "Yes, please."),), scope="last_exchange"), {"trial": Question("Is it agreed?")})

    def _decide(self, state: State, question: Question, work: _Work) -> tuple[float, ...]:
        """With more options than letters, each group is weighed by how its best option fares against the others'."""
        options = question.options
        if len(options) <= LETTERS:
            return self._ask(state, question, work) if len(options) > 1 else (1.0,)
        groups = [options[start : start + LETTERS] for start in range(0, len(options), LETTERS)]
        rounds = [self._decide(state, Question(question.text, group), work) for group in groups]
        best = tuple(group[p.index(max(p))] for group, p in zip(groups, rounds, strict=True))
        final = self._decide(state, Question(question.text, best), work)
        return tuple(weight * p for weight, within in zip(final, rounds, strict=True) for p in within)

    def _ask(self, state: State, question: Question, work: _Work) -> tuple[float, ...]:
        if question.is_yes_no and state.scope == "last_exchange" and not _ends_in_words(state):
            # The model would take silence, "?" or a cross mark for consent.
            work.notes.add(WORDLESS)
            return (1.0, 0.0)
        prompt = write_prompt(self._model, state, question)
        if prompt.shortened:
            work.notes.add(SHORTENED)
        key = (prompt.ids, len(question.options))
        if key in self._answers:
            work.usage += Usage(tokens_reused=len(prompt.ids))
        else:
            work.usage += Usage(tokens_read=len(prompt.ids))
            self._answers[key] = self._model.choose(prompt.ids, labels(question))
        return self._answers[key]


def _ends_in_words(state: State) -> bool:
    said = next((part.text for part in reversed(state.body) if part.speaker == "User"), "")
    return any(map(str.isalnum, _ATTACHMENT.sub("", said)))
