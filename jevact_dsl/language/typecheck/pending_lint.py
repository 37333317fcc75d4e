"""The warning for a limit over a tool's own calls that two calls in one message would both pass."""

from collections.abc import Callable, Sequence

from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport
from jevact_dsl.language.typecheck.session import Use
from jevact_dsl.language.typecheck.terms import Apply, Constant, Input, Let, Logic, Term, applied, parts_of

_TOTALS = {"len", "count", "sum"}
# The value that each can only move towards as its last operand grows.
_GROWS_TOWARDS = {"any": True, "in": True, "all": False, "not in": False}
_AS_THE_LEFT_GROWS = {">": True, ">=": True, "<": False, "<=": False}


def check_counts_pending(tools: Sequence[str], used: set[Use], rule: Term, report: DiagnosticReport) -> None:
    for tool in tools:
        forgets = used & {("calls", tool), ("called", tool)} and not used & {("pending", tool), ("siblings", tool)}
        if forgets and any(_limits(test, tool) for test in _tests_that_more_calls_could_fail(rule)):
            message = f"this looks at earlier calls of {tool}, but not at those in the same message"
            help = f"two calls sent together would both pass; count pending('{tool}') too"
            report.add(Code.FORGETS_PENDING, rule.span, message, help)


def _tests_that_more_calls_could_fail(rule: Term) -> list[Term]:
    """A prerequisite, such as `called('t')` or `any(... for c in calls('t'))`, is left out."""
    tests, waiting, seen = [], [(rule, True)], set()
    while waiting:
        term, wanted = waiting.pop()
        if (id(term), wanted) in seen:
            continue
        seen.add((id(term), wanted))
        if isinstance(term, Logic) or applied(term) in ("not", "surely") or (isinstance(term, Input) and term.detail):
            waiting += [(part, wanted != (applied(term) == "not")) for part in parts_of(term)]
        elif isinstance(term, Let):
            waiting.append((term.body, wanted))
            tests += [argument for _, argument in term.bindings]
        elif _grows_towards(term) is not wanted:
            tests.append(term)
    return tests


def _grows_towards(term: Term) -> bool | None:
    if not isinstance(term, Apply):
        return True if isinstance(term, Input) and term.history else None
    name = term.function.name
    if name in _AS_THE_LEFT_GROWS and applied(term.operands[0]) in _TOTALS and isinstance(term.operands[1], Constant):
        return _AS_THE_LEFT_GROWS[name]
    # With the calls inside a filter or an element, `any` can move either way.
    looped = [loop.source for loop in getattr(term.operands[-1], "loops", ())] if name in _GROWS_TOWARDS else []
    return _GROWS_TOWARDS[name] if any(_within(source, _is_history) for source in looped) else None


def _limits(test: Term, tool: str) -> bool:
    """What only reads results is no limit that `pending` could complete, since a pending call has none."""

    def is_own_history(term: Term) -> bool:
        return isinstance(term, Input) and term.history is not None and tool in term.history[1]

    totals = _within(test, lambda term: applied(term) in _TOTALS and _within(term, is_own_history))
    results = _within(test, lambda term: applied(term) == ".result")
    arguments = _within(test, lambda term: applied(term) == ".args")
    return _within(test, is_own_history) and (totals or arguments or not results)


def _is_history(term: Term) -> bool:
    return isinstance(term, Input) and term.history is not None


def _within(term: Term, test: Callable[[Term], bool]) -> bool:
    waiting, seen = [term], set()
    while waiting:
        if id(part := waiting.pop()) not in seen:
            if test(part):
                return True
            seen.add(id(part))
            waiting += parts_of(part)
    return False
