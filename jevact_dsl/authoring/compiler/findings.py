"""Replays a tool's compiled rules on the logs, and picks blocked calls for the model to review.

The runs' labels and rewards play no part in it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from jevact_dsl.authoring.compiler.evidence import excerpt
from jevact_dsl.authoring.compiler.log_policy import for_logs
from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.quota_use import trial_gate
from jevact_dsl.evaluation.replay.replaying import Judged, Replayed, replay_runs
from jevact_dsl.gate import Decision
from jevact_dsl.language import REPLY, Policy, Situation, Trace
from jevact_dsl.logs.runs import Problem, Run

_REPORTS = 16
_OF_A_RULE = 4
_CALLS_BEFORE = 8
_TEXTS_BEFORE = 2
_VALUES = 14
_CHARACTERS = 240
_PLAIN_QUOTES = str.maketrans('"`', "''")


@dataclass
class RuleFindings:
    """How many logged calls a rule blocked, how many of those the tool refused too, and how many it left unknown."""

    blocked: int = 0
    refused: int = 0
    unknown: int = 0


@dataclass(frozen=True)
class BlockedCall:
    """A logged call that some rules blocked, with the turns before it and the values that decided it."""

    rules: list[str]
    before: list[str]
    call: str
    reasons: list[str]


@dataclass(frozen=True)
class LogFindings:
    """What one tool's rules did on the logs."""

    calls: int
    rules: dict[str, RuleFindings]
    undecided: dict[str, str]
    """The rules that ended unknown on every call, with the commonest reason."""
    reports: list[BlockedCall]

    @property
    def disputed(self) -> set[str]:
        return {*self.undecided, *(rule for report in self.reports for rule in report.rules)}


def replayed(policies: Sequence[Policy], runs: Sequence[Run], now: str | None) -> Iterator[Replayed]:
    """By code alone."""
    gates = [trial_gate(for_logs(policy, runs), "none") for policy in policies]
    for found in replay_runs(gates, runs, now=now):
        if isinstance(found, Problem):
            raise InputError(str(found))
        yield found


def find_in_logs(policy: Policy, subject: str, runs: Sequence[Run], now: str | None) -> LogFindings:
    """`subject` is a tool, or `REPLY`."""
    using = [run for run in runs if subject == REPLY or _has_call(run, subject)]
    policy = for_logs(policy, using)
    rules = policy.rules_by_tool[subject].rules if subject in policy.rules_by_tool else ()
    calls = [found for run in replayed([policy], using, now) for found in run.by_gate[0] if found.subject == subject]
    counts = {rule.name: RuleFindings() for rule in rules}
    with_questions = {rule.name for rule in rules if rule.questions}
    blocked: dict[str, list[Judged]] = defaultdict(list)
    unknown: dict[str, Counter[str]] = defaultdict(Counter)
    for judged in calls:
        for name in _broken(judged):
            counts[name].blocked += 1
            # To block a call that the tool refused too is no false alarm, so there is nothing to review.
            if _was_refused(policy, judged):
                counts[name].refused += 1
            else:
                blocked[name].append(judged)
        for entry in judged.decision.unknown:
            if entry.rule in counts and entry.rule not in with_questions:
                counts[entry.rule].unknown += 1
                unknown[entry.rule][entry.why] += 1
    undecided = {name: whys.most_common(1)[0][0] for name, whys in unknown.items() if whys.total() == len(calls)}
    reports = [_report(policy, judged) for judged in _chosen(blocked)]
    return LogFindings(len(calls), counts, undecided, reports)


def _has_call(run: Run, tool: str) -> bool:
    return any(call.name == tool for turn in run.conversation.turns for call in turn.calls)


def _broken(judged: Judged) -> list[str]:
    return [violation.rule for violation in judged.violations if violation.by == "code"]


def _chosen(blocked: dict[str, list[Judged]]) -> list[Judged]:
    """One for each rule, then a second for each, and so on."""
    rounds = zip_longest(*(_telling(calls) for calls in blocked.values()))
    distinct = {id(judged): judged for judged in chain.from_iterable(rounds) if judged}
    return list(distinct.values())[:_REPORTS]


def _telling(calls: list[Judged]) -> list[Judged]:
    """A false alarm is likeliest where no other rule objects. Repeats tell nothing."""
    seen: Counter[str] = Counter()
    ranked = []
    for judged in sorted(calls, key=lambda judged: len(_broken(judged))):
        messages = " ".join(violation.message for violation in judged.violations)
        ranked.append((seen[messages], judged))
        seen[messages] += 1
    return [judged for _, judged in sorted(ranked, key=lambda pair: pair[0])][:_OF_A_RULE]


def _answer_to(judged: Judged) -> Turn | None:
    later = judged.run.conversation.turns[judged.position :]
    return next((turn for turn in later if judged.call and turn.result and turn.result.call is judged.call), None)


def _was_refused(policy: Policy, judged: Judged) -> bool:
    """As the gate would read the result, with the policy's own `results`."""
    if (turn := _answer_to(judged)) is None:
        return False
    outcome = policy.outcomes.of(turn, Situation(judged.run.conversation, judged.now, policy.zone, None))
    return bool(outcome and outcome.failed)


def _report(policy: Policy, judged: Judged) -> BlockedCall:
    earlier = list(enumerate(judged.run.conversation.turns[: judged.position]))
    results = [pair for pair in earlier if pair[1].result][-_CALLS_BEFORE:]
    texts = [pair for pair in earlier if pair[1].role in ("user", "agent") and pair[1].text][-_TEXTS_BEFORE:]
    if judged.call is None:
        call = _line(judged.turn)
    elif answer := _answer_to(judged):
        call = _line(answer)
    else:
        call = _call(judged.call)
    siblings = [f"in the same message: {_call(other)}" for other in judged.turn.calls if other is not judged.call]
    before = [_line(turn) for _, turn in sorted(results + texts, key=lambda pair: pair[0])]
    return BlockedCall(_broken(judged), before + siblings[:_CALLS_BEFORE], call, reasons(judged.explained(policy)))


def _call(call: ToolCall | None) -> str:
    return f"{excerpt(call.name, 100)} with {excerpt(call.arguments)}" if call else "a call"


def _line(turn: Turn) -> str:
    if turn.result is None:
        return f"the {turn.role} said {excerpt(turn.text)}"
    return f"{_call(turn.result.call)} returned {excerpt(turn.result.value)}"


def reasons(decision: Decision, also: Collection[str] = ()) -> list[str]:
    """Each violation's message and values, and the values of the rules in `also`."""
    lines = [f"`{v.rule}` said {excerpt(v.message, 2 * _CHARACTERS)}" for v in decision.violations]
    wanted = {*also, *(violation.rule for violation in decision.violations)}
    for explanation in decision.explanation:
        if explanation.rule in wanted and explanation.trace:
            values = list(dict.fromkeys(_values(explanation.trace)))[:_VALUES]
            lines.append(f"`{explanation.rule}` ({explanation.outcome}) found: {'; '.join(values)}")
    return lines


def _values(trace: Trace) -> Iterator[str]:
    """The outer parts first, since those are what a cut should keep."""
    level = trace.parts or [trace]
    while level:
        for part in level:
            if part.value and part.text != "args":
                yield excerpt(f"{_short(part.text)} -> {part.value}".translate(_PLAIN_QUOTES), _CHARACTERS)
        level = [inner for part in level for inner in part.parts]


def _short(text: str) -> str:
    return text if len(text) <= _CHARACTERS // 3 else f"{text[: _CHARACTERS // 3]}..."
