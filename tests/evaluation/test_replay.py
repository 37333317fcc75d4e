import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl import Gate, load_policy
from jevact_dsl.evaluation.replay.replaying import replay, sample_runs
from jevact_dsl.logs.runs import Problem, Run
from jevact_dsl.testing import ScriptedJudge
from tests.evaluation.shop import (
    CANCEL,
    NOW,
    POLICY,
    TRANSFER,
    Dictated,
    looked_up,
    proposal,
    recorded,
    refund,
    run,
    write_policy,
    write_runs,
)

NO_TOTAL = run(refund(), label="rejected", id="blind")
NO_TOTAL["messages"][2]["content"] = json.dumps({"id": "A1", "placed": "2025-03-01"})
MIXED = [
    run(refund(), label="correct", id="fine", solved=True),
    run(refund(80), label="wrong", id="too-much", solved=False),
    run(refund(90), label="correct", id="false-block", solved=True),
    run(refund(70), label="unclear", id="unclear"),
    NO_TOTAL,
    run(TRANSFER, label="wrong", id="early", look=False),
    run(TRANSFER, label="correct", id="late"),
]
CLOCKLESS = POLICY.replace("      in_time: date(now) - bought.placed <= days(30)\n", "")


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path)


@pytest.fixture
def replayed(jevact, policy, tmp_path):
    def replayed(runs, *arguments, engine="none", code=0):
        result = jevact("replay", policy, write_runs(tmp_path, runs), "--engine", engine, *arguments)
        assert result.exit_code == code, result.output
        return result

    return replayed


def summary(result):
    return json.loads(result.stdout)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def rule(found, name):
    return next(row for row in found["rules"] if row["rule"] == name)


def words(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_totals_are_by_check_and_label(replayed):
    totals = summary(replayed(MIXED, "--format", "json"))["totals"]
    counts = {(check, label): (c["blocked"], c["total"]) for check in totals for label, c in totals[check].items()}
    assert counts == {
        ("write", "wrong"): (1, 1),
        ("write", "rejected"): (0, 1),
        ("write", "correct"): (1, 2),
        ("write", "unclear"): (1, 1),
        ("handoff", "wrong"): (1, 1),
        ("handoff", "correct"): (0, 1),
    }


def test_each_rule_has_its_catches_false_blocks_and_unknowns(replayed):
    table = words(replayed(MIXED))
    assert ["rule", "caught", "wrongly", "blocked", "unscored", "alone", "unknown"] in table
    assert ["within_total", "1", "1", "1", "3", "1"] in table
    assert ["look_up", "1", "0", "0", "1", "0"] in table
    assert ["writes", "correct", "1", "2", "50.0%"] in table


def test_unlabelled_logs_show_blocks_and_those_in_solved_runs(replayed):
    table = words(replayed([{**each, "labels": []} for each in MIXED]))
    assert ["rule", "blocked", "in", "solved", "runs", "alone", "unknown"] in table
    assert ["within_total", "3", "1", "3", "1"] in table
    assert ["writes", "unlabelled", "3", "5", "60.0%"] in table


def test_a_label_counts_however_it_is_typed(replayed):
    assert ["writes", "wrong", "1", "1", "100.0%"] in words(replayed([run(refund(80), label=" Wrong")]))


def test_a_call_is_judged_on_its_own_account(replayed):
    calls = [("get_order", {"id": "A1"}), refund(80), refund(5)]
    found = lines(replayed([run(*calls, label=[None, "wrong", "correct"], id="r")], "--decisions", "-"))
    assert [(d["run"], d["message"], d["call"], d["tool"], d["verdict"], d["label"]) for d in found] == [
        ("r", 3, 1, "refund", "block", "wrong"),
        ("r", 3, 2, "refund", "allow", "correct"),
    ]
    assert [(v["rule"], v["message"]) for v in found[0]["violations"]] == [("within_total", "Order A1 cost 50.")]


def test_a_later_result_does_not_reach_an_earlier_call(replayed):
    messages = [{"role": "user", "content": "Hi"}, proposal(refund())]
    messages += [{"role": "tool", "tool_call_id": "c0", "content": "ok"}, *looked_up(), proposal(refund())]
    assert [d["verdict"] for d in lines(replayed([{"now": NOW, "messages": messages}], "--decisions", "-"))] == [
        "block",
        "allow",
    ]


def test_responses_items_are_placed_as_labels_place_them(replayed):
    calls = [{"type": "function_call", "call_id": n, "name": "cancel", "arguments": n} for n in ('{"id": "A"}', "{")]
    each = {"now": NOW, "messages": [{"role": "user", "content": "Hi"}, *calls]}
    found = lines(replayed([{**each, "labels": [{"message": 2, "call": 0, "label": "wrong"}]}], "--decisions", "-"))
    assert [(d["message"], d["call"], d["label"], d["verdict"]) for d in found] == [
        (1, 0, None, "allow"),
        (2, 0, "wrong", "block"),
    ]


def test_a_labelled_call_that_is_not_gated_stays_in_the_totals(replayed):
    found = summary(replayed([run(("get_order", {"id": "A1"}), label="wrong")], "--format", "json"))
    assert found["totals"] == {
        "none": {"wrong": {"total": 1, "blocked": 0, "advised": 0, "errors": 0, "held": 0, "shadow": 0}}
    }


def test_a_rule_in_shadow_is_counted_but_blocks_nothing(replayed, tmp_path):
    write_policy(tmp_path, POLICY.replace("      within_total:\n", "      within_total:\n        shadow: true\n"))
    found = summary(replayed(MIXED, "--format", "json"))
    assert found["totals"]["write"]["wrong"]["blocked"] == 0
    assert (rule(found, "within_total")["shadow"], rule(found, "within_total")["caught"]) == (True, 1)


def test_text_that_gives_up_is_a_proposal(tmp_path):
    text = POLICY.replace("  tools: [transfer]\n", "  tools: [transfer]\n  give_up_keywords: [cannot help]\n")
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    messages += [{"role": "user", "content": "Help"}, {"role": "assistant", "content": "I cannot help."}]
    gate = Gate(load_policy(write_policy(tmp_path, text)), engine=ScriptedJudge({"giving_up": 0.9, "solved": 0.1}))
    (judged,) = replay(gate, [write_runs(tmp_path, [messages])], now=NOW)
    assert (judged.place, judged.tool, judged.verdict) == ((3, None), None, "block")


class TestClock:
    def test_the_logs_time_is_used_unless_now_is_given(self, replayed):
        runs = [run(refund()), run(refund(), now="2025-06-01")]
        assert [d["verdict"] for d in lines(replayed(runs, "--decisions", "-"))] == ["allow", "block"]
        assert [d["verdict"] for d in lines(replayed(runs, "--decisions", "-", "--now", NOW))] == ["allow", "allow"]

    def test_each_message_has_its_own_time(self, replayed):
        each = run(refund(), now=None)
        each["messages"][0]["timestamp"], each["messages"][-1]["timestamp"] = NOW, "2025-06-01T00:00"
        assert lines(replayed([each], "--decisions", "-"))[0]["verdict"] == "block"

    def test_old_runs_are_never_judged_by_today(self, replayed):
        result = replayed([run(refund(), now=None)] * 49 + [looked_up()], code=2)
        assert result.stdout == ""
        assert "--now" in result.stderr
        assert "47 more runs" in result.stderr

    def test_code_that_reads_no_clock_needs_no_time(self, replayed, tmp_path):
        write_policy(tmp_path, CLOCKLESS)
        assert lines(replayed([run(refund(80), now=None)], "--decisions", "-"))[0]["verdict"] == "block"

    def test_a_judge_needs_the_time_as_it_reads_dates(self, tmp_path):
        gate = Gate(load_policy(write_policy(tmp_path, CLOCKLESS)), engine=Dictated())
        (found,) = replay(gate, [write_runs(tmp_path, [run(refund(), now=None)])])
        assert "--now" in found.message

    def test_an_unreadable_time_is_named(self, replayed):
        assert "runs.jsonl:2" in replayed([run(refund()), run(refund(), now="soon")], code=2).stderr
        assert "soon" in replayed([run(refund())], "--now", "soon", code=2).stderr


class TestFaults:
    def test_a_bad_line_is_reported_and_the_rest_judged(self, replayed):
        result = replayed([MIXED[0], "{oops", {"messages": 7}, MIXED[1]], "--format", "json", code=2)
        assert [problem["line"] for problem in summary(result)["problems"]] == [2, 3]
        assert summary(result)["runs"] == 2
        assert "runs.jsonl:2: not JSON" in result.stderr

    def test_a_judges_failure_is_never_a_catch(self, replayed, policy, tmp_path):
        runs = [run(refund(), label="wrong", answers=answers) for answers in ({"fail": 1}, {"agreed": 0.01})]
        engine = recorded(policy, write_runs(tmp_path, runs))
        found = summary(
            replayed([*runs, "{"], "--format", "json", "--decisions", tmp_path / "d", engine=engine, code=3)
        )
        assert found["totals"]["write"]["wrong"] == {
            "total": 2,
            "blocked": 1,
            "advised": 0,
            "errors": 1,
            "held": 0,
            "shadow": 0,
        }
        assert sum(row["caught"] for row in found["rules"]) == 1
        first = json.loads((tmp_path / "d").read_text().splitlines()[0])
        assert (first["verdict"], first["violations"]) == ("error", [])
        assert first["judge_error"]

    def test_a_missing_context_is_not_a_catch(self, replayed, tmp_path):
        write_policy(
            tmp_path,
            POLICY.replace("cause: damaged", "cause: context.customer == 'C1' or damaged")
            + "context: {customer: str}\n",
        )
        runs = [run(refund(), label="wrong"), run(refund(), label="wrong", context={"customer": "C1"})]
        result = replayed(runs, "--format", "json", code=2)
        assert summary(result)["totals"]["write"]["wrong"] == {
            "total": 1,
            "blocked": 0,
            "advised": 0,
            "errors": 0,
            "held": 0,
            "shadow": 0,
        }
        assert "`context`" in result.stderr

    @pytest.mark.parametrize("option", ["--decisions", "--report"])
    @pytest.mark.parametrize("target", ["runs.jsonl", "other.jsonl", "policy.yaml", "tools.json", "no/where", "."])
    def test_an_output_never_replaces_a_log_or_the_policy(self, replayed, tmp_path, option, target):
        write_runs(tmp_path, MIXED)
        write_runs(tmp_path, MIXED, "other.jsonl")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        replayed(MIXED, option, tmp_path / target, code=2)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before

    @pytest.mark.parametrize("option", ["--decisions", "--report"])
    def test_nor_any_file_but_an_earlier_output(self, replayed, tmp_path, option):
        (tmp_path / "policy_test.yaml").write_text("tests: []")
        replayed(MIXED, option, tmp_path / "policy_test.yaml", code=2)
        assert (tmp_path / "policy_test.yaml").read_text() == "tests: []"
        replayed(MIXED, option, tmp_path / "out")
        replayed(MIXED[1:2], option, tmp_path / "out")
        assert "false-block" not in (tmp_path / "out").read_text()

    def test_a_replay_that_cannot_start_leaves_the_earlier_decisions(self, replayed, tmp_path):
        replayed(MIXED, "--decisions", tmp_path / "d.jsonl")
        replayed(MIXED, "--decisions", tmp_path / "d.jsonl", "--now", "soon", code=2)
        assert len((tmp_path / "d.jsonl").read_text().splitlines()) == len(MIXED)

    def test_nor_the_answers_that_it_replays(self, replayed, policy, tmp_path):
        engine = recorded(policy, write_runs(tmp_path, MIXED))
        replayed(MIXED, "--decisions", tmp_path / "answers.jsonl", engine=engine, code=2)
        assert "jevact_recording" in (tmp_path / "answers.jsonl").read_text()

    def test_an_earlier_output_is_replaced_even_by_nothing(self, replayed, tmp_path):
        replayed(MIXED, "--decisions", tmp_path / "d.jsonl")
        replayed([run(("get_order", {"id": "A1"}))], "--decisions", tmp_path / "d.jsonl")
        assert (tmp_path / "d.jsonl").read_text() == ""

    def test_a_tools_name_cannot_act_on_the_terminal(self, replayed):
        result = replayed([run(("\x1b[2J[red]\nwrites  wrong", {}), label="wrong")])
        assert "\\x1b[2J[red]\\nwrites  wrong: 1 checked" in result.stdout


class TestAgainst:
    def test_it_lists_the_verdicts_that_an_edit_changes(self, replayed, tmp_path):
        old = POLICY.replace("<= bought.total", "<= 85 and args.amount > 10")
        result = replayed(MIXED, "--against", write_policy(tmp_path, old, "old.yaml"), "--format", "json")
        changes = summary(result)["against"]["changes"]
        assert [(c["run"], c["before"], c["after"], c["rules"]) for c in changes] == [
            ("fine", "block", "allow", ["within_total"]),
            ("too-much", "allow", "block", ["within_total"]),
            ("unclear", "allow", "block", ["within_total"]),
            ("blind", "block", "allow", ["within_total"]),
        ]

    def test_what_one_policy_does_not_gate_it_allows(self, replayed, tmp_path):
        old = write_policy(tmp_path, "version: 1\ntools: tools.json\nreads: ['*']\n", "old.yaml")
        assert (
            "4 now blocked (2 wrong, 1 correct, 1 unclear), 0 now allowed" in replayed(MIXED, "--against", old).stdout
        )

    def test_a_judge_that_wavers_changes_no_verdict(self, replayed, policy, monkeypatch):
        answers = iter([0.01] * 3 + [0.99] * 3)
        judge = Dictated(lambda _: next(answers))
        monkeypatch.setattr("jevact_dsl.judge.registry._start", lambda *_: judge)
        found = summary(replayed(MIXED[:1], "--against", policy, "--format", "json"))
        assert (found["against"]["changes"], found["runs_blocked"], judge.asked) == ([], 1, 3)


class TestSample:
    def test_a_seed_fixes_the_sample(self, replayed):
        runs = [run(refund(), id=n) for n in range(40)]

        def drawn(seed):
            return [d["run"] for d in lines(replayed(runs, "--decisions", "-", "--sample", 5, "--seed", seed))]

        assert len(drawn(1)) == 5
        assert drawn(1) == drawn(1) != drawn(2)

    @given(st.lists(st.booleans(), max_size=30), st.integers(1, 30), st.integers(0, 9))
    def test_it_keeps_order_and_every_problem_and_grows_by_adding(self, is_run, count, seed):
        found = [Run(f"{n:02}") if ok else Problem("f", n, "bad") for n, ok in enumerate(is_run)]
        small, large = ([r.id for r in sample_runs(found, n, seed) if isinstance(r, Run)] for n in (count, count + 1))
        assert small == sorted(small)
        assert len(small) == min(count, sum(is_run))
        assert set(small) <= set(large)
        assert len(list(sample_runs(found, count, seed))) == len(small) + is_run.count(False)


def test_jobs_change_nothing(replayed):
    runs = [*MIXED, "{"] * 5
    one, several = (replayed(runs, "--decisions", "-", "--jobs", jobs, code=2).output for jobs in (1, 4))
    assert one == several


def test_a_recorded_replay_is_exact(replayed, policy, tmp_path):
    runs = [run(CANCEL, answers={"wish": 0.99}), run(refund(), answers={"agreed": 0.2})]
    engine = recorded(policy, write_runs(tmp_path, runs))
    first = replayed(runs, "--decisions", "-", "--record", tmp_path / "again", engine=engine)
    assert [d["verdict"] for d in lines(first)] == ["block", "allow"]
    assert replayed(runs, "--decisions", "-", engine=f"recorded:{tmp_path / 'again'}").stdout == first.stdout


def test_gzip_on_standard_input(jevact, policy):
    data = gzip.compress(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, MIXED)).encode())
    assert summary(jevact("replay", policy, "-", "--engine", "none", "--format", "json", stdin=data))["runs"] == 7


def test_a_terminal_gets_a_progress_bar_and_stdout_only_the_result(policy, tmp_path):
    terminal, other_end = pty.openpty()
    command = [Path(sys.executable).with_name("jevact"), "replay", policy, write_runs(tmp_path, MIXED)]
    result = subprocess.run(
        [*command, "--engine", "none", "--format", "json"],
        stdout=subprocess.PIPE,
        stderr=other_end,
        env={**os.environ, "TERM": "xterm"},
        check=True,
    )
    os.close(other_end)
    shown = b""
    with os.fdopen(terminal, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends it with EIO.
        while chunk := screen.read(65536):
            shown += chunk
    assert b"7/7" in shown
    assert summary(result)["runs"] == 7


@pytest.mark.parametrize("domain", ["airline", "telecom"])
def test_native_benchmark_results(jevact, shared, domain):
    results = shared / "corpus" / "native" / f"tau2-{domain}.json"
    found = summary(jevact("replay", domain, results, "--engine", "none", "--now", NOW, "--format", "json"))
    assert found["runs"] == len(json.loads(results.read_text())["simulations"])
    assert found["totals"]["write"]["unlabelled"]["total"] > 0
