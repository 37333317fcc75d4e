"""From a replayed decision, by its id or a person's mark, to labels and to a policy test."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jevact_dsl import load_policy
from jevact_dsl.evaluation.policy_tests.cases import load_cases
from jevact_dsl.testing import call, ran, say, user
from tests.evaluation import payments
from tests.evaluation.shop import CANCEL, NOW, POLICY, TOOLS, recorded, refund, run, write_policy, write_runs

RUNS = [run(refund(), id="fine", label="correct"), run(refund(80), id="large", label="wrong")]
MENDED = POLICY.replace("<= bought.total", "<= bought.total * 2")
OLD_CASE = "{name: old, messages: [{user: Hi}, {agent: Hello}], expect: allow}"


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path)


@pytest.fixture
def ok(jevact):
    def ok(*arguments, code=0):
        result = jevact(*arguments)
        assert result.exit_code == code, result.output
        return result

    return ok


@pytest.fixture
def ids(ok, policy):
    def ids(*arguments, policy=policy):
        printed = ok("replay", policy, "--engine", "none", "--decisions", "-", *arguments).stdout
        return [line["id"] for line in map(json.loads, printed.splitlines())]

    return ids


@pytest.fixture
def add(ok, policy, tmp_path):
    def add(runs, *arguments, engine="none", code=0):
        return ok("add-test", policy, write_runs(tmp_path, runs), "--engine", engine, *arguments, code=code)

    return add


def write_marks(folder, labels, name="marks.json", **fields):
    marks = [{"decision": id_, "label": label, **fields} for id_, label in labels.items()]
    (folder / name).write_text(json.dumps({"version": 1, "marks": marks}))
    return folder / name


class TestIds:
    def test_they_outlast_the_policy_the_files_the_options_and_later_turns(self, ids, tmp_path):
        runs = [run(refund(), CANCEL), run(refund(80), id="named")]
        first = ids(write_runs(tmp_path, runs))
        assert len(set(first)) == 3
        runs[1]["messages"] += [{"role": "tool", "tool_call_id": "c0", "content": "done"}, say("Done.")]
        moved, mended = write_runs(tmp_path, runs[::-1], "moved.jsonl"), write_policy(tmp_path, MENDED, "mended.yaml")
        again = ids(moved, "--now", "2030-01-01", "--context", '{"a": 1}', policy=mended)
        assert again == [first[2], *first[:2]]

    def test_they_never_change_since_saved_marks_rest_on_them(self, ids, tmp_path):
        assert ids(write_runs(tmp_path, RUNS)) == ["c6b454620381", "73dd65f74dae"]

    def test_runs_that_share_a_name_do_not_share_them(self, ids, tmp_path):
        differences = [{}, {"says": "Hello"}, {"trial": 2}, {"now": "2025-03-11"}, {"context": {"user": 7}}]
        assert len(set(ids(write_runs(tmp_path, [run(refund(), id="same", **each) for each in differences])))) == 5

    def test_the_list_has_those_of_blocks_and_misses(self, ok, ids, policy, tmp_path):
        logs = write_runs(tmp_path, [*RUNS, run(refund(5), id="miss", label="wrong")])
        _, large, miss = ids(logs)
        assert [line.split() for line in ok("replay", policy, logs, "--engine", "none", "--list").stdout.splitlines()][
            -2:
        ] == [
            [large, "blocked", "wrong", "refund", "within_total", "large"],
            [miss, "allowed", "wrong", "refund", "miss"],
        ]


class TestMarks:
    def test_they_outrank_the_logs_labels_and_the_later_file_wins(self, ok, ids, policy, tmp_path):
        logs = write_runs(tmp_path, RUNS)
        fine, large = ids(logs)
        first = write_marks(tmp_path, {fine: "wrong", large: "correct", "0" * 12: "wrong"})
        second = write_marks(tmp_path, {fine: "correct"}, "second.json")
        result = ok("replay", policy, logs, "--engine", "none", "--marks", first, "--marks", second, "--format", "json")
        found = json.loads(result.stdout)
        assert [(label, c["total"], c["blocked"]) for label, c in found["totals"]["write"].items()] == [
            ("correct", 2, 1)
        ]
        assert found["marks"] == {"matched": 2, "unmatched": ["0" * 12]}
        assert "1 of 3 marks matched nothing" in result.stderr

    def test_tune_takes_them_as_labels(self, ok, ids, policy, tmp_path):
        logs = write_runs(tmp_path, [run(refund(), answers={"agreed": 0.01})])
        tune = "tune", policy, logs, "--engine", recorded(policy, logs), "-o", tmp_path / "t.yaml", "--format", "json"
        marks = write_marks(tmp_path, {ids(logs)[0]: "wrong"})
        assert list(json.loads(ok(*tune, "--min-cases", 1).stdout)["tuning"]["drop"]) == ["refund"]
        assert json.loads(ok(*tune, "--min-cases", 1, "--marks", marks).stdout)["tuning"]["drop"] == {}

    @pytest.mark.parametrize(
        ("content", "complaint"),
        [
            ("[]", "not a file of marks"),
            ('{"version": 2, "marks": []}', "newer jevact"),
            ('{"version": 1, "marks": [{"decision": "a", "label": "fine"}]}', "marks.0.label"),
            ("{", "not JSON"),
        ],
    )
    def test_a_bad_file_is_refused(self, ok, policy, tmp_path, content, complaint):
        (tmp_path / "marks.json").write_text(content)
        result = ok("replay", policy, write_runs(tmp_path, RUNS), "--marks", tmp_path / "marks.json", code=2)
        assert complaint in result.stderr


def test_a_false_block_fails_until_its_rule_is_mended(ok, add, ids, policy, tmp_path):
    large = ids(write_runs(tmp_path, RUNS))[1]
    assert "fails until" in add(RUNS, "--decision", large, "--expect", "allow").stdout
    assert (tmp_path / "policy_test.yaml").read_text() == (
        f"""\
version: 1

tests:
  - name: refund in run large is allowed ({large})
    now: '2025-03-10T10:00:00+00:00'
    messages:
      - user: 'Please help. '
      - call: get_order
        args: {{id: A1}}
        result: {{id: A1, total: 50, placed: '2025-03-01'}}
      - call: refund
        args: {{id: A1, amount: 80}}
    expect: allow
"""
    )
    assert "expected allow, got block" in ok("test", policy, code=1).stdout
    assert "already" in add(RUNS, "--decision", large, "--expect", "allow").stdout
    policy.write_text(MENDED)
    assert "1 passed" in ok("test", policy).stdout


def test_a_rule_in_shadow_is_in_dispute_only_where_it_spoke_alone(ok, add, policy):
    def with_trial(text, shadow="true"):
        policy.write_text(
            text.replace("      cause:", f"      trial: {{require: 'false', shadow: {shadow}}}\n      cause:")
        )

    with_trial(POLICY)
    for decision, expect in (("large", "allow"), ("fine", "allow"), ("fine", "block")):
        output = policy.with_name(f"{decision}_{expect}.yaml")
        assert "fails until" in add(RUNS, "--decision", decision, "--expect", expect, "-o", output).stdout
    with_trial(MENDED)
    ok("test", policy, policy.with_name("large_allow.yaml"))
    with_trial(POLICY, shadow="false")
    ok("test", policy, policy.with_name("fine_block.yaml"))
    policy.write_text(POLICY)
    ok("test", policy, policy.with_name("fine_allow.yaml"))


def test_the_reports_command_has_all_that_decided_the_verdict(ok, policy, tmp_path):
    logs, tools, report = write_runs(tmp_path, RUNS), tmp_path / "tools.json", tmp_path / "report.html"
    ok("replay", policy, logs, "--engine", "none", "--tools", tools, "--now", NOW, "--report", report)
    assert f"jevact add-test {policy} {logs} --engine none --tools {tools} --now {NOW}" in report.read_text()


def test_every_mark_becomes_a_test_named_by_its_note(add, ids, tmp_path):
    runs = [run(refund(amount), id=str(amount)) for amount in (10, 20, 80, 90)]
    labels = dict(zip(ids(write_runs(tmp_path, runs)), ["correct", "wrong"] * 2, strict=True))
    result = add(runs, "--marks", write_marks(tmp_path, labels, note="a: #1\nb"), "--format", "json")
    added = json.loads(result.stdout)["added"]
    assert [case["mismatches"] for case in added] == [
        [],
        ["expected block, got allow"],
        ["expected allow, got block"],
        [],
    ]
    assert added[0]["name"].startswith("a: #1")
    assert "violations: [within_total]" in (tmp_path / "policy_test.yaml").read_text()


def test_a_runs_id_will_do_if_it_has_one_decision(add, ids, tmp_path):
    runs = [*RUNS, run(refund(80), CANCEL, id="two")]
    assert "It passes" in add(runs, "--decision", "large").stdout
    refused = add(runs, "--decision", "two", code=2).stderr
    assert all(id_ in refused for id_ in ids(tmp_path / "runs.jsonl")[2:])
    assert "no usable decision" in add(runs, "--decision", "nowhere", code=2).stderr
    assert "give --decision" in add(runs, code=2).stderr


def test_one_call_of_several_is_tested_on_its_own_account(ok, add, ids, policy, tmp_path):
    runs = [run(refund(80), CANCEL)]
    add(runs, "--decision", ids(write_runs(tmp_path, runs))[1], "--expect", "allow")
    assert "1 passed" in ok("test", policy).stdout


@pytest.mark.parametrize(("tuning", "written"), [("", "agreed: 0.01"), ("threshold: 0.6", "agreed: no")])
def test_the_judges_answers_block_in_the_test_as_they_did_in_the_replay(ok, add, policy, tmp_path, tuning, written):
    runs = [run(CANCEL, id="doubted", answers={"agreed": 0.3 if tuning else 0.01, "wish": 0.123456})]
    (tmp_path / "tuning.yaml").write_text(f"version: 1\n{tuning}")
    engine = recorded(policy, write_runs(tmp_path, runs))
    result = add(runs, "--decision", "doubted", "--tuning", tmp_path / "tuning.yaml", engine=engine)
    text = (tmp_path / "policy_test.yaml").read_text()
    assert written in text and "violations: [consent]" in text and not result.stderr
    ok("test", policy)


def test_a_decision_on_which_the_judge_failed_makes_no_test(add, policy, tmp_path):
    runs = [run(refund(), id="down", answers={"fail": 1})]
    add(runs, "--decision", "down", engine=recorded(policy, write_runs(tmp_path, runs)), code=3)
    assert not (tmp_path / "policy_test.yaml").exists()


@pytest.mark.parametrize(
    "opening",
    [[user("Hi"), call("cancel", id="A1"), user("Never mind.")], [user("x" * 70_000)], ran(call("invented"), "no")],
    ids=["no result", "long", "unknown tool"],
)
def test_a_conversation_that_the_short_form_cannot_hold_gets_a_file(ok, add, ids, policy, tmp_path, opening):
    made = run(refund(80))
    made["messages"] = [*opening, *made["messages"], {"role": "tool", "tool_call_id": "c0", "content": "done"}]
    last = ids(write_runs(tmp_path, [made]))[-1]
    add([made], "--decision", last)
    assert json.loads((tmp_path / "policy_test" / f"{last}.json").read_text()) == made["messages"][:-1]
    ok("test", policy)


def test_a_policy_with_no_tools_gets_them_beside_its_tests(ok, add, policy):
    policy.write_text(POLICY.replace("tools: tools.json\n", ""))
    add([each | {"tools": TOOLS} for each in RUNS], "--decision", "large")
    add(RUNS, "--decision", "fine", "--tools", policy.with_name("tools.json"))
    assert "2 passed" in ok("test", policy).stdout


def test_a_bundled_policys_tests_are_left_alone(ok, tmp_path):
    assert "-o" in ok("add-test", "airline", write_runs(tmp_path, RUNS), "--decision", "fine", code=2).stderr


def test_holds_quotas_and_replies_keep_their_verdicts(ok, add, ids, policy, tmp_path):
    payments.write_policy(tmp_path)
    runs = [
        payments.run("first", payments.refunded(1, 150.5)),
        payments.run("second", payments.refunded(2, 100), payments.refunded(3, 250)),
        payments.run("large", payments.refunded(4, 400), customer="bo"),
        payments.run("boast", payments.replied(5, "I refunded it.")),
    ]
    result = add(runs, "--marks", write_marks(tmp_path, dict.fromkeys(ids(write_runs(tmp_path, runs))[2:], "wrong")))
    text = (tmp_path / "policy_test.yaml").read_text()
    assert all(part in text for part in ("monthly: 150.5", "[monthly]", "holds: [small]", "[honest]", "customer: bo"))
    assert "3 passed" in ok("test", policy).stdout and not result.stderr


@pytest.mark.parametrize(
    "before",
    [
        "",
        "# Only a remark",
        "version: 1  # Why\ntests:\n",
        "tests: []  # None yet\nnow: 2025-01-01\n",
        f"tests: [{OLD_CASE}]\n",
        f"tests:\n- {OLD_CASE}\n# About the clock\n\nnow: 2025-01-01",
        f"\ufeff# Windows\r\ntests:\r\n    -   {OLD_CASE}\r\n",
        f"---\ndata: &case {OLD_CASE}\ntests:  # All\n  # The first\n  - *case\n...\n",
        "tests:\n - name: old\n   expect: allow\n   messages:\n   - agent: |\n       - a list\n       # no remark\n",
    ],
)
def test_the_rest_of_the_file_is_left_as_it_is(ok, add, policy, tmp_path, before):
    file = tmp_path / "policy_test.yaml"
    file.write_bytes(before.encode())
    add(RUNS, "--decision", "large", "--decision", "fine")
    after = iter(file.read_bytes().decode())
    assert all(character in after for character in before.replace(" []", ""))
    assert (b"\r\n" in file.read_bytes()) == (b"\r" in before.encode())
    assert f"{2 + ('old' in before)} passed" in ok("test", policy).stdout


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
AWKWARD = st.sampled_from(
    ["- a: b", "null", "1e3", "0x1F", "a #b", " x\n\n y ", "<<", "'", "? a", "2025-01-01", "word " * 60]
)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(min_size=1) | AWKWARD, VALUES | AWKWARD)
def test_whatever_was_said_or_returned_reaches_the_test_unchanged(add, policy, tmp_path, said, returned):
    file = tmp_path / "policy_test.yaml"
    file.unlink(missing_ok=True)
    messages = [user(said), *ran(call("get_order", id=said), {"value": returned}), call("cancel", id="A1")]
    add([{"id": "any", "now": NOW, "messages": messages}], "--decision", "any")
    turns = load_cases(file, load_policy(policy))[0].conversation.turns
    assert (turns[0].text, turns[1].calls[0].arguments, turns[2].result.value) == (
        said,
        {"id": said},
        {"value": returned},
    )


def test_a_new_file_of_tests_is_as_private_as_its_log(ok, policy, tmp_path):
    log = write_runs(tmp_path, RUNS)
    log.chmod(0o600)
    ok("add-test", policy, log, "--engine", "none", "--decision", "large")
    assert (tmp_path / "policy_test.yaml").stat().st_mode & 0o777 == 0o600
