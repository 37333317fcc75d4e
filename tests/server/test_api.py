"""The routes besides the proxy."""

import re

import jsonschema_rs
import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.errors import JudgeError
from jevact_dsl.testing import ScriptedJudge, call, say
from tests.server.harness import BAD, DESK, GOOD, HISTORY, NOW

QUESTION = {"state": "User: Yes.", "questions": {"agreed": {"type": "noul", "instructions": "Did the user agree?"}}}


@pytest.mark.parametrize("proposal", [GOOD, BAD, say("Hello.")])
def test_check_gives_the_librarys_decision(serve, proposal):
    expected = Gate(load_policy(DESK), ScriptedJudge()).check([*HISTORY, proposal], now=NOW).to_dict()
    assert {**serve(upstream=None).check(proposal), "usage": None} == {**expected, "usage": None}


def test_check_takes_a_clock_and_explains(serve):
    served = serve()
    assert [v["rule"] for v in served.check(GOOD, now="2026-06-01")["violations"]] == ["recent"]
    assert "error" in served.check(GOOD, now="soon")
    assert "error" in served.check(GOOD, now=[1])
    explained = served.check(BAD, explain=True)["explanation"]
    assert {entry["rule"]: entry["outcome"] for entry in explained}["within_total"] == "failed"


def test_gates_share_a_served_judge_while_the_upstream_is_down(serve, upstream):
    judge = ScriptedJudge({"agreed": 0.01})
    judge.context_tokens = 1234
    remote = Gate(load_policy(DESK), f"systemone:{serve(Gate(load_policy(DESK), judge)).url}")
    assert [v.rule for v in remote.check([*HISTORY, GOOD], now=NOW).violations] == ["agreed"]
    Gate(load_policy(DESK), judge).check([*HISTORY, GOOD], now=NOW)
    remote.close()
    assert judge.requests[0] == judge.requests[1]
    assert (remote.judge.context_tokens, upstream.seen) == (1234, [])


@pytest.mark.parametrize(
    ("engine", "body", "status"),
    [
        (ScriptedJudge({"agreed": 0.25}), QUESTION, 200),
        (ScriptedJudge(), {"state": "x"}, 400),
        (ScriptedJudge({"agreed": JudgeError("out of memory")}), QUESTION, 502),
        ("none", QUESTION, 501),
    ],
)
def test_systemone(serve, engine, body, status):
    response = serve(Gate(load_policy(DESK), engine)).http.post("/v1/systemone", json=body)
    assert response.status_code == status
    assert response.json().get("answers") == ({"agreed": {"type": "noul", "noul": 0.25}} if status == 200 else None)


def test_without_an_upstream_the_proxy_says_so(serve):
    assert "--upstream" in serve(upstream=None).chat().json()["error"]["message"]


def test_metrics_count_and_hold_nothing_that_a_client_or_model_wrote(serve, upstream):
    served = serve()
    upstream.script = [BAD, call("made_up"), GOOD]
    served.chat()
    served.http.get("/made_up")
    assert served.metric("jevact_steps_total", outcome="revised") == 1
    assert served.metric("jevact_decisions_total", check="write", verdict="block") == 2
    assert served.metric("jevact_violations_total", rule="within_total", tool="refund", by="code", mode="enforced") == 1
    assert served.metric("jevact_check_seconds_count") == 3
    assert served.metric("jevact_requests_total", route="other", status="404") == 1
    assert "made_up" not in served.http.get("/metrics").text


def test_the_docs_page_loads_only_from_this_server(serve):
    http = serve(key="server-secret").http
    page = http.get("/docs").text
    assert "://" not in page
    assert '"validatorUrl": null' in page
    assert [http.get(path).status_code for path in re.findall(r'(?:src|href)="([^"]+)"', page)] == [200] * 3


def test_the_documented_examples_work_and_fit_their_schemas(serve, upstream):
    served = serve()
    upstream.script = [say("Which one?")]
    paths = served.http.get("/openapi.json").json()["paths"]
    described = {path: item["post"] for path, item in paths.items() if "requestBody" in item.get("post", {})}
    assert len(described) == 3
    assert len(served.http.get("/openapi.json").json()["components"]["securitySchemes"]) == 2
    for path, operation in described.items():
        [example] = operation["requestBody"]["content"]["application/json"]["schema"]["examples"]
        for body, status in ((example, "200"), ({}, "400")):
            schema = operation["responses"][status]["content"]["application/json"]["schema"]
            jsonschema_rs.validate(schema, served.http.post(path, json=body).json())
