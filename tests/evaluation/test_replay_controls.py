"""Replay and tuning of holds, quotas, and rules on reads and replies."""

import json
import threading
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, load_policy
from jevact_dsl.evaluation.replay import replay
from jevact_dsl.evaluation.replay.replaying import replay_runs
from jevact_dsl.evaluation.tuning import tune
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.logs.runs import Run, read_runs
from jevact_dsl.store import Store
from jevact_dsl.testing import ScriptedJudge, call, say, user
from tests.evaluation.payments import POLICY, on, refunded, replied, run, write_policy
from tests.evaluation.shop import Dictated, recorded, write_runs

FAILED = "Error: the card was declined"


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path)


@pytest.fixture
def replayed(jevact, policy, tmp_path):
    def replayed(runs, *arguments, code=0):
        result = jevact("replay", policy, write_runs(tmp_path, runs), *arguments)
        assert result.exit_code == code, result.output
        return result

    return replayed


@pytest.fixture
def verdicts(replayed):
    def verdicts(runs, *arguments):
        found = {}
        for line in map(json.loads, replayed(runs, "--decisions", "-", *arguments).stdout.splitlines()):
            found.setdefault(line["run"], []).append(line["verdict"])
        return found

    return verdicts


def test_holds_reads_replies_and_shadow_are_each_counted_apart(replayed, policy):
    policy.write_text(POLICY.replace("sane: args.amount != 13", "sane: {require: args.amount != 13, shadow: true}"))
    correct = [{"message": 1, "call": 0, "label": "correct"}]
    runs = [
        run("large", refunded(1, 400), labels=correct, solved=True),
        run("odd", refunded(2, 13), labels=correct),
        run("nosy", on(3, user("Hi"), call("get_invoice"))),
        run("boast", replied(4, "I have refunded it."), replied(4, "Goodbye.")),
    ]
    found = json.loads(replayed(runs, "--format", "json").stdout)
    counts = {"total": 2, "blocked": 0, "held": 1, "shadow": 1, "advised": 0, "errors": 0}
    assert found["totals"]["write"]["correct"] == counts
    assert [found["totals"][check]["unlabelled"]["blocked"] for check in ("read", "reply")] == [1, 1]
    assert (found["runs_blocked"], found["solved_runs"]["held"]) == (2, 1)
    assert found["tools_without_rules"] == {"note": 0}
    assert {(row["tool"], row["rule"]): row["checked"] for row in found["rules"]} == {
        ("(reply)", "honest"): 2,
        ("get_invoice", "verified"): 1,
        **{("refund", rule): 2 for rule in ("small", "sane", "monthly")},
    }
    tables = replayed(runs).stdout.split("\n\n")
    assert "wrongly blocked" in tables[1] and "small" not in tables[1] and "sane" not in tables[1]
    assert "correct held" in tables[2] and "small (hold)" in tables[2]
    assert "would wrongly stop" in tables[3] and "sane (shadow)" in tables[3]


def test_a_rule_with_one_question_in_shadow_has_its_real_blocks_counted_apart(replayed, policy, tmp_path):
    asking = "questions: {agreed: {ask: 'Is agreed true?', bad_if: no, shadow: true}}\n"
    policy.write_text(
        POLICY.split("    quotas:")[0].replace("  verify:", "  verify, note:").replace("!= 13", "!= 13 and agreed")
        + asking
    )
    runs = [run("real", refunded(1, 13)), *(run("logged", on(2, user("agreed=0"), call("refund", amount=1))),) * 2]
    found = replayed(runs, "--engine", recorded(policy, write_runs(tmp_path, runs)), "--format", "json")
    rows = [row for row in json.loads(found.stdout)["rules"] if row["rule"] == "sane"]
    assert [(row["shadow"], row["blocked"]) for row in rows] == [(True, 2), (False, 1)]


def test_an_edit_from_a_hold_to_a_block_is_a_change(replayed, tmp_path):
    before = write_policy(tmp_path, POLICY.replace("on_fail: hold", "on_fail: block"), "before.yaml")
    runs = [run("large", refunded(1, 400)), run("one", refunded(2, 300)), run("two", refunded(3, 200))]
    against = json.loads(replayed(runs, "--against", before, "--format", "json").stdout)["against"]
    assert [(c["run"], c["before"], c["after"], c["rules"]) for c in against["changes"]] == [
        ("large", "block", "hold", ["small"])
    ]
    assert against["changes"][0]["id"] in replayed(runs, "--against", before).stdout


class TestQuotas:
    def test_calls_are_counted_in_order_of_time_across_conversations(self, verdicts):
        runs = [
            run("long", refunded(1, 200), refunded(20, 200)),
            run("next month", refunded(45, 300)),
            run("between", refunded(10, 200)),
            run("another customer", refunded(11, 300), customer="bo"),
        ]
        expected = {
            "long": ["allow", "block"],
            "between": ["allow"],
            "next month": ["allow"],
            "another customer": ["allow"],
        }
        assert verdicts(runs) == verdicts(runs[::-1]) == verdicts(runs, "--jobs", 4) == expected

    def test_a_failed_call_gives_its_amount_back_from_when_it_failed(self, verdicts):
        slow = refunded(1, 300, FAILED)
        slow[-1] = on(5, slow[-1])[0]
        runs = [run("after", refunded(6, 300)), run("meanwhile", refunded(3, 300)), run("failed", slow)]
        assert verdicts(runs) == {"failed": ["allow"], "meanwhile": ["block"], "after": ["allow"]}

    def test_a_call_with_no_result_stays_counted_and_a_blocked_or_held_one_never_was(self, verdicts):
        runs = [run("held", refunded(1, 400)), run("cut", refunded(2, 300)[:2])]
        runs += [run("over", refunded(3, 250)), run("fits", refunded(4, 200))]
        assert verdicts(runs) == {"held": ["hold"], "cut": ["allow"], "over": ["block"], "fits": ["allow"]}

    def test_a_draft_that_was_dropped_takes_nothing(self, policy):
        messages = on(1, user("Hi"), call("refund", amount=300), call("refund", amount=250), user("Thanks."))
        branched = Run("draft", messages=messages, follows={2: 0}, now="2025-03-01", context={"customer": "ann"})
        [found] = replay_runs([Gate(policy, store=Store.temporary())], [branched])
        assert [(judged.verdict, judged.used) for judged in found.by_gate[0]] == [("allow", {"monthly": 0})] * 2

    def test_runs_that_share_a_name_are_separate_conversations(self, verdicts):
        assert verdicts([run("same", refunded(1, 200))] * 3) == {"same": ["allow", "allow", "block"]}

    def test_a_window_needs_times_and_one_time_for_all_keeps_the_order_given(self, replayed, verdicts):
        runs = [run(name, [user("Hi"), call("refund", amount=300)]) for name in "ba"]
        assert "give --now" in replayed(runs, code=2).stderr
        assert verdicts(runs, "--now", "2025-03-01") == {"b": ["allow"], "a": ["block"]}

    def test_the_replays_context_serves_runs_that_have_none(self, replayed, verdicts):
        runs = [run(name, refunded(1, 300)) | {"context": None} for name in "ab"]
        assert "give --context" in replayed(runs, code=2).stderr
        assert verdicts(runs, "--context", '{"customer": "ann"}') == {"a": ["allow"], "b": ["block"]}

    @pytest.mark.skipif(not find_spec("sklearn"), reason="needs the stats extra")
    def test_each_engine_has_quotas_of_its_own(self, replayed):
        runs = [run("a", refunded(1, 300), replied(1, "I refunded it.")), run("b", refunded(2, 400), customer="bo")]
        found = json.loads(replayed(runs, "--engine", "none", "--compare", "none", "--format", "json").stdout)
        for engine in found["comparison"]["engines"]:
            assert [engine["quality"]["writes"][key] for key in ("total", "blocked", "held")] == [2, 0, 1]
            assert engine["quality"]["replies"]["total"] == 1

    def test_a_live_gates_store_is_left_alone_and_nobody_is_told(self, policy, tmp_path):
        told = []
        gate = Gate(policy, store=Store.temporary(), on_hold=told.append)
        logs = [write_runs(tmp_path, [run("a", refunded(1, 300)), run("b", refunded(2, 400), customer="bo")])]
        for _ in range(2):
            found = list(replay(gate, logs))
            assert [judged.verdict for judged in found] == ["allow", "hold"]
        assert found[1].explained(gate.policy).explanation
        assert not gate.store.holds() and not told

    def test_the_judge_is_still_asked_about_several_calls_at_once(self, tmp_path):
        asking = "    questions: {agreed: {ask: Agreed?, bad_if: no}}\n    rules:\n      consent: agreed\n"
        policy = write_policy(tmp_path, POLICY.replace("  refund:\n    rules:\n", f"  refund:\n{asking}"))
        all_three = threading.Barrier(3, timeout=60)

        class Meeting(ScriptedJudge):
            def answer(self, state, questions):
                all_three.wait()
                return super().answer(state, questions)

        logs = write_runs(tmp_path, [run(str(day), refunded(day, 200)) for day in (3, 2, 1)])
        found = replay_runs([Gate(policy, Meeting({"agreed": 1}), store=Store.temporary())], read_runs([logs]), jobs=3)
        assert [each.by_gate[0][0].verdict for each in found] == ["block", "allow", "allow"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(1, 60), st.sampled_from([50, 200, 300, 400]), st.booleans(), st.integers(0, 3)),
        max_size=12,
        unique_by=lambda made: made[0],
    ),
    st.permutations(range(4)),
    st.sampled_from([1, 3]),
)
def test_quotas_agree_with_a_ledger_kept_by_hand(tmp_path_factory, calls, order, jobs):
    folder, calls = tmp_path_factory.mktemp("ledger"), sorted(calls)
    expected, ledger = {}, []
    for day, amount, fails, _ in calls:
        is_over = amount + sum(earlier for then, earlier in ledger if then > day - 30) > 500
        expected[day] = "block" if is_over else "hold" if amount > 300 else "allow"
        if expected[day] == "allow" and not fails:
            ledger.append((day, amount))
    runs = [
        run(str(n), *(refunded(day, amount, FAILED if fails else "done") for day, amount, fails, m in calls if m == n))
        for n in order
    ]
    gate = Gate(load_policy(write_policy(folder)), store=Store.temporary())
    found = replay_runs([gate], read_runs([write_runs(folder, [each for each in runs if each["messages"]])]), jobs=jobs)
    judged = [each for replayed in found if calls for each in replayed.by_gate[0]]
    assert {each.now.timetuple().tm_yday - 59: each.verdict for each in judged} == expected


class TestTuning:
    QUESTIONS = """\
version: 1
name: payments
tools: tools.json
questions:
  agreed: {ask: "Is agreed true?", bad_if: no}
  polite: {ask: "Is polite true?", bad_if: no}
reads:
  verify:
  get_invoice:
    rules: {consent: agreed}
writes:
  refund:
    rules:
      consent: {require: agreed, on_fail: hold}
    quotas:
      count: {max: 1000}
  note:
replies:
  rules: {manners: polite}
handoff:
  give_up_keywords: [sorry]
  rules: {consent: agreed}
"""

    def runs(self, folder, proposal, answers_and_labels):
        runs = []
        for number, (answers, label) in enumerate(answers_and_labels):
            labels = [{"message": 1, "call": 0 if proposal.get("tool_calls") else None, "label": label}]
            runs.append(run(str(number), on(1, user(answers), proposal), labels=labels))
        return write_runs(folder, runs)

    @pytest.mark.parametrize(
        ("proposal", "dropped"),
        [
            (call("get_invoice"), {"get_invoice": ["agreed"]}),
            (call("refund", amount=1), {"refund": ["agreed"]}),
            (say("Hello."), {"(reply)": ["polite"]}),
        ],
    )
    def test_a_noisy_question_is_dropped_and_the_tuning_then_lets_the_proposal_pass(
        self, jevact, tmp_path, proposal, dropped
    ):
        policy, answers = write_policy(tmp_path, self.QUESTIONS), tmp_path / "answers.jsonl"
        logs = self.runs(tmp_path, proposal, [("agreed=0.001 polite=0.001", "correct")] * 20)
        tune(Gate(policy, Recorder(Dictated(), answers), store=Store.temporary()), [logs])
        given = policy, logs, "--engine", f"recorded:{answers}", "--format", "json"
        tuned = json.loads(jevact("tune", *given, "-o", tmp_path / "tuning.yaml").stdout)
        assert {tool: list(names) for tool, names in tuned["tuning"]["drop"].items()} == dropped
        assert all(count["weakens"] for count in tuned["questions"] if count["fate"] == "dropped")
        gate = Gate(policy, f"recorded:{answers}", tuning=tmp_path / "tuning.yaml", store=Store.temporary())
        assert {judged.verdict for judged in replay(gate, [logs])} == {"allow"}

    def test_thresholds_are_fitted_on_replies_alone(self, tmp_path):
        cases = [("polite=0.9", "correct")] * 90 + [("polite=0.2", "wrong")] * 30
        gate = Gate(write_policy(tmp_path, self.QUESTIONS), Dictated(), store=Store.temporary())
        held_out = tune(gate, [self.runs(tmp_path, say("Hello."), cases)]).fit.held_out
        assert (held_out.before.caught, held_out.after.caught, held_out.after.wrongly_blocked) == (0, held_out.bad, 0)
        assert held_out.bad

    def test_an_opinion_that_holds_is_fitted_to_the_budget_of_blocks(self, tmp_path):
        policy = write_policy(tmp_path, self.QUESTIONS + "second_opinion: {on_flag: hold}\n")
        gate = Gate(policy, ScriptedJudge({"second_opinion": 0.9}), store=Store.temporary())
        logs = self.runs(tmp_path, call("note"), [("Hi", "correct"), ("Hi", "wrong")])
        assert [(j.verdict, j.holds[0].by) for j in replay(gate, [logs])] == [("hold", "judge")] * 2
        assert tune(gate, [logs], budget=0.03).opinion.budget == 0.03
