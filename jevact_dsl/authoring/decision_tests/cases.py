"""One replayed decision as a case of a policy test."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from jevact_dsl.authoring.decision_tests.answers import scripted_answers
from jevact_dsl.evaluation.quota_use import QuotaUse
from jevact_dsl.evaluation.replay import Judged
from jevact_dsl.evaluation.replay.judged import part_of
from jevact_dsl.evaluation.replay.tally import BAD, CORRECT
from jevact_dsl.gate import Violation
from jevact_dsl.gate.checks import CHECKS
from jevact_dsl.gate.decision import Verdict
from jevact_dsl.language import SECOND_OPINION, Policy, shorten, to_time

_PAST_TENSE = {"allow": "allowed", "block": "blocked", "hold": "held"}
_LONGEST_NAME = 200
_LONGEST_RUN_NAME = 60


def case_for(
    judged: Judged, policy: Policy, messages: Any, *, expect: Verdict | None, name: str | None, now: datetime | None
) -> dict[str, Any]:
    """The case as it is written in a file. `now` is the clock of the whole replay, if it had one."""
    expected = _expectation(judged, expect)
    turn = judged.turn
    # Alone in its message, a call is the whole proposal, unless the policy looks at the text beside it too.
    is_part = len(turn.calls) > 1 or bool(turn.calls and turn.text and (judged.call is None or _gates_text(policy)))
    case = {
        "name": f"{shorten(name or _name(judged, expected), _LONGEST_NAME)} ({judged.id})",
        "now": _time(judged, policy, now),
        "context": judged.context if isinstance(judged.context, dict) else None,
        "used": _used_elsewhere(judged, policy) or None,
        "messages": messages,
        "only": part_of(judged.call) if is_part else None,
        "answers": scripted_answers(judged, policy) or None,
        "expect": expected["verdict"] if len(expected) == 1 else expected,
    }
    return {key: value for key, value in case.items() if value is not None}


def _gates_text(policy: Policy) -> bool:
    return any(check.setting_that_gates_text(policy) for check in CHECKS.values())


def _expectation(judged: Judged, verdict: Verdict | None) -> dict[str, Any]:
    """A correct call must pass and a wrong one must be stopped. Otherwise the decision must stay."""
    decision = judged.decision
    if verdict is None and judged.label == CORRECT:
        verdict = "allow"
    elif verdict is None and judged.label in BAD and judged.outcome in ("allowed", "shadow"):
        verdict = "block"
    found: dict[str, Any] = {
        "violations": _rules(judged.violations),
        "holds": _rules(judged.holds),
        "shadow": _rules(decision.shadow),
        "advice": decision.advice is not None,
    }
    if verdict == "allow" or verdict not in (None, decision.verdict):
        # What fails in shadow is in dispute only if nothing else spoke against a correct call.
        found = {} if (verdict, judged.outcome) == ("allow", "shadow") else {"shadow": found["shadow"]}
    unknown = sorted({entry.rule for entry in decision.unknown if not entry.unasked} - {SECOND_OPINION})
    expected = {"verdict": verdict or decision.verdict, **found, "unknown": unknown}
    return {key: value for key, value in expected.items() if value}


def _rules(flags: list[Violation]) -> list[str]:
    return list(dict.fromkeys(flag.rule for flag in flags))


def _name(judged: Judged, expected: dict[str, Any]) -> str:
    run = judged.run
    place = "" if run.id == run.origin else f" in run {shorten(run.id, _LONGEST_RUN_NAME)}"
    fate = "advised against" if expected.get("advice") else _PAST_TENSE[expected["verdict"]]
    return f"{judged.tool or 'the text'}{place} is {fate}"


def _time(judged: Judged, policy: Policy, now: datetime | None) -> str | None:
    """Even where no rule reads the clock yet, since the rule that mends the test may."""
    try:
        return (now or to_time(judged.run.now_at(judged.turn.message), policy.zone)).isoformat()
    except ValueError:
        return None


def _used_elsewhere(judged: Judged, policy: Policy) -> dict[str, int | float]:
    """The test counts the conversation's own earlier calls by itself."""
    if not (judged.used and judged.call):
        return {}
    history = judged.run.conversation.through(judged.position)
    use, used = QuotaUse(policy, history, judged.context), dict(judged.used)
    per = {claim.quota.name: claim for claim in use.claims(len(history.turns) - 1, judged.call, judged.now)}
    for earlier in use.earlier_claims(judged.now):
        claim = per.get(earlier.quota.name)
        if claim and claim.per == earlier.per and claim.counts(earlier.call.name):
            used[claim.quota.name] -= earlier.amount
    return {name: _plain(amount) for name, amount in used.items() if amount > 0}


def _plain(amount: Decimal) -> int | float:
    return int(amount) if amount == amount.to_integral_value() else float(amount)
