"""The keys that each kind of answer must have. The policy's validator judges what lies inside them."""
# ruff: noqa: RUF012

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationError

from jevact_dsl.authoring.compiler.assembly import PolicyDraft
from jevact_dsl.language import Names, Section

# With these a model could write a rule that looks enforced and is not.
_FOR_PEOPLE_ONLY = ("shadow", "dropped", "threshold")


def _enforced(entry: Any) -> Any:
    if isinstance(entry, dict) and (keys := [key for key in _FOR_PEOPLE_ONLY if key in entry]):
        raise ValueError(f"leave out `{keys[0]}`")
    return entry


_Empty = BeforeValidator(lambda value: value or {})
_Entries = Annotated[dict[str, Annotated[Any, AfterValidator(_enforced)]], _Empty]
_Mappings = Annotated[dict[str, Annotated[dict[str, Any] | None, AfterValidator(_enforced)]], _Empty]


class UnenforcedEntry(Section):
    """A passage that the model wrote no rule for, with its reason."""

    source: str
    why: str


class ProblemEntry(Section):
    """A kind of problem that a user may have, and those that must be fixed before it."""

    description: str
    after: Names = []


class VerdictEntry(Section):
    """What the model decided about one rule that it reviewed."""

    verdict: Literal["keep", "repair", "remove"]
    why: str


class _Helpers(Section):
    records: _Mappings = {}
    define: Annotated[dict[str, Any], _Empty] = {}


class _Declarations(_Helpers):
    results: _Mappings = {}


class _Tested(Section):
    derive: Annotated[dict[str, Any], _Empty] = {}
    now: str | None = None
    context: dict[str, Any] | None = None
    conversations: Annotated[dict[str, Any], _Empty] = {}
    tests: _Mappings = {}


class _Sourced(_Tested):
    # It comes last in an answer, so that one cut short lacks it.
    unenforced: Annotated[list[UnenforcedEntry], BeforeValidator(lambda value: value or [])]


class SharedForm(_Declarations):
    """The answer that sorts the tools and declares what their rules share."""

    context: Annotated[dict[str, Any], _Empty] = {}
    questions: _Mappings = {}
    quotas: _Mappings = {}
    timezone: str = "UTC"
    checked_reads: Names = []
    about_replies: Names = []
    reads: Names
    writes: Names
    handoffs: Names


class RulesForm(_Helpers, _Sourced):
    """The answer with the rules and tests for one tool, or for replies."""

    questions: _Mappings = {}
    rules: _Entries
    quotas: _Mappings = {}


class ProblemsForm(Section):
    """The answer that lists the problems that a hand-off's checklist deals with."""

    problems: Annotated[dict[str, ProblemEntry | None], _Empty]


class ChecklistForm(_Sourced):
    """The answer with a hand-off's checklist and its tests."""

    give_up_keywords: Names = []
    allow_if: Any = None
    checklist: _Mappings


class ReviewForm(_Declarations, _Tested):
    """The answer that keeps, repairs or removes the rules that blocked logged calls."""

    verdicts: Annotated[dict[str, VerdictEntry | None], _Empty]
    rules: _Entries = {}


def departures(draft: PolicyDraft, form: type[Section]) -> list[str]:
    try:
        form.model_validate(draft)
    except ValidationError as invalid:
        return [_explained(".".join(map(str, error["loc"])), error["type"], error["msg"]) for error in invalid.errors()]
    return []


def _explained(place: str, kind: str, message: str) -> str:
    if kind == "missing":
        return f"`{place}` is missing. If the answer was cut off, give the rest."
    if kind == "extra_forbidden":
        return f"`{place}` is not part of this answer. Set it to null."
    return f"`{place}`: {message}."
