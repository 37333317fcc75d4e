"""A file of policy tests as written. docs/testing.md describes it."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from jevact_dsl.language import Names, Section, Version

_SPEAKERS = ("user", "system", "use", "raw")


class CallSpec(Section):
    """A tool call, with its result or error if it has run."""

    call: str
    args: Any = None
    result: Any = None
    error: str | None = None

    @property
    def is_answered(self) -> bool:
        return "result" in self.model_fields_set or self.error is not None

    @model_validator(mode="after")
    def _has_one_ending(self) -> Self:
        if "result" in self.model_fields_set and self.error is not None:
            raise ValueError("a call has a `result` or an `error`, not both; remove one")
        return self


class EntrySpec(CallSpec):
    """One message of a conversation, or the name of a shared opening."""

    call: str = ""
    calls: list[CallSpec] = Field([])
    agent: str | None = None
    user: str | None = None
    system: str | None = None
    use: str | None = None
    raw: Any = None
    """A message in a provider's format."""

    @model_validator(mode="after")
    def _is_one_message(self) -> Self:
        speakers = [key for key in _SPEAKERS if getattr(self, key) is not None]
        speakers += ["agent"] if self.agent is not None or self.call or self.calls else []
        if len(speakers) != 1:
            raise ValueError(
                "an entry is one message; give it one of `user`, `agent`, `call`, `calls`, `system`, `use`"
            )
        if self.call and self.calls:
            raise ValueError("an entry has `call` or `calls`, not both; move the call into the list")
        if not self.call and self.model_fields_set & {"args", "result", "error"}:
            raise ValueError("`args`, `result` and `error` belong to a call; put them beside its `call:`")
        return self


def _entry(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(f"a message needs a speaker; write `- user: TEXT`, or `- use: {value[:40]}`")
    is_raw = isinstance(value, list) or (isinstance(value, dict) and ("role" in value or "type" in value))
    return {"raw": value} if is_raw else value


Entries = list[Annotated[EntrySpec, BeforeValidator(_entry)]]


class ExpectSpec(Section):
    """What the decision must be."""

    verdict: Literal["allow", "block", "hold"] | None = None
    violations: Names | None = None
    holds: Names | None = None
    unknown: Names = Field([])
    shadow: Names = Field([])
    advice: bool = False
    feedback: Names = Field([])

    @model_validator(mode="after")
    def _has_one_verdict(self) -> Self:
        if self.verdict is None and self.violations is None and not self.holds:
            raise ValueError("this expects no verdict; add `verdict:` with `allow`, `block` or `hold`")
        if self.violations is not None and (self.expected == "block") != bool(self.violations):
            raise ValueError("a proposal is blocked exactly when it has violations; change one of the two")
        if self.holds is not None and (self.expected == "hold") != bool(self.holds):
            raise ValueError("a proposal has holds exactly when it is held, and not blocked; change one of the two")
        return self

    @property
    def expected(self) -> str:
        """The verdict, which the lists imply where it is left out."""
        if self.verdict:
            return self.verdict
        if self.violations:
            return "block"
        return "hold" if self.holds else "allow"


def _part(value: Any) -> Any:
    if value is not None and value != "text" and (type(value) is not int or value < 0):
        raise ValueError("`only` is one part of the proposal; give a call's position, from 0, or `text`")
    return value


class CaseSpec(Section):
    """One test."""

    name: str = Field(min_length=1)
    messages: Annotated[
        Entries,
        Field(min_length=1),
        BeforeValidator(lambda value: [{"use": value}] if isinstance(value, str) else value),
    ]
    now: str | float | None = None
    context: dict[str, Any] | None = None
    used: dict[str, Annotated[Decimal, Field(ge=0, allow_inf_nan=False)]] = Field({})
    """By quota: how much of it other conversations have taken."""
    approved: Names = Field([])
    """The rules whose holds a person has approved."""
    only: Annotated[int | Literal["text"] | None, BeforeValidator(_part)] = None
    answers: Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})] = Field({})
    expect: Annotated[
        ExpectSpec, BeforeValidator(lambda value: {"verdict": value} if isinstance(value, str) else value)
    ]


class SuiteSpec(Section):
    """A whole file of tests."""

    version: Version = 1
    now: str | float | None = None
    context: dict[str, Any] | None = None
    tools: str | None = None
    data: Any = None
    conversations: Annotated[dict[str, Entries], BeforeValidator(lambda value: value or {})] = Field({})
    tests: Annotated[list[CaseSpec], BeforeValidator(lambda value: value or [])] = Field([])
