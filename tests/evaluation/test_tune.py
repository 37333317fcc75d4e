import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, load_policy
from jevact_dsl.errors import JudgeError
from jevact_dsl.evaluation.replay.replaying import replay
from jevact_dsl.evaluation.tuning import tune
from jevact_dsl.judge.tuning import Tuning, dump_tuning, load_tuning
from tests.evaluation.shop import CANCEL, POLICY, TRANSFER, Dictated, recorded, refund, run, write_policy, write_runs

NO = 0.01


def runs_of(count, call, **how):
    return [run(call, **how) for _ in range(count)]


@pytest.fixture
def tuned(tmp_path):
    def tuned(runs, policy=POLICY, tuning=None, **how):
        gate = Gate(load_policy(write_policy(tmp_path, policy)), engine=Dictated(), tuning=tuning)
        return tune(gate, [write_runs(tmp_path, runs)], **how)

    return tuned


def dropped(result):
    return {tool: list(questions) for tool, questions in result.tuning.drop.items()}


class TestQuestions:
    @pytest.mark.parametrize(("flagged", "drops"), [(3, {}), (4, {"refund": ["agreed"]})])
    def test_over_a_tenth_is_dropped_for_that_tool_alone(self, tuned, flagged, drops):
        runs = runs_of(flagged, refund(), answers={"agreed": NO}) + runs_of(30 - flagged, refund())
        assert dropped(tuned(runs + runs_of(30, CANCEL))) == drops

    def test_one_branch_of_an_or_may_rightly_be_no(self, tuned):
        assert dropped(tuned(runs_of(30, refund(), answers={"damaged": NO}))) == {}

    def test_each_rule_that_a_drop_weakens_is_named(self, tuned):
        policy = POLICY.replace("      consent: agreed\n  cancel", "      consent: agreed or lost\n  cancel")
        result = tuned(runs_of(30, refund(), answers={"damaged": NO, "lost": NO}), policy)
        assert {c.question: c.weakens for c in result.questions} == {
            "damaged": ["cause"],
            "lost": ["cause", "consent"],
            "agreed": [],
        }

    def test_choices_and_questions_that_are_bad_if_yes(self, tuned):
        result = tuned(runs_of(20, CANCEL, answers={"rude": 0.99, "wish": 0.99}))
        assert dropped(result) == {"cancel": ["rude", "wish"]}

    def test_with_labels_only_correct_calls_count(self, tuned):
        runs = runs_of(20, refund(), answers={"agreed": NO}, label="wrong") + runs_of(25, refund(), label="correct")
        runs += runs_of(20, refund(), answers={"agreed": NO})
        assert dropped(tuned(runs)) == {}
        assert dropped(tuned([{**each, "labels": []} for each in runs])) == {"refund": ["agreed"]}

    def test_too_few_cases_drop_nothing_and_say_so(self, tuned):
        runs = runs_of(19, refund(), answers={"agreed": NO})
        assert dropped(tuned(runs)) == {}
        assert "refund has 19" in tuned(runs).notes[0]
        assert dropped(tuned(runs, min_cases=19)) == {"refund": ["agreed"]}

    def test_an_agent_stuck_on_one_call_is_one_case(self, tuned):
        result = tuned([run(*[refund()] * 30, answers={"agreed": NO}), *runs_of(25, refund())])
        assert (result.questions[0].flagged, result.questions[0].of, dropped(result)) == (1, 26, {})

    def test_an_earlier_tuning_hides_nothing(self, tuned):
        earlier = Tuning(drop={"refund": {"agreed": "old", "lost": "old"}})
        assert dropped(tuned(runs_of(20, refund(), answers={"agreed": NO}), tuning=earlier)) == {"refund": ["agreed"]}

    def test_a_failure_is_no_flag_and_many_stop_the_tuning(self, tuned):
        result = tuned(runs_of(3, refund(), answers={"fail": 1}) + runs_of(30, refund()))
        assert (result.judge_failures, result.questions[0].flagged, result.questions[0].of) == (3, 0, 30)
        with pytest.raises(JudgeError, match="server is down"):
            tuned(runs_of(5, refund(), answers={"fail": 1}) + runs_of(30, refund()))


class TestSteps:
    @pytest.mark.parametrize(("times", "drops"), [(2, []), (3, ["apologise"])])
    def test_open_on_over_a_twentieth_of_solved_runs(self, tuned, times, drops):
        runs = runs_of(times, TRANSFER, answers={"apologised": 0.3}, solved=True)
        runs += runs_of(40 - times, TRANSFER, solved=True) + runs_of(40, TRANSFER, look=False, solved=False)
        assert list(tuned(runs).tuning.drop_steps) == drops

    def test_only_the_first_hand_off_counts(self, tuned):
        each = run(TRANSFER, solved=True)
        each["messages"] += run(TRANSFER, answers={"apologised": 0.1})["messages"]
        result = tuned([each] * 20)
        assert [(count.open, count.of) for count in result.steps] == [(0, 20), (0, 20)]

    def test_too_few_hand_offs(self, tuned):
        result = tuned(runs_of(8, TRANSFER, look=False, solved=True))
        assert result.tuning.drop_steps == {}
        assert "the logs have 8" in result.notes[0]


def labelled(seed, correct, wrong, p_yes, tasks=30):
    """`p_yes(random, is_wrong)` gives a call's answers."""
    draws = random.Random(seed)
    labels = ["correct"] * correct + ["wrong"] * wrong
    return [
        run(refund(), label=label, task=draws.randrange(tasks), answers=p_yes(draws, label == "wrong"))
        for label in labels
    ]


def leaning(centre_correct, centre_wrong, spread=0.7):
    def p_yes(draws, is_wrong):
        return {
            "agreed": round(1 / (1 + math.exp(-draws.gauss(centre_wrong if is_wrong else centre_correct, spread))), 6)
        }

    return p_yes


class TestThresholds:
    def test_a_judge_that_leans_to_yes_is_made_to_catch(self, tuned):
        result = tuned(labelled(0, 150, 60, leaning(5, 1)))
        held_out = result.fit.held_out
        assert result.tuning.calibration.intercept < 0
        assert held_out.before.caught == 0
        assert held_out.after.caught >= 0.9 * held_out.bad
        assert held_out.after.wrongly_blocked <= 2

    def test_a_judge_that_cries_wolf_is_brought_within_budget(self, tuned):
        fitted_on = tuned(labelled(0, 300, 60, leaning(-1.8, -6))).fit.fitted_on
        assert fitted_on.before.wrongly_blocked > 0.02 * fitted_on.correct >= fitted_on.after.wrongly_blocked
        assert fitted_on.after.caught >= 0.9 * fitted_on.bad

    def test_one_noisy_question_does_not_silence_the_others(self, tuned):
        def p_yes(draws, is_wrong):
            noise = 1e-4 if draws.random() < 0.05 else 0.99
            return {"agreed": 0.02 if is_wrong else 0.99, "damaged": noise, "lost": noise}

        result = tuned(labelled(1, 200, 40, p_yes))
        assert result.tuning.thresholds.keys() & {"damaged", "lost"}
        assert (result.fit.held_out.after.caught, result.fit.held_out.after.wrongly_blocked) == (
            result.fit.held_out.bad,
            0,
        )
        assert result.fit.silenced == ["damaged", "lost"]

    def test_thresholds_that_do_well_stay(self, tuned):
        result = tuned(labelled(0, 100, 30, leaning(8, -8)))
        assert (result.tuning.threshold, result.tuning.calibration) == (None, None)
        assert "they stay" in result.notes[-1]

    def test_a_threshold_in_the_policy_is_fitted_too(self, tuned):
        policy = POLICY.replace('agreed true?", bad_if: no', 'agreed true?", bad_if: no, threshold: 0.999')
        held_out = tuned(labelled(0, 150, 60, leaning(5, 1)), policy).fit.held_out
        assert held_out.after.caught >= 0.9 * held_out.bad

    @pytest.mark.parametrize(("correct", "wrong", "tasks"), [(60, 40, 30), (150, 8, 30), (150, 40, 1)])
    def test_too_few_labels_fit_nothing(self, tuned, correct, wrong, tasks):
        result = tuned(labelled(0, correct, wrong, leaning(5, 1), tasks))
        assert (result.fit, result.tuning.threshold) == (None, None)
        assert "Too few labelled writes" in result.notes[-1]

    def test_held_out_tasks_have_no_say(self, tuned, monkeypatch):
        from jevact_dsl.evaluation.tuning import procedure

        splits, split = [], procedure.split_by_task
        monkeypatch.setattr(procedure, "split_by_task", lambda *given: splits.append(split(*given)) or splits[-1])
        runs = labelled(0, 150, 60, leaning(5, 1))
        first = tuned(runs)
        held_out = {case.task[1] for case in splits[0][1]}
        for each in runs:
            if str(each["task"]) in held_out:
                each["messages"][0]["content"] = "agreed=0.000001"
        second = tuned(runs)
        assert second.tuning == first.tuning
        assert second.fit.held_out.after.wrongly_blocked == second.fit.held_out.correct

    @settings(max_examples=6)
    @given(st.integers(0, 1000), st.sampled_from([0.03, 0.1]))
    def test_the_figures_are_the_gates_own_and_within_budget(self, tmp_path_factory, seed, budget):
        def p_yes(draws, is_wrong):
            return {
                name: round(draws.betavariate(1 if is_wrong else 3, 1), 4) for name in ("agreed", "damaged", "lost")
            }

        folder = tmp_path_factory.mktemp("tune")
        policy, runs = load_policy(write_policy(folder)), write_runs(folder, labelled(seed, 80, 40, p_yes))
        result = tune(Gate(policy, engine=Dictated()), [runs], budget=budget, seed=seed)
        result.write(folder / "t.yaml")
        gate = Gate(policy, engine=Dictated(), tuning=folder / "t.yaml")
        blocked = [judged.label for judged in replay(gate, [runs]) if judged.verdict == "block"]
        one, other = result.fit.fitted_on, result.fit.held_out
        assert blocked.count("wrong") == one.after.caught + other.after.caught
        assert blocked.count("correct") == one.after.wrongly_blocked + other.after.wrongly_blocked
        assert one.after.wrongly_blocked <= budget * one.correct


class TestCommand:
    RUNS = runs_of(10, refund(), answers={"agreed": NO}) + runs_of(15, refund())

    @pytest.fixture
    def files(self, tmp_path):
        policy, runs = write_policy(tmp_path), write_runs(tmp_path, self.RUNS)
        return policy, runs, "--engine", recorded(policy, runs)

    def test_it_writes_a_file_that_replay_applies(self, jevact, files, tmp_path):
        result = jevact("tune", *files, "-o", tmp_path / "t.yaml")
        assert result.exit_code == 0
        assert "Dropping agreed weakens the rule consent of refund." in result.stdout
        assert load_tuning(tmp_path / "t.yaml") == Tuning(
            engine="dictated", policy="shop", drop={"refund": {"agreed": "failed a rule on 10 of 25 calls (40.0%)"}}
        )
        assert files[0].read_text() == POLICY

        def blocked(*more):
            return json.loads(jevact("replay", *files, "--format", "json", *more).stdout)["runs_blocked"]

        assert (blocked(), blocked("--tuning", tmp_path / "t.yaml")) == (10, 0)
        kept = [line for line in (tmp_path / "t.yaml").read_text().splitlines() if "agreed" not in line]
        (tmp_path / "t.yaml").write_text("\n".join(kept))
        assert blocked("--tuning", tmp_path / "t.yaml") == 10

    def test_a_profile_may_name_the_file_before_it_exists(self, jevact, files, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "jevact.yaml").write_text(f"engines:\n  edge: {{engine: '{files[-1]}', tuning: edge.yaml}}\n")
        result = jevact("tune", *files[:3], "edge", "-o", "edge.yaml", "--format", "json")
        assert list(json.loads(result.stdout)["tuning"]["drop"]["refund"]) == ["agreed"]

    def test_a_judge_that_is_down_leaves_the_old_file(self, jevact, files, tmp_path):
        (tmp_path / "t.yaml").write_text(earlier := dump_tuning(Tuning(threshold=0.9)))
        write_runs(tmp_path, runs_of(25, refund(), says="Not recorded."))
        assert jevact("tune", *files, "-o", tmp_path / "t.yaml").exit_code == 3
        assert (tmp_path / "t.yaml").read_text() == earlier

    def test_a_bad_line_is_reported_after_tuning_on_the_rest(self, jevact, files, tmp_path):
        write_runs(tmp_path, [*self.RUNS, "{"])
        result = jevact("tune", *files, "-o", tmp_path / "t.yaml")
        assert (result.exit_code, bool(load_tuning(tmp_path / "t.yaml").drop)) == (2, True)
        assert "runs.jsonl:26" in result.stderr

    def test_only_an_earlier_tuning_is_overwritten(self, jevact, files, tmp_path):
        (tmp_path / "notes.yaml").write_text("mine: 1")
        codes = [jevact("tune", *files, "-o", tmp_path / name).exit_code for name in ("t.yaml", "t.yaml", "notes.yaml")]
        assert (codes, (tmp_path / "notes.yaml").read_text()) == ([0, 0, 2], "mine: 1")

    def test_the_policy_is_never_overwritten(self, jevact, files):
        assert jevact("tune", *files, "-o", files[0]).exit_code == 2
        assert files[0].read_text() == POLICY

    @pytest.mark.parametrize("budget", ["2", "0", "nan", "some"])
    def test_a_budget_is_a_share(self, jevact, files, tmp_path, budget):
        assert "like 2% or 0.02" in jevact("tune", *files, "-o", tmp_path / "t", "--budget", budget).stderr

    def test_the_held_out_figures_are_printed(self, jevact, tmp_path):
        policy, runs = write_policy(tmp_path), write_runs(tmp_path, labelled(0, 70, 30, leaning(5, 1)))
        result = jevact(
            "tune", policy, runs, "--engine", recorded(policy, runs), "-o", tmp_path / "t", "--budget", "5%"
        )
        assert all(text in result.stdout for text in ("held out:", "budget 5%", "Threshold: ", "Calibration: slope"))
