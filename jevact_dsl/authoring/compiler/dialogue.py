"""Asks the model for one part of a policy, and asks for repairs a limited number of times."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jevact_dsl.authoring.compiler.answers import UnreadableAnswer, read_answer
from jevact_dsl.authoring.compiler.assembly import PolicyDraft, patched
from jevact_dsl.authoring.compiler.forms import departures
from jevact_dsl.authoring.compiler.model import Answer, Model, Prompt
from jevact_dsl.authoring.compiler.prompting import render
from jevact_dsl.errors import JudgeError
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.language import Section

_PROBLEMS_SHOWN = 30
_UNREAD_CHARACTERS = 60_000
_CUT_OFF = "The answer was cut off at the model's limit. Make it shorter."


@dataclass(frozen=True)
class CheckedAnswer:
    """A model's answer, with what is wrong with it."""

    part: PolicyDraft
    """The answer, in the state in which it will be written."""
    errors: list[str] = field(default_factory=list)
    """What makes it unusable."""
    flaws: list[str] = field(default_factory=list)
    """What is worth one repair, and is reported if it outlasts that."""


@dataclass(frozen=True)
class Prices:
    """What a million tokens cost."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass
class ModelUsage:
    """The answers, tokens and cost of a compile so far."""

    answers: int = 0
    repairs: int = 0
    cached: int = 0
    tokens_in: int = 0
    tokens_cached: int = 0
    """Of `tokens_in`, those that the provider read from its cache."""
    tokens_written: int = 0
    """Of `tokens_in`, those that it wrote to its cache."""
    tokens_out: int = 0
    estimated: bool = False
    cost: float | None = None

    def add(self, answer: Answer, *, is_repair: bool, price: Prices | None) -> None:
        self.answers += 1
        self.repairs += is_repair
        self.cached += answer.cached
        self.tokens_in += answer.tokens_in
        self.tokens_cached += answer.tokens_cached
        self.tokens_written += answer.tokens_written
        self.tokens_out += answer.tokens_out
        self.estimated |= answer.estimated
        if price:
            plain = self.tokens_in - self.tokens_cached - self.tokens_written
            through_cache = self.tokens_cached * price.cache_read + self.tokens_written * price.cache_write
            self.cost = (plain * price.input + through_cache + self.tokens_out * price.output) / 1e6


@dataclass
class Dialogue:
    """Gets usable answers from a model, by sending it the faults of each one that is not."""

    model: Model
    repairs: int
    tell: Callable[[str], None]
    price: Prices | None = None
    usage: ModelUsage = field(default_factory=ModelUsage)

    async def obtain(
        self, prompt: Prompt, form: type[Section], check: Callable[[PolicyDraft], CheckedAnswer]
    ) -> CheckedAnswer:
        """Raises `JudgeError` if no answer can be used."""
        asked = [prompt]
        draft: PolicyDraft | None = None
        usable: CheckedAnswer | None = None
        while True:
            answer = await self.model.ask(asked[-1])
            self.usage.add(answer, is_repair=len(asked) > 1, price=self.price)
            unread = ""
            try:
                draft = _amended(draft, answer, form)
            except UnreadableAnswer as unreadable:
                problems, unread = list(unreadable.problems), answer.text[:_UNREAD_CHARACTERS].strip()
            else:
                checked = CheckedAnswer(draft, errors) if (errors := departures(draft, form)) else check(draft)
                problems = [*checked.errors, *checked.flaws]
                if not checked.errors:
                    has_had_its_repair, usable = usable is not None, checked
                    if has_had_its_repair or not problems:
                        self._progress(asked[-1], answer, problems)
                        return checked
            self._progress(asked[-1], answer, problems)
            if len(asked) > self.repairs:
                return usable or self._give_up(asked, problems)
            shown = problems[:_PROBLEMS_SHOWN]
            repair = render("repair", attempt=len(asked) + 1, draft=draft, unread=unread, problems=shown)
            asked.append(replace(prompt, name=f"{prompt.name}.repair{len(asked)}", task=prompt.task + repair))

    def _give_up(self, asked: list[Prompt], problems: list[str]) -> CheckedAnswer:
        for prompt in asked:
            self.model.forget(prompt)
        last = problems[0].partition("\n")[0]
        raise JudgeError(f"no usable answer in {counted(len(asked), 'attempt')}; the last: {last}")

    def _progress(self, prompt: Prompt, answer: Answer, problems: list[str]) -> None:
        state = counted(len(problems), "fault") if problems else "ok"
        about = "about " if answer.estimated else ""
        reused = f", {answer.tokens_cached:,} of them cached" if answer.tokens_cached else ""
        tokens = f"{about}{answer.tokens_in:,} tokens in{reused}, {answer.tokens_out:,} out"
        self.tell(f"{prompt.name}: {state} ({'cached' if answer.cached else tokens})")


def _amended(draft: PolicyDraft | None, answer: Answer, form: type[Section]) -> PolicyDraft:
    if answer.cut_off:
        raise UnreadableAnswer(_CUT_OFF)
    merged = patched(draft or {}, read_answer(answer.text, form.model_fields))
    return {key: value for key, value in merged.items() if value is not None or key in form.model_fields}
