"""States and questions as the token ids that Kev was trained on."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from jevact_dsl.judge import JudgeError, Question, State
from jevact_engines.kev.releases import ROW_TOKENS, STATE_TOKENS
from jevact_engines.kev.runtime import Row
from jevact_engines.kev.source import explained

DELIMITERS = ("<|fim_prefix|>", "<|fim_middle|>", "<|box_start|>", "<|box_end|>", "<|fim_suffix|>")
_CONTROL_TOKEN = re.compile(r"<\|([A-Za-z0-9_]+)\|>")

# Tokenizing takes seconds and gigabytes at the size of the largest request, and real text has a quarter of this.
_CHARACTERS_PER_TOKEN = 16
# Text that is appended in the middle of a line can merge with the last few tokens.
_UNSETTLED_TOKENS = 8


@dataclass(frozen=True, slots=True)
class Prefix:
    """A state's tokens, with the places where a later state is likely to part from them."""

    tokens: list[int]
    turn_ends: list[int]
    landmarks: list[int]
    """The ends of the policy, the body and the whole state."""

    def up_to(self, end: int) -> "Prefix":
        return Prefix(self.tokens[:end], self.turn_ends, [*(place for place in self.landmarks if place < end), end])


class Encoder:
    """Turns states and questions into the tokens that Kev was trained on."""

    def __init__(self, tokenizer_file: Path) -> None:
        with explained(f"cannot use {tokenizer_file}"):
            self._tokenizer = Tokenizer.from_file(str(tokenizer_file))
            self._tokenizer.no_truncation()
            self._tokenizer.no_padding()
            self._state, self._question, self._open, self._close, self._decide = map(self._delimiter, DELIMITERS)

    def count(self, text: str) -> int:
        return len(self._encode(text))

    def prefix(self, state: State) -> Prefix:
        """The whole text is tokenized at once, since tokens can merge across a join."""
        _require_characters("the state", len(state.text), STATE_TOKENS)
        encoding = self._encode(state.text)
        tokens = [self._state, *encoding.ids]
        if len(tokens) > STATE_TOKENS:
            raise JudgeError(f"the state has {len(tokens):,} tokens, and Kev reads at most {STATE_TOKENS:,}")
        starts = [start for start, _ in encoding.offsets]
        ends = [1 + bisect_left(starts, end) for end in accumulate(len(part.rendered) for part in state.body)]
        landmarks = {*ends[-1:], len(tokens)}
        if state.body and state.body[0].speaker == "Policy":
            landmarks.add(ends[0])
        if state.body and state.body[-1].speaker is None and ends[-1] > 2 * _UNSETTLED_TOKENS:
            landmarks.add(ends[-1] - _UNSETTLED_TOKENS)
        return Prefix(tokens, ends, sorted(landmarks))

    def branch(self, question: Question, start: int) -> Row:
        """The row that asks a question after `start` tokens. It is read at each option's end, and at its own."""
        options = [f"{o.name}: {o.description}" if o.description else o.name for o in question.options]
        _require_characters("a question", len(question.text) + sum(map(len, options)), ROW_TOKENS)
        tokens, read = [self._question, *self._encode(question.text).ids], []
        for option in options:
            tokens += [self._open, *self._encode(option).ids, self._close]
            read.append(len(tokens) - 1)
        tokens.append(self._decide)
        if (length := start + len(tokens)) > ROW_TOKENS:
            raise JudgeError(f"the state and a question have {length:,} tokens, and Kev reads at most {ROW_TOKENS:,}")
        return Row(tokens, [*read, len(tokens) - 1])

    def _delimiter(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(name)) is None:
            raise ValueError(f"it lacks Kev's delimiter {name}")
        return token

    def _encode(self, text: str) -> Encoding:
        """Both replacements keep each character's place, so offsets still refer to `text`."""
        plain = _CONTROL_TOKEN.sub(r"<¦\1¦>", text).encode(errors="replace").decode()
        return self._tokenizer.encode(plain, add_special_tokens=False)


def _require_characters(what: str, characters: int, tokens: int) -> None:
    if characters > (limit := tokens * _CHARACTERS_PER_TOKEN):
        raise JudgeError(f"{what} has {characters:,} characters, and Kev reads at most {limit:,}")
