"""Asks the model for one part of a policy, and asks for repairs a limited number of times."""

from collections.abc import Callable
from dataclasses import dataclass, field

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


@dataclass
class ModelUsage:
    """The answers, tokens and cost of a compile so far."""

    answers: int = 0
    repairs: int = 0
    cached: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    estimated: bool = False
    cost: float | None = None

    def add(self, answer: Answer, *, is_repair: bool, price: tuple[float, float] | None) -> None:
        self.answers += 1
        self.repairs += is_repair
        self.cached += answer.cached
        self.tokens_in += answer.tokens_in
        self.tokens_out += answer.tokens_out
        self.estimated |= answer.estimated
        if price:
            self.cost = (self.tokens_in * price[0] + self.tokens_out * price[1]) / 1e6


@dataclass
class Dialogue:
    """Gets usable answers from a model, by sending it the faults of each one that is not."""

    model: Model
    repairs: int
    tell: Callable[[str], None]
    price: tuple[float, float] | None = None
    """For a million tokens in, and out."""
    usage: ModelUsage = field(default_factory=ModelUsage)

    async def obtain(
        self, name: str, task: str, form: type[Section], check: Callable[[PolicyDraft], CheckedAnswer]
    ) -> CheckedAnswer:
        """Raises `JudgeError` if no answer can be used."""
        asked = [Prompt(name, task)]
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
            text = render("repair", task=task, attempt=len(asked) + 1, draft=draft, unread=unread, problems=shown)
            asked.append(Prompt(f"{name}.repair{len(asked)}", text))

    def _give_up(self, asked: list[Prompt], problems: list[str]) -> CheckedAnswer:
        for prompt in asked:
            self.model.forget(prompt)
        last = problems[0].partition("\n")[0]
        raise JudgeError(f"no usable answer in {counted(len(asked), 'attempt')}; the last: {last}")

    def _progress(self, prompt: Prompt, answer: Answer, problems: list[str]) -> None:
        state = counted(len(problems), "fault") if problems else "ok"
        about = "about " if answer.estimated else ""
        tokens = f"{about}{answer.tokens_in:,} tokens in, {answer.tokens_out:,} out"
        self.tell(f"{prompt.name}: {state} ({'cached' if answer.cached else tokens})")


def _amended(draft: PolicyDraft | None, answer: Answer, form: type[Section]) -> PolicyDraft:
    if answer.cut_off:
        raise UnreadableAnswer(_CUT_OFF)
    merged = patched(draft or {}, read_answer(answer.text, form.model_fields))
    return {key: value for key, value in merged.items() if value is not None or key in form.model_fields}
