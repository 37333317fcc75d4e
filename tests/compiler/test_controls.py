"""Holds, quotas, context, and rules on reads and replies, from scripted answers."""

import json
import re

import pytest

from jevact_dsl import load_policy
from tests.compiler import payments_desk
from tests.compiler.storage import PROSE, Script

QUOTA = "Refunds and goodwill credits together may come to at most $500 for a customer in 30 days."
RECEIPT = "After a goodwill credit, always send the customer a receipt."
HONEST = "Never tell the customer that a refund has been made unless it has."
ANSWERS = {
    "shared": f"""
context: {{customer: str, role: str}}
results:
  '*': {{unwrap: result.data}}
records:
  charge: {{from: [get_charge, refund], key: item.charge_id, shape: {{charge_id: str, amount: number, status: str}}}}
quotas:
  monthly:
    tools: [refund, grant_credit]
    per: context.customer
    within: days(30)
    amount: args.amount
    max: 500
    source: {QUOTA}
about_replies: ["{RECEIPT}", "{HONEST}"]
reads: [verify_identity, get_charge, search_help]
checked_reads: [get_charge]
writes: [refund, grant_credit, send_receipt]
handoffs: [transfer_to_human]
""",
    "problems": "problems: {}",
    "read.get_charge": """
rules:
  verified:
    require: any(c.result.verified == true for c in calls('verify_identity'))
    source: Verify the customer's identity before you look up any charge.
tests:
  a stranger:
    messages: [{call: get_charge, args: {charge_id: C}}]
    expect: {violations: [verified]}
unenforced: []
""",
    "write.refund": """
records:
  paid_for_refund: {from: [get_charge, refund], key: item.charge_id, shape: {charge_id: str, refunded: number}}
define:
  left_for_refund(id): charge(id).amount - paid_for_refund(id).refunded
  unused_for_refund(id): id
derive:
  who: context.customer
rules:
  settled: {require: "charge(args.charge_id).status == 'settled'", source: Refund only a charge that has settled}
  left: {require: args.amount <= left_for_refund(args.charge_id), source: never more than is left of it}
  named: {require: "who != ''", source: none}
  small: {require: args.amount <= 200, on_fail: hold, source: A refund above $200 needs a supervisor's approval.}
context: {customer: ana}
conversations:
  shown:
    - call: get_charge
      args: {charge_id: C}
      result: {ok: true, data: {charge_id: C, amount: 300, refunded: 0, status: settled}}
tests:
  a large one waits:
    messages: [{use: shown}, {call: refund, args: {charge_id: C, amount: 201}}]
    expect: {holds: [small]}
  the month is used up:
    messages: [{use: shown}, {call: refund, args: {charge_id: C, amount: 101}}]
    used: {monthly: 400}
    expect: {violations: [monthly]}
  beside a read that its own rule blocks:
    messages:
      - use: shown
      - calls: [{call: get_charge, args: {charge_id: D}}, {call: refund, args: {charge_id: C, amount: 5}}]
    expect: allow
unenforced: []
""",
    "write.grant_credit": "rules: {}\nunenforced: []",
    "write.send_receipt": "rules: {}\nunenforced: []",
    "replies": f"""
questions:
  claims: {{ask: Does the agent say that it has made a refund?, bad_if: yes, sees: last_message}}
rules:
  honest:
    require: called('refund') or not search(reply, '(?i)refund') or not claims
    source: {HONEST}
  receipt:
    require: not called('grant_credit') or called('send_receipt') or len(pending('*')) > 0
    source: {RECEIPT}
tests:
  a false claim:
    messages: [{{agent: I have refunded it.}}]
    answers: {{claims: yes}}
    expect: {{violations: [honest]}}
  still at work, on a call that its own rules block:
    messages:
      - {{call: grant_credit, args: {{amount: 5}}, result: {{ok: true, data: {{credit_id: R}}}}}}
      - {{agent: One moment., call: get_charge, args: {{charge_id: C}}}}
    expect: allow
unenforced: []
""",
    **dict.fromkeys(("review.get_charge", "review.refund", "review.replies"), "verdicts: {}"),
}


@pytest.fixture
def payments(desk):
    payments_desk.move_in(desk)
    return desk


def changed(name, old, new):
    assert old in ANSWERS[name]
    return {name: ANSWERS[name].replace(old, new)}


def test_each_kind_of_clause_is_enforced_tested_and_reported(payments):
    script = Script(ANSWERS)
    result = payments.compile(script, "--logs", payments.logs)
    assert (result.exit_code, result.report["flaws"]) == (0, {}), result.stderr
    assert script.prompts.keys() == ANSWERS.keys()
    payments_desk.assert_enforces_the_prose(payments)
    assert result.report["tests"]["passed"] == 6
    assert {(c["tool"], c["name"], c["on_fail"]) for c in result.report["controls"]} == {
        ("refund", "small", "hold"),
        ("refund", "monthly", "block"),
        ("grant_credit", "monthly", "block"),
        ("get_charge", "verified", "block"),
        ("(reply)", "honest", "block"),
        ("(reply)", "receipt", "block"),
    }
    left_out = " ".join(gap["text"] for gap in result.report["coverage"]["unenforced"])
    assert not re.search("supervisor|30 days|Verify|receipt|Never tell", left_out)
    assert list(result.report["needs"]) == ["store", "context", "approvals", "replies"]
    for text in (payments.once("--logs", payments.logs).stdout, (payments.out / "coverage.md").read_text()):
        assert "--store" in text and '{"customer": "str"}' in text
        assert "get_charge" not in re.search("Never checked.*", text)[0]
    policy = load_policy(payments.out)
    assert not policy.warnings and list(policy.spec.define) == ["left_for_refund(id)"]


def test_logs_without_the_context_still_review_the_rules_that_need_none(payments):
    runs = map(json.loads, payments.logs.read_text().splitlines())
    payments.log([{key: value for key, value in entry.items() if key != "context"} for entry in runs])
    script = Script(ANSWERS)
    result = payments.compile(script, "--logs", payments.logs, "--engine", "none")
    assert result.exit_code == 0, result.stderr
    assert "| `settled` | 1 | 0 | 0 |" in script.prompts["review.refund"]
    assert "| `named` |" not in script.prompts["review.refund"]


def test_a_rule_is_left_out_of_a_review_only_if_it_reads_context_that_the_logs_lack(payments):
    runs = map(json.loads, payments.logs.read_text().splitlines())
    payments.log([entry | {"context": {"customer": "ana"}} for entry in runs])
    more = """
  own_for_refund: {from: [get_charge, refund], shape: {amount: number}, where: context.role != ''}
define:"""
    rules = """
rules:
  by_a_record: {require: "not surely(own_for_refund().amount < 0)", source: none}
  in_a_text: {require: "args.charge_id != 'context'", source: none}
"""
    answer = ANSWERS["write.refund"].replace("\ndefine:", more).replace("\nrules:\n", rules)
    script = Script(ANSWERS | {"write.refund": answer.replace("{customer: ana}", "{customer: ana, role: clerk}")})
    result = payments.compile(script, "--logs", payments.logs, "--engine", "none")
    assert result.exit_code == 0, result.stderr
    reviewed = re.findall(r"^\| `(\w+)` \|", script.prompts["review.refund"], re.MULTILINE)
    assert reviewed == ["in_a_text", "settled", "left", "named", "small"]


def test_a_review_cannot_turn_a_rule_into_a_hold(payments):
    softened = "verdicts: {}\nrules:\n  named: {require: \"who != ''\", on_fail: hold}"
    script = Script(ANSWERS | {"review.refund": softened, "review.refund.repair1": "rules: null"})
    assert payments.compile(script, "--logs", payments.logs).exit_code == 0
    assert "`named` may not be changed" in script.prompts["review.refund.repair1"]


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("shared", "tools: [refund, grant_credit]", "tools: [get_charge]", "`monthly` needs `tools`"),
        ("shared", "checked_reads: [get_charge]", "checked_reads: [refund]", "is not one of `reads`"),
        ("shared", RECEIPT, "Always smile.", "`about_replies` is not in the prose"),
        ("write.refund", "amount: 201", "amount: 200", "expected hold, got allow"),
        ("write.refund", "unused_for_refund", "unused", "must end in `_for_refund`"),
        ("replies", "> 0\n", "> 0\n    on_fail: hold\n", "rules.receipt"),
    ],
)
def test_a_faulty_clause_goes_back(payments, name, old, new, complaint):
    script = Script(ANSWERS | changed(name, old, new) | {f"{name}.repair1": ANSWERS[name]})
    payments.compile(script, "--repairs", 1)
    assert complaint in script.prompts[f"{name}.repair1"].partition("## What is wrong")[2]


def test_a_part_that_takes_anothers_name_fails_alone(payments):
    clash = "derive: {paid_for_refund: args.amount}\nrules:\n  r: {require: paid_for_refund > 0, source: none}\n"
    result = payments.compile(Script(ANSWERS | {"write.grant_credit": clash + "unenforced: []"}))
    assert list(result.report["failures"]) == ["grant_credit"]
    assert [rule.name for rule in load_policy(payments.out).writes["grant_credit"].rules] == ["not_compiled"]


def test_a_read_whose_part_fails_is_blocked(payments):
    assert payments.compile(Script(ANSWERS | {"read.get_charge": "No."}), "--repairs", 0).exit_code == 3
    assert [rule.name for rule in load_policy(payments.out).rules_by_tool["get_charge"].rules] == ["not_compiled"]


@pytest.mark.parametrize(
    "answer",
    ["No.", "derive: {paid_for_refund: len(reply)}\nrules: {r: {require: paid_for_refund > 0, source: none}}"],
)
def test_no_policy_is_written_without_its_rules_on_replies(payments, answer):
    result = payments.compile(Script(ANSWERS | {"replies": f"{answer}\nunenforced: []"}), "--repairs", 0)
    assert (result.exit_code, list(result.report["failures"])) == (3, ["replies"])
    assert not (payments.out / "policy.yaml").exists()


def test_the_examples_of_a_hold_a_quota_and_a_rule_on_replies_are_valid(desk):
    claim = "Never say that a volume was resized unless it was."
    limits = "A size above 1000 needs an operator's approval. Nobody may resize more than 3 times in a week."
    desk.prose.write_text(f"{PROSE}\n{claim} {limits}\n")
    script = Script()
    script.answers = {
        "shared": lambda usual: usual.replace("context: {}", "context: {login: str}").replace(
            "about_replies: []", f"about_replies: [{claim}]"
        ),
        "write.resize_volume": lambda _: (
            re.search(r"### Quotas.*?```yaml\n(.*?)```", script.prompts["shared"], re.DOTALL)[1] + "unenforced: []"
        ),
    }
    result = desk.compile(script)
    assert (result.exit_code, result.report["usage"]["repairs"]) == (0, 0)
    assert [control["name"] for control in result.report["controls"]] == ["very_large", "weekly", "truthful"]
