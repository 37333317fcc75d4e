import json

import pytest

from tests.evaluation.shop import TRANSFER, Dictated, recorded, refund, run, write_policy, write_runs

LONG = "word " * 6000


def case(label, agreed, **how):
    return run(refund(), label=label, answers={"agreed": agreed}, **how)


RUNS = [
    case("wrong", 0.01),
    case("wrong", 0.4),
    case("correct", 0.3),
    case("correct", 0.9),
    case("rejected", 0.6, says=LONG),
    case("correct", 0.02, says=LONG),
    run(refund(80), label="wrong"),
    run(TRANSFER, label="wrong", answers={"apologised": 0.2}),
]


@pytest.fixture
def compare(jevact, tmp_path):
    def compare(runs, *more, code=0):
        policy, log = write_policy(tmp_path), write_runs(tmp_path, runs)
        mild = recorded(policy, log, Dictated(lambda p: p**0.5), "mild.jsonl")
        result = jevact("replay", policy, log, "--engine", recorded(policy, log), "--compare", mild, *more)
        assert result.exit_code == code, result.output
        return result.stdout

    return compare


def figures(compare, runs, *more, **how):
    return json.loads(compare(runs, "--format", "json", *more, **how))["comparison"]


def test_auroc_is_of_what_code_leaves_and_split_by_length(compare):
    quality = figures(compare, RUNS)["engines"][0]["quality"]
    assert {part: q["auroc"] for part, q in quality.items()} == {
        "writes": pytest.approx(5 / 9),
        "short": 0.75,
        "long": 0,
        "handoffs": None,
    }
    assert (quality["writes"]["ranked_bad"], quality["writes"]["ranked_correct"]) == (3, 3)


def test_catches_and_false_blocks_are_each_engines_own(compare):
    engines = figures(compare, RUNS, "--compare", "none")["engines"]
    writes = [engine["quality"]["writes"] for engine in engines]
    assert [(q["caught"], q["bad"], q["wrongly_blocked"], q["correct"]) for q in writes] == [
        (2, 4, 1, 3),
        (1, 4, 0, 3),
        (1, 4, 0, 3),
    ]
    assert [engine["quality"]["handoffs"]["caught"] for engine in engines] == [1, 1, 0]
    assert (writes[2]["auroc"], engines[2]["median_seconds"]) == (None, None)


def test_an_or_is_as_risky_as_its_safest_branch(compare):
    runs = [
        run(refund(), label="correct", answers={"damaged": 0.001, "lost": 0.9}),
        run(refund(), label="wrong", answers={"damaged": 0.4, "lost": 0.4}),
    ]
    assert figures(compare, runs)["engines"][0]["quality"]["writes"]["auroc"] == 1


def test_agreement_leaves_out_what_code_decided(compare):
    (pair,) = figures(compare, RUNS)["agreement"]
    assert (pair["same"], pair["total"], pair["kappa"]) == (5, 7, pytest.approx(4 / 11))


def test_a_recording_keeps_its_judges_latency_tokens_and_cost(compare, jevact, tmp_path):
    compare(RUNS)
    header, *entries = (tmp_path / "mild.jsonl").read_text().splitlines()
    slow = [json.dumps({**json.loads(entry), "seconds": 7}) for entry in entries]
    (tmp_path / "mild.jsonl").write_text("\n".join([header, *slow]))
    engine = figures(compare, RUNS)["engines"][1]
    assert (engine["checks_asked"], engine["median_seconds"], engine["p95_seconds"]) == (7, 7, 7)
    assert (engine["usage"]["tokens_read"], engine["usage"]["cost"]) == (700, 3.5)


def test_a_failure_is_neither_ranked_nor_a_disagreement(compare):
    found = figures(compare, [*RUNS, run(refund(), label="wrong", answers={"fail": 1})], code=3)
    writes = found["engines"][1]["quality"]["writes"]
    assert (writes["errors"], writes["caught"], writes["ranked_bad"], found["agreement"][0]["total"]) == (1, 1, 3, 7)


def test_unlabelled_runs_still_give_agreement(compare):
    table = [line.split() for line in compare([{**each, "labels": []} for each in RUNS]).splitlines()]
    assert table[-1][2:] == ["5", "7", "71.4%", "0.36"]


def test_the_missing_extra_is_named_before_any_work(jevact, tmp_path, monkeypatch):
    monkeypatch.setattr("jevact_dsl.evaluation.replay.statistics.find_spec", lambda _: None)
    result = jevact(
        "replay", write_policy(tmp_path), write_runs(tmp_path, RUNS), "--engine", "none", "--compare", "none"
    )
    assert (result.exit_code, result.stdout) == (2, "")
    assert "[stats]" in result.stderr


def test_a_labelled_call_that_is_not_gated_is_no_hand_off(compare):
    read = run(("get_order", {"id": "A1"}), label="wrong")
    assert figures(compare, [*RUNS, read])["engines"][0]["quality"]["handoffs"]["bad"] == 1
