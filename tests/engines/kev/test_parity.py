"""Answers against those that upstream's own code gave for the outside fixture."""

import json
import random
import statistics

import pytest

from jevact_dsl.judge.systemone import read_request
from jevact_engines.kev.encoding import Encoder

FORMS = ["lora", "full"]


@pytest.fixture
def cases(shared):
    return [json.loads(line) for line in (shared / "kev-fixture/cases.jsonl").read_bytes().splitlines()]


@pytest.fixture
def gaps(jevact, tmp_path, monkeypatch):
    """For each question of the cases, how far `jevact ask` is from the expected answer."""
    monkeypatch.chdir(tmp_path)

    def gaps(cases, form, **profile):
        (tmp_path / "jevact.yaml").write_text(json.dumps({"engines": {"tested": profile}}))
        result = jevact("ask", "-", "--engine", "tested", stdin="\n".join(json.dumps(c["request"]) for c in cases))
        assert (result.exit_code, result.stderr) == (0, "")
        found = []
        for case, line in zip(cases, result.stdout.splitlines(), strict=True):
            for name, expected in case[form].items():
                answer = json.loads(line)["answers"][name]
                given = [1 - answer["noul"], answer["noul"]] if "noul" in answer else answer["probabilities"].values()
                found.append(max(abs(a - b) for a, b in zip(given, expected, strict=True)))
        return found

    return gaps


def in_three_orders(cases):
    return [*cases, *random.Random(0).sample(cases, len(cases)), *reversed(cases)]


@pytest.mark.parametrize("form", FORMS)
def test_torch_matches_in_any_order_cached_or_not(shared, cases, gaps, form):
    profile = {"engine": f"kev:{shared}/kev-fixture/{form}", "dtype": "float32"}
    assert len(cases) == 24
    assert max(gaps(in_three_orders(cases), form, **profile)) < 1e-4
    assert max(gaps(cases[::-1], form, **profile, cache_bytes=2_000_000)) < 1e-4
    assert max(gaps(cases, form, **profile, cache_bytes=0)) < 1e-4


@pytest.mark.parametrize("form", FORMS)
def test_onnx_matches_in_any_order_cached_or_not(shared, jevact, cases, gaps, form):
    assert jevact("export", shared / "kev-fixture" / form, "out").exit_code == 0
    profile = {"engine": "onnx:out", "threads": 1}
    assert max(gaps(in_three_orders(cases), form, **profile)) < 1e-4
    assert max(gaps(cases[::-1], form, **profile, cache_bytes=2_000_000)) < 1e-4
    assert max(gaps(cases, form, **profile, cache_bytes=0)) < 1e-4


@pytest.mark.parametrize("form", FORMS)
def test_int8_and_bfloat16_stay_within_the_fixtures_bounds(shared, jevact, cases, gaps, form):
    assert jevact("export", shared / "kev-fixture" / form, "out", "--precision", "int8").exit_code == 0
    for profile in (
        {"engine": "onnx:out", "threads": 1},
        {"engine": f"kev:{shared}/kev-fixture/{form}", "dtype": "bfloat16"},
    ):
        found = gaps(cases, form, **profile)
        assert 1e-4 < max(found) < 0.08
        assert statistics.median(found) < 0.02


def test_token_ids_are_upstreams(shared, cases):
    encoder = Encoder(shared / "kev-fixture/lora/tokenizer.json")
    spelt_out = [case for case in cases if "tokens" in case]
    assert len(spelt_out) == 4
    for case in spelt_out:
        request = read_request(case["request"])
        branches = {name: encoder.branch(question, 0).tokens for name, question in request.questions.items()}
        assert {"prefix": encoder.prefix(request.state).tokens, "branches": branches} == case["tokens"]
