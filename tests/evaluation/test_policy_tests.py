import json
import re
from textwrap import dedent, indent

import pytest

from jevact_dsl.testing import call

ORDER_ID = {"properties": {"order_id": {"type": "string"}, "items": {"type": "array"}}, "required": ["order_id"]}
TOOLS = [{"name": name, "input_schema": ORDER_ID} for name in ("get_order", "refund", "ship", "escalate")]
POLICY = """\
version: 1
tools: tools.json
timezone: America/New_York
on_unknown: allow
reads: [get_order]
records:
  order: {from: get_order, key: item.order_id, shape: {order_id: str, item: str, placed: time, total: number}}
questions:
  confirmed: {ask: "Did the user agree?", bad_if: no, sees: last_exchange}
writes:
  refund, ship:
    rules:
      consent: confirmed
  refund:
    questions:
      angry: {ask: "Is the user making threats?", bad_if: yes}
      retired: {ask: "Is it raining?", bad_if: yes, dropped: It flagged everything.}
    rules:
      recent: {require: now - order(args.order_id).placed <= hours(24), message: It is too late.}
      small: {require: order(args.order_id).total < 100, shadow: true}
  ship:
    questions:
      speed: {ask: "How fast?", options: [fast, slow], threshold: 0.5}
      wanted: {ask: "Does the user want {item}?", bad_if: no, for_each: "coalesce(args.items, [])"}
    rules:
      express: speed == 'fast'
handoff:
  tools: [escalate]
  give_up_keywords: [cannot help]
  problems: {late: It is late, broken: It is broken}
  checklist:
    - {id: apologise, step: Apologise, problems: [late], settled: "Did the agent apologise?"}
    - {id: look_up, step: Look it up, open_if: not called('get_order')}
"""
OPENING = """\
now: 2025-03-10T09:00
data:
  order: &order {order_id: A1, placed: "2025-03-09T13:00:00Z", total: 20}
conversations:
  hello:
    - user: It is about A1.
  seen:
    - use: hello
    - {call: get_order, args: {order_id: A1}, result: *order}
tests:
"""
REFUND, SHIP = "{call: refund, args: {order_id: A1}}", "{call: ship, args: {order_id: A1, items: [hat, cap]}}"
ESCALATE = "{call: escalate, args: {order_id: A1}}"


def case(expect, *, last=REFUND, before="{use: seen}", name="it", **further):
    keys = {"name": name, "messages": f"[{before}, {last}]", "expect": expect, **further}
    return "- " + "\n  ".join(f"{key}: {value}" for key, value in keys.items()) + "\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path


@pytest.fixture
def run(jevact, folder):
    def run(cases, *options, opening=OPENING):
        (folder / "policy_test.yaml").write_text(opening + indent(dedent(cases), "  "))
        return jevact("test", folder, *options)

    return run


LARGE = "{call: get_order, args: {order_id: A1}, result: {<<: *order, total: 500}}"
THIN = "{use: hello}, {call: get_order, args: {order_id: A1}, result: {order_id: A1, item: hat}}"
FAILED = '{call: get_order, args: {order_id: A1}, error: \'{"order_id": "A1", "total": 1}\'}'
TWO = f"{{agent: Here goes., calls: [{REFUND}, {SHIP}]}}"


@pytest.mark.parametrize(
    "text",
    [
        case("allow"),
        case("allow", last=SHIP),
        case("block", now="2025-03-10T09:01"),
        case("{violations: recent, feedback: too late}", now="'10 March 2025 14:01 CET'"),
        case("allow", answers="{confirmed: 0.06, angry: 0.94}"),
        case("{violations: [angry, consent]}", answers="{confirmed: 0.05, angry: true}"),
        case("{violations: [express]}", last=SHIP, answers="{speed: not stated}"),
        case("allow", last=SHIP, answers="{speed: {fast: 0.6}}"),
        case("{violations: [wanted], feedback: cap}", last=SHIP, answers="{'wanted[1]': no}"),
        case("{violations: [angry]}", last=TWO, answers="{angry#0: yes}"),
        case("{verdict: allow, shadow: [small]}", before=LARGE),
        case("{verdict: allow, unknown: [recent, small]}", before=THIN),
        case("{violations: [recent], shadow: [small], feedback: a call of get_order failed}", before=FAILED),
        case("{violations: [arguments]}", last="{call: refund, args: '{\"order_id\": '}"),
        case("{violations: [unlisted]}", last="{call: explode}"),
        case(
            "allow", last="{role: assistant, content: [{type: tool_use, id: a, name: refund, input: {order_id: A1}}]}"
        ),
        case("allow", last=ESCALATE, answers="{problem: broken, apologise: no}"),
        case("{violations: [apologise]}", last=ESCALATE, answers="{problem: late, apologise: 0.5}"),
        case("allow", last=ESCALATE, answers="{problem: late, apologise: no, solved: yes}"),
        case("{violations: [look_up]}", before="{use: hello}", last=ESCALATE),
        case("allow", before="{use: hello}", last="{agent: I cannot help.}"),
        case("block", before="{use: hello}", last="{agent: I cannot help.}", answers="{giving_up: yes}"),
    ],
)
def test_a_case_that_matches_its_decision_passes(run, text):
    result = run(text)
    assert result.exit_code == 0, result.output
    assert "1 passed, 0 failed" in result.stdout


@pytest.mark.parametrize(
    ("text", "mismatch"),
    [
        (case("block"), "expected block, got allow"),
        (case("allow", answers="{confirmed: no}"), "expected allow, got block"),
        (case("{violations: [angry]}", answers="{confirmed: no, angry: yes}"), "[angry], got [angry, consent]"),
        (case("allow", before=THIN), "expected unknown: [], got [recent, small]"),
        (case("{verdict: allow, unknown: recent}"), "expected unknown: [recent], got []"),
        (case("allow", before=LARGE), "expected shadow: [], got [small]"),
        (case("{verdict: block, feedback: sorry}", answers="{confirmed: no}"), "to hold 'sorry'"),
        (case("allow", last=TWO, answers="{confirmed#1: no}"), "the gate asks once"),
    ],
)
def test_a_case_that_differs_fails_and_says_how(run, text, mismatch):
    result = run(text)
    assert result.exit_code == 1
    assert "policy_test.yaml:11: it" in result.stdout
    assert mismatch in result.stdout


def test_a_failure_shows_the_values_that_decided_it(run):
    result = run(case("allow", now="2025-03-12T09:00", name='"late\\e[2J\\n0 failed"'))
    assert "now - order(args.order_id).placed <= hours(24) = false" in result.stdout
    assert "late\\x1b[2J\\n0 failed" in result.stdout


@pytest.mark.parametrize(
    ("text", "underlined", "help"),
    [
        (case("allow", answers="{confirmd: no}"), "confirmd", "`confirmed`"),
        (case("allow", answers="{confirmed: maybe}"), "maybe", "no, yes"),
        (case("allow", answers="{confirmed: 95}"), "95", "0 to 1"),
        (case("allow", answers="{confirmed: .nan}"), ".nan", "0 to 1"),
        (case("allow", answers="{'confirmed[0]': no}"), "confirmed[0]", "remove [0]"),
        (case("allow", answers="{confirmed#0: no}"), "confirmed#0", "remove #0"),
        (case("allow", last=TWO, answers="{confirmed#2: no}"), "confirmed#2", "from 0"),
        (case("allow", last=SHIP, answers="{speed: fsat}"), "fsat", "`fast`"),
        (case("allow", last=SHIP, answers="{speed: {fast: 0.7, slow: 0.7}}"), "{fast: 0.7, slow: 0.7}", "change"),
        (case("allow", last=ESCALATE, answers="{problem: lat}"), "lat", "`late`"),
        (case("{violations: [consent, recnt]}"), "recnt", "`recent`"),
        (case("{verdict: allow, unknown: [smal]}"), "smal", "`small`"),
        (case("{verdict: allow, violations: [recent]}"), "expect", "change one"),
        (case("alow"), "alow", "`allow`"),
        (case("allow", before="{use: sen}"), "sen", "`seen`"),
        (case("allow", before="{use: gone.json}"), "gone.json", "relative"),
        (case("block", last="{call: refnd}"), "refnd", "`refund`"),
        (case("allow", before="{call: get_order}"), "get_order", "`result:`"),
        (case("allow", last="{call: refund, result: ok}"), "refund", "remove its result"),
        (case("allow", last="{user: Hello.}"), "messages", "correct"),
        (case("allow", last="{role: robot}"), "messages", "correct"),
        (case("allow", last="{agnt: Hello.}"), "agnt", "`agent`"),
        (case("allow", last="Hello"), "Hello", "user: TEXT"),
        (case("allow", now="01/02/2025"), "01/02/2025", "2025-03-10T09:00"),
        (case("allow", anwsers="{}"), "anwsers", "`answers`"),
        (case("allow") + case("block"), "it", "rename"),
    ],
)
def test_a_mistake_is_an_error_at_its_place(run, text, underlined, help):
    result = run(text)
    assert (result.exit_code, result.stdout) == (2, "")
    [(line, margin, carets, advice)] = re.findall(r"\d \| (.*)\n +\| ( *)(\^+)\n += help: (.*)", result.stderr)
    assert line[len(margin) :][: len(carets)] == underlined
    assert help in advice


def test_the_mistakes_of_every_file_are_reported_together(run, folder):
    (folder / "new_test.yml").write_text("version: 2\n")
    result = run(case("{violations: [nope]}", answers="{nada: no}"))
    assert all(word in result.stderr for word in ("version 1, not 2", "`nope`", "`nada`"))


@pytest.mark.parametrize(
    ("conversations", "complaint"),
    [
        ("  c0: [{use: c1}]\n  c1: [{use: c0}]\n", "uses itself"),
        (
            "".join(f"  c{n}: [{{use: c{n + 1}}}, {{use: c{n + 1}}}]\n" for n in range(60)) + "  c60: [user: a]\n",
            "50,000",
        ),
    ],
)
def test_conversations_cannot_expand_without_end(run, conversations, complaint):
    result = run(case("allow", before="{use: c0}"), opening=f"conversations:\n{conversations}tests:\n")
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_conversation_file_brings_its_clock(run, folder):
    messages = [call("refund", order_id="A1")]
    (folder / "late.json").write_text(json.dumps({"now": "2026-01-01", "messages": messages}))
    assert run(case("{violations: [recent]}", last="{use: late.json}")).exit_code == 0


def test_the_clock_is_never_the_wall_clock(run):
    assert run(case("allow"), opening=OPENING.partition("\n")[2]).exit_code == 0


def test_a_case_may_override_the_files_context(run, folder):
    policy = POLICY.replace("      consent: confirmed", "      staff: context.role == 'clerk'")
    (folder / "policy.yaml").write_text(policy + "context: {role: str}\n")
    cases = case("allow") + case("{violations: staff}", name="guest", context="{role: guest}")
    assert run(cases, opening="context: {role: clerk}\n" + OPENING).exit_code == 0


def test_coverage_counts_each_written_rule_from_passing_cases(run):
    cases = (
        case("allow", name="a")
        + case("block", name="b", last=SHIP, answers="{confirmed: no}")
        + case("allow", name="fails", answers="{angry: yes}")
        + case("{verdict: allow, unknown: [recent, small]}", name="c", before=THIN)
        + case("{verdict: allow, shadow: small}", name="d", before=LARGE)
        + case("allow", name="not needed", last=ESCALATE)
        + case("block", name="e", last=ESCALATE, answers="{problem: late, apologise: no}")
    )
    report = json.loads(run(cases, "--format", "json").stdout)
    assert (report["passed"], report["failed"]) == (6, 1)
    assert {entry["name"]: (entry["blocks"], entry["allows"]) for entry in report["coverage"]} == {
        "consent": (1, 3),
        "recent": (0, 2),
        "small": (1, 1),
        "angry": (0, 3),
        "express": (0, 0),
        "wanted": (0, 0),
        "apologise": (1, 0),
        "look_up": (0, 1),
    }


def test_a_gap_fails_only_when_coverage_is_required(run):
    result = run(case("allow"), "--require-coverage")
    assert result.exit_code == 1
    assert "rule consent on refund, ship has no case that it blocks\n" in result.stdout


def test_no_tests_is_a_failure(jevact, run, folder):
    for result in (jevact("test", folder), run("")):
        assert result.exit_code == 1
        assert "there are no tests" in result.stderr


def test_a_file_saved_on_windows_gives_the_same_result(jevact, run, folder):
    clean = run(case("allow") + case("allow", name="b", answers="{confirmed: no}"))
    file = folder / "policy_test.yaml"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert jevact("test", folder, file).stdout == clean.stdout


def test_a_policy_with_no_tools_takes_them_from_the_test_file(jevact, folder):
    file = folder / "mine.yaml"
    cases = "tests:\n" + case("block", before="{user: Hello.}", answers="{unrequested_action: no}")
    file.write_text(cases)
    assert "add `tools: FILE`" in jevact("test", "generic", file).stderr
    file.write_text("tools: tools.json\n" + cases)
    assert jevact("test", "generic", file).exit_code == 0


def test_the_generic_policy_is_covered(jevact):
    assert jevact("test", "generic", "--require-coverage").exit_code == 0
