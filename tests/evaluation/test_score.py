import gzip
import json
import random
import sys
from itertools import combinations
from statistics import fmean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl.evaluation.scores import pass_all, pass_any


def lines(outcomes, **fields):
    """`{"a": "101"}` is task a, solved in its first and third trials."""
    return [
        json.dumps({"task": task, "trial": trial, "solved": mark == "1", **fields})
        for task, marks in outcomes.items()
        for trial, mark in enumerate(marks)
    ]


@pytest.fixture
def log(tmp_path):
    def write(rows):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        path.write_text("\n".join(lines(rows) if isinstance(rows, dict) else rows) + "\n")
        return path

    return write


@pytest.fixture
def score(jevact):
    def run(*arguments, exit_code=0, stdin=None):
        result = jevact("score", *arguments, "--format", "json", stdin=stdin)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout), result.stderr

    return run


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_the_estimators_are_the_mean_over_every_subset(runs, data):
    k = data.draw(st.integers(1, len(runs)))
    assert pass_any(len(runs), sum(runs), k) == pytest.approx(fmean(map(any, combinations(runs, k))))
    assert pass_all(len(runs), sum(runs), k) == pytest.approx(fmean(map(all, combinations(runs, k))))


def test_scores_are_fractions_by_k(score, log):
    result, errors = score(log({"a": "111", "b": "100", "c": "000"}))
    assert result["pass@k"] == pytest.approx({"1": 4 / 9, "2": 5 / 9, "3": 2 / 3})
    assert result["pass^k"] == pytest.approx({"1": 4 / 9, "2": 1 / 3, "3": 1 / 3})
    assert (result["tasks"], result["runs"], result["problems"], errors) == (3, 9, 0, "")


def test_thousands_of_runs_of_one_task_neither_overflow_nor_flood(score, log):
    result, _ = score(log({"a": "10" * 1500}))
    assert list(result["pass^k"]) == [*map(str, range(1, 11)), "3000"]
    assert result["pass^k"]["2"] == pytest.approx(1500 * 1499 / (3000 * 2999))


def test_a_task_with_few_runs_caps_k_unless_it_is_left_out(score, log):
    path = log({"a": "110", "b": "0"})
    result, errors = score(path)
    assert result["pass@k"] == pytest.approx({"1": 1 / 3})
    assert "k stops at 1" in errors
    result, errors = score(path, "-k", 3, "-k", 1)
    assert result["pass@k"] == pytest.approx({"1": 2 / 3, "3": 1})
    assert "left out 1 run " in errors


def test_runs_of_different_agents_are_not_attempts_by_one(score, log):
    path = log(lines({"a": "11"}, agent="strong") + lines({"a": "00"}, agent="weak"))
    result, _ = score(path)
    assert result["pass^k"] == result["pass@k"] == {"1": 0.5, "2": 0.5}
    assert score(path, "--agent", "strong")[0]["pass^k"] == {"1": 1, "2": 1}


def test_tasks_of_different_domains_are_different_tasks(score, jevact, log, tmp_path):
    for domain, reward in (("airline", 1), ("retail", 0)):
        runs = [{"task_id": task, "reward_info": {"reward": reward}} for task in "1122"]
        results = {"info": {"environment_info": {"domain_name": domain}}, "simulations": runs}
        (tmp_path / f"{domain}.json").write_text(json.dumps(results))
    assert score(tmp_path)[0]["pass^k"] == {"1": 0.5, "2": 0.5}
    assert "no task in common" in jevact("score", tmp_path / "airline.json", tmp_path / "retail.json").stderr
    result, _ = score(log({"1": "1", "2": "0"}), tmp_path / "airline.json")
    assert (result["difference"]["pass@k"], result["unpaired_tasks"]) == ({"1": 0.5}, 0)


def test_every_format_gives_the_same_scores(score, log, tmp_path):
    rewards = [(7, 1.0), (7, 0.5), (8, 1.0), (8, 0.9999999)]
    tau = [{"task_id": task, "reward": reward, "traj": []} for task, reward in rewards]
    tau2 = {"simulations": [{"task_id": str(task), "reward_info": {"reward": reward}} for task, reward in rewards]}
    (tmp_path / "tau.json").write_text(json.dumps(tau, indent=2))
    (tmp_path / "tau2.json.gz").write_bytes(gzip.compress(json.dumps(tau2).encode()))
    ours = lines({"7": "10", "8": "11"})
    expected, _ = score(log(ours))
    assert expected["pass^k"] == {"1": 0.75, "2": 0.5}
    assert score(tmp_path / "tau.json")[0] == score(tmp_path / "tau2.json.gz")[0] == expected
    assert score("-", stdin="\ufeff" + "\r\n\r\n".join(ours))[0] == expected


def test_bad_lines_are_reported_and_counted_and_the_rest_is_scored(score, log):
    path = log([*lines({"a": "10"}), "{oops", '{"solved": true}', '{"task": "a", "messages": []}'])
    result, errors = score(path, exit_code=2)
    assert (result["pass@k"]["1"], result["runs"], result["problems"]) == (0.5, 2, 3)
    assert f"{path}:3: not JSON" in errors
    assert f"{path}:4: the run has no `task`" in errors
    assert f"{path}:5: the run has no `solved`" in errors


def test_a_repeated_run_is_pointed_out(score, log):
    assert "counted 1 run with the id" in score(log(lines({"a": "1"}, id="x") * 2))[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", 3], "has 3 runs"),
        (["--agent", "x"], "no run by the agent 'x'"),
        ([{"b": "1"}], "no task in common"),
        (["absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_nothing_to_score_is_an_error(jevact, log, arguments, message):
    result = jevact("score", log({"a": "10"}), *(log(item) if isinstance(item, dict) else item for item in arguments))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_difference_is_paired_by_task(score, log):
    """Each task gains exactly one run in four, so pairing leaves no doubt although the tasks differ widely."""
    before = {"a": "0000", "b": "1000", "c": "1100", "d": "1110", "only": "0000"}
    after = {"d": "1111", "c": "1110", "b": "1100", "a": "1000"}
    result, errors = score(log(before), log(after))
    assert result["baseline"]["pass@k"]["1"] == 0.375
    assert result["difference"]["pass@k"]["1"] == 0.25
    assert result["interval"]["pass@k"]["1"] == [0.25, 0.25]
    assert (result["tasks"], result["unpaired_tasks"]) == (4, 1)
    assert "left out 1 task" in errors


def test_the_interval_is_seeded_and_agrees_with_the_normal_one(score, log):
    chance = random.Random(1)
    before, after = ({f"t{n}": "".join(chance.choices("01", k=3)) for n in range(200)} for _ in range(2))
    first, second = log(before), log(after)
    result, _ = score(first, second)
    gains = [(after[task].count("1") - before[task].count("1")) / 3 for task in before]
    margin = 1.96 * stdev(gains) / len(gains) ** 0.5
    assert result["interval"]["pass^k"]["1"] == pytest.approx([fmean(gains) - margin, fmean(gains) + margin], abs=0.004)
    assert score(log(lines(before)[::-1]), second)[0] == result
    assert score(first, second, "--seed", 5)[0]["interval"] != result["interval"]


def test_without_scipy_only_the_interval_is_missing(score, log, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.stats", None)
    result, errors = score(log({"a": "0", "b": "0"}), log({"a": "1", "b": "0"}), exit_code=2)
    assert (result["difference"]["pass@k"], result["interval"]) == ({"1": 0.5}, None)
    assert '".[stats]"' in errors


def test_one_task_has_a_difference_and_no_interval(jevact, log):
    result = jevact("score", log({"a": "0"}), log({"a": "1"}))
    assert result.stdout.splitlines()[-1].split() == ["pass^1", "0.0%", "100.0%", "+100.0", "none"]
    assert (result.exit_code, "at least two tasks" in result.stderr) == (2, True)


def test_real_tau2_results(score, shared):
    path = shared / "corpus/native/tau2-airline.json"
    rewards = [run["reward_info"]["reward"] for run in json.loads(path.read_text())["simulations"]]
    assert score(path)[0]["pass^k"] == pytest.approx({"1": fmean(reward == 1 for reward in rewards)})
