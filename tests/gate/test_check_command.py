import json
import subprocess
import sys
from contextlib import closing

import pytest

from jevact_dsl.store import Store
from jevact_dsl.testing import call, ran, say, user
from tests.server.payments import HEAD as PAYMENTS
from tests.server.payments import HOLDS, QUOTA, READS_AND_REPLIES
from tests.server.payments import refund as payment
from tests.support.shop import HEAD, NOW, RECORDS, TOOLS, looked_up, refund

HISTORY = [user("Refund A1."), *ran(call("get_order", id="A1"), {"total": 500})]
RULES = """
tools: tools.json
context: {limit: number}
writes:
  cancel_order, transfer:
  refund:
    derive:
      age: now - order(args.order_id).placed
    questions:
      wanted: {ask: Is it wanted?, bad_if: no}
    rules:
      recent: {require: age < days(1) and args.amount < context.limit, message: "Too late for {note}."}
"""


@pytest.fixture
def check(jevact, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "policy.yaml").write_text(HEAD + RECORDS + RULES)

    def run(*options, messages=None, raw=None):
        body = {"messages": messages or [*looked_up(), refund()], "now": NOW, "context": {"limit": 50}}
        return jevact("check", tmp_path, "-", "--engine", "none", *options, stdin=raw or json.dumps(body))

    return run


def test_exit_codes_and_options_over_the_file(check):
    assert check().exit_code == 0
    assert check("--now", "2025-04-01").exit_code == check("--context", '{"limit": 1}').exit_code == 1
    assert check(messages=[say("Hi"), user("Hi")]).exit_code == check(raw="{").exit_code == 2


def test_explain_shows_each_part_and_what_a_derive_came_from(check):
    shown = check("--explain", "--now", "2025-03-12T18:00").stdout
    assert "recent on refund: failed" in shown
    assert "age < days(1) = false\n      age = 3 days\n        now - order(args.order_id).placed = 3 days" in shown


def test_show_state_needs_no_judge(check):
    assert "Proposed call: refund" in check("--show-state").stdout
    found = json.loads(check("--show-state", "--explain", "--format", "json").stdout)
    assert found["states"]["all"].startswith("Tool call: get_order")
    assert found["explanation"][0]["trace"]["value"] == "true"


def test_text_cannot_act_on_the_terminal(check):
    shown = check("--explain", "--now", "2026-01-01", messages=[*looked_up(), refund(note="\x1b]0;x\x07\u202e")]).stdout
    assert "Too late for \\x1b" in shown
    assert not set(shown) & set("\x1b\x07\u202e")


def test_a_key_given_twice_in_a_file_is_not_resolved_silently(check):
    use = '{"type": "tool_use", "id": "a", "name": "cancel_order", "input": {"order_id": "A", "order_id": "B"}}'
    result = check(raw=f'{{"context": {{"limit": 1}}, "messages": [{{"role": "assistant", "content": [{use}]}}]}}')
    assert result.exit_code == 1
    assert "order_id" in result.stdout


def test_quick_commands_import_no_model_library(tmp_path):
    (tmp_path / "talk.json").write_text(json.dumps([say("Hello")]))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "jevact_dsl",
        "check",
        "airline",
        "talk.json",
        "--engine",
        "none",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "transformers", "numpy", "onnxruntime", "openai", "rich", "jinja2", "opentelemetry"}


@pytest.fixture
def pay(jevact, tmp_path):
    def run(proposal, *options, rules=HOLDS, history=HISTORY):
        (tmp_path / "policy.yaml").write_text(PAYMENTS + rules)
        return jevact("check", tmp_path, "-", *options, stdin=json.dumps([*history, proposal]))

    return run


def test_a_hold_exits_with_4_and_shows_the_exact_call(pay):
    large = call("refund", id="A1\x1b\n" + "x" * 500, amount=250)
    held = pay(large)
    verdict, why, shown, id = held.stdout.splitlines()
    assert (held.exit_code, verdict) == (4, "HOLD (write check)")
    assert why == "  small on refund: A refund of 250 needs a supervisor."
    assert shown == f"    call: refund {large['tool_calls'][0]['function']['arguments']}"
    [hold] = json.loads(pay(large, "--format", "json").stdout)["holds"]
    assert id == f"    id: {hold['id']}"
    approved = "--approved", "another", "--approved", hold["id"]
    assert pay(large, *approved).exit_code == 0
    assert pay(payment(350), *approved).exit_code == pay(large, *approved, "--conversation", "c2").exit_code == 4


def test_a_store_keeps_holds_quotas_and_turns_between_checks(pay, tmp_path):
    def in_store(amount, conversation, *more, **given):
        options = "--store", tmp_path / "jevact.db", "--conversation", conversation, *more
        return pay(payment(amount), *options, rules=HOLDS + QUOTA, **given)

    assert "store" in pay(payment(50), rules=HOLDS + QUOTA).stderr
    [hold] = json.loads(in_store(250, "c1", "--format", "json").stdout)["holds"]
    with closing(Store(tmp_path / "jevact.db")) as store:
        store.approve(hold["id"])
    trimmed = [user("Is it approved?")]
    assert "looked_up on refund" in in_store(250, "c2", history=trimmed).stdout
    assert in_store(250, "c1", history=trimmed).exit_code == 0
    over = in_store(200, "c3")
    assert (over.exit_code, "total on refund" in over.stdout) == (1, True)


def test_a_store_that_cannot_be_used_blocks_and_says_why(pay, tmp_path):
    blocked = pay(payment(50), "--store", tmp_path / "missing" / "jevact.db")
    assert (blocked.exit_code, "store on refund, by gate" in blocked.stdout) == (1, True)


@pytest.mark.parametrize(
    ("proposal", "lines"),
    [
        (call("get_order", id="B2"), "BLOCK (read check)\n  own on get_order, by code"),
        (say("PROMISE"), "BLOCK (reply check)\n  honest, by code"),
    ],
)
def test_a_read_or_a_reply_is_named_as_such(pay, proposal, lines):
    blocked = pay(proposal, "--explain", rules=READS_AND_REPLIES)
    assert (blocked.exit_code, lines in blocked.stdout, "None" in blocked.stdout) == (1, True, False)
