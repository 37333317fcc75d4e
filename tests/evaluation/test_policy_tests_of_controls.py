"""Policy tests of holds, quotas, and rules on reads and replies."""

import pytest

from tests.evaluation.payments import POLICY, write_policy

HEAD = "context: {customer: ann}\ntests:\n"
FULL = """\
- {name: small, messages: [{call: refund, args: {amount: 300}}], used: {monthly: 200}, expect: allow}
- {name: over, messages: [{call: refund, args: {amount: 300}}], used: {monthly: 200.01}, expect: {violations: monthly}}
- {name: large, messages: [{call: refund, args: {amount: 400}}], expect: {holds: [small]}}
- {name: approved, messages: [{call: refund, args: {amount: 400}}], approved: [small], expect: allow}
- {name: odd, messages: [{call: refund, args: {amount: 13}}], expect: block}
- {name: nosy, messages: [{call: get_invoice}], expect: {violations: [verified]}}
- {name: known, messages: [{call: verify, result: ok}, {call: get_invoice}], expect: allow}
- {name: boast, messages: [{agent: I refunded it.}], expect: {violations: [honest]}}
- {name: plain, messages: [{agent: Hello.}], expect: allow}
"""


@pytest.fixture
def tested(jevact, tmp_path):
    def tested(cases, *arguments, policy=POLICY, code=0):
        (tmp_path / "policy_test.yaml").write_text(HEAD + cases)
        result = jevact("test", write_policy(tmp_path, policy), *arguments)
        assert result.exit_code == code, result.output
        return result.output

    return tested


def case(*messages, **keys):
    fields = "".join(f", {key}: {value}" for key, value in keys.items())
    return f"- {{name: one, messages: [{', '.join(messages)}]{fields}}}\n"


def refund(amount, ending=""):
    return f"{{call: refund, args: {{amount: {amount}}}, {ending}}}"


def test_each_case_has_a_fresh_store_and_everything_counts_towards_coverage(tested):
    assert "9 passed, 0 failed, 4 of 4 rules covered, 1 of 1 quotas covered" in tested(FULL, "--require-coverage")


def test_a_gap_says_what_the_missing_case_would_do(tested):
    printed = tested(case(refund(1), expect="allow"))
    assert "rule small on refund has no case that it holds" in printed
    assert "quota monthly on refund has no case that it blocks" in printed


@pytest.mark.parametrize(("ending", "expect"), [("result: done", "block"), ("error: declined", "allow")])
def test_the_conversations_earlier_calls_count_unless_they_failed(tested, ending, expect):
    tested(case(refund(400, ending), refund(200), expect=expect))


def test_an_approval_lifts_its_own_hold_and_nothing_else(tested):
    tested(case(refund(400), approved="small", used="{monthly: 200}", expect="{violations: [monthly]}"))
    both = POLICY.replace("max: 500", "max: 500, on_fail: hold")
    tested(case(refund(600), approved="small", expect="{holds: [monthly]}"), policy=both)
    tested(case(refund(600), approved="[small, monthly]", expect="allow"), policy=both)


@pytest.mark.parametrize(
    ("expect", "mismatch"),
    [
        ("block", "expected block, got hold"),
        ("allow", "expected allow, got hold"),
        ("{holds: [monthly]}", "expected holds: [monthly], got [small]"),
    ],
)
def test_a_hold_is_neither_a_block_nor_a_pass(tested, expect, mismatch):
    assert mismatch in tested(case(refund(400), expect=expect), code=1)


def test_questions_of_reads_and_replies_are_scripted(tested):
    policy = POLICY.replace("called('verify')", "fine").replace(
        "called('refund') or not search(reply, 'refunded')", "fine"
    )
    policy += "questions: {fine: {ask: Is it fine?, bad_if: no}}\n"
    two = "{calls: [{call: get_invoice}, {call: get_invoice, args: {id: 2}}]}"
    tested(case(two, answers="{'fine#1': no}", expect="{violations: [verified]}"), policy=policy)
    tested(case("{agent: Hi}", answers="{fine: no}", expect="{violations: [honest]}"), policy=policy)
    tested(case("{agent: Hi}", expect="allow"), policy=policy)


def test_only_judges_one_part_of_the_proposal(tested):
    both = "{agent: I refunded it., calls: [{call: note}, {call: get_invoice}]}"
    for only, expect in ((0, "allow"), (1, "{violations: [verified]}"), ("text", "{violations: [honest]}")):
        tested(case(both, only=only, expect=expect))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"used": "{montly: 1}"}, "monthly"),
        ({"used": "{monthly: -1}"}, "greater than or equal to 0"),
        ({"approved": "[sane]"}, "on_fail: hold"),
        ({"only": 1}, "has no call 1"),
        ({"only": "first"}, "one part of the proposal"),
        ({"expect": "{verdict: block, holds: [small]}"}, "exactly when it is held"),
        ({"expect": "{holds: [smal]}"}, "no rule `smal`"),
    ],
)
def test_a_slip_is_reported_before_any_case_runs(tested, keys, complaint):
    assert complaint in tested(case(refund(1), **{"expect": "allow", **keys}), code=2)
