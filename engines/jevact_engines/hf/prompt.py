"""The prompt for one question: a line for each turn, short enough for the model where that can be done."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby

from jevact_dsl.judge import JudgeError, Part, Question, State
from jevact_engines.hf.model import Model
from jevact_engines.labels import option_lines

SHORTENED = "the middle of the agent's text was left out to fit the judge; the user's words were read whole"

_NAMES_THE_CALL = re.compile(r"\b(call|proposed|proposal|arguments?)\b", re.IGNORECASE)
_COLON = re.compile(r"(?<!\d):|:(?!\d)")
_INVISIBLE = ("Cc", "Cf", "Cs")
_GAP = " ... "
_FEWEST_TOKENS_KEPT = 96
# No real text has longer tokens on average, so anything beyond this need not be tokenized.
_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True)
class Prompt:
    """One question about a state, as the model's tokens."""

    ids: tuple[int, ...]
    shortened: bool


def write_prompt(model: Model, state: State, question: Question) -> Prompt:
    """The call is shown only to a question that speaks of it: beside it, a missing agreement is noticed less often."""
    hidden = () if _NAMES_THE_CALL.search(question.text) else ("Proposed call", "Facts")
    whole = _turns(state.body + tuple(part for part in state.tail if part.speaker not in hidden))
    clipped = [_clip(part, model.window * _CHARACTERS_PER_TOKEN) for part in whole]
    if sum(len(part.text) for part in clipped) > model.longest * _CHARACTERS_PER_TOKEN:
        raise _too_long(model)
    parts = [Part(part.speaker, _as_text(model, part)) for part in clipped]
    _require_legible(model, " ".join(part.text for part in parts if part.speaker in ("User", None)))
    ids = _encode(model, parts, question)
    fitted = _fit(model, parts, len(ids) - model.window)
    if fitted != parts:
        ids = _encode(model, fitted, question)
    if len(ids) > model.longest:
        raise _too_long(model)
    return Prompt(ids, shortened=fitted != parts or clipped != whole)


def _turns(parts: tuple[Part, ...]) -> list[Part]:
    """Texts that the agent wrote in a row become one, so that the start and the end of its turn are what is kept."""
    turns: list[Part] = []
    for speaker, run in groupby(parts, key=lambda part: part.speaker):
        texts = [part.text for part in run]
        turns += [Part(speaker, text) for text in (["\n".join(texts)] if speaker == "Agent" else texts)]
    return turns


def _as_text(model: Model, part: Part) -> str:
    """T5's tokenizer reads a line break as a space, so only the colon marks a speaker, and no turn may hold one."""
    text = _plain(model, part.text)
    return _COLON.sub(",", text) if part.speaker else text


def _require_legible(model: Model, text: str) -> None:
    """The model would answer all the same, and it leans to yes."""
    if not text.isascii() and 2 * sum(map(str.isalpha, model.lost_characters(text))) > sum(map(str.isalpha, text)):
        raise JudgeError("this judge has no tokens for the script that the user wrote in; use a multilingual engine")


def _plain(model: Model, text: str) -> str:
    # The tokenizer folds look-alike forms and drops invisible characters, so guards must see the text as it will.
    one_line = " ".join(unicodedata.normalize("NFKC", text).split())
    visible = "".join(character for character in one_line if unicodedata.category(character) not in _INVISIBLE)
    return model.without_control_tokens(visible)


def _encode(model: Model, parts: list[Part], question: Question) -> tuple[int, ...]:
    turns = "\n".join(f"{part.speaker}: {part.text}" if part.speaker else part.text for part in parts)
    asked = _COLON.sub(",", _plain(model, question.text))
    options = "\n".join(_plain(model, line) for line in option_lines(question))
    prompt = f"{turns}\n\nBased on the conversation above, answer the question. {asked}\n\nOPTIONS:\n{options}"
    return model.encode(prompt, lettered=not question.is_yes_no)


def _fit(model: Model, parts: list[Part], excess: int) -> list[Part]:
    """The parts with `excess` tokens of the agent's text gone, the oldest first."""
    fitted = []
    for part in parts:
        if excess > 0 and part.speaker == "Agent":
            starts = model.token_starts(part.text)
            keep = max(len(starts) - excess - len(model.token_starts(_GAP)), _FEWEST_TOKENS_KEPT)
            if keep < len(starts):
                excess -= len(starts) - keep
                part = _without(part, starts[keep // 4], starts[keep // 4 - keep])
        fitted.append(part)
    return fitted


def _clip(part: Part, characters: int) -> Part:
    too_long = part.speaker == "Agent" and len(part.text) > 2 * characters
    return _without(part, characters, -characters) if too_long else part


def _without(part: Part, start: int, end: int) -> Part:
    return Part(part.speaker, part.text[:start] + _GAP + part.text[end:])


def _too_long(model: Model) -> JudgeError:
    return JudgeError(
        f"this judge reads at most {model.longest:,} tokens and shortens only the agent's text; "
        "use an engine with a longer context"
    )
