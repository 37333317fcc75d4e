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


def closed(schema):
    """The schema with every key that it does not list forbidden, except where it says that there may be more."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    forbidden = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return forbidden | {key: closed(part) for key, part in schema.items()}


def assert_described(document, described, body):
    schema = described["content"]["application/json"]["schema"]
    jsonschema_rs.validate(closed({**schema, "components": document["components"]}), body)


def post_as_described(served, path, body):
    document = served.http.get("/openapi.json").json()
    response = served.http.post(path, json=body)
    assert_described(document, document["paths"][path]["post"]["responses"][str(response.status_code)], response.json())
    return response


def example_of(operation):
    return operation["requestBody"]["content"]["application/json"]["example"]


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/check", "/v1/systemone"]
)
def test_the_documented_examples_work_and_fit_their_schemas(serve, upstream, path):
    served = serve()
    upstream.script = [say("Which one?")]
    document = served.http.get("/openapi.json").json()
    operation = document["paths"][path]["post"]
    assert_described(document, operation["requestBody"], example_of(operation))
    assert post_as_described(served, path, example_of(operation)).status_code == 200
    assert post_as_described(served, path, {}).status_code == 400
    assert len(document["components"]["securitySchemes"]) == 2


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_the_other_gated_routes_describe_their_examples_and_errors(serve, path):
    served = serve()
    document = served.http.get("/openapi.json").json()
    operation = document["paths"][path]["post"]
    assert_described(document, operation["requestBody"], example_of(operation))
    assert post_as_described(served, path, []).status_code == 400


def test_the_example_of_a_check_is_a_write_that_the_airlines_rules_decide(serve):
    served = serve(Gate(load_policy("airline"), "none"))
    example = example_of(served.http.get("/openapi.json").json()["paths"]["/v1/check"]["post"])
    decision = post_as_described(served, "/v1/check", example).json()
    assert (decision["check"], decision["verdict"]) == ("write", "block")
    assert [violation["rule"] for violation in decision["violations"]] == ["looked_up"]


@pytest.mark.parametrize("engine", [ScriptedJudge({"agreed": 0.01}), ScriptedJudge({"agreed": JudgeError("down")})])
@pytest.mark.parametrize("proposal", [GOOD, BAD, call("made_up"), say("Hello.")])
def test_every_key_of_a_decision_is_described(serve, engine, proposal):
    served = serve(Gate(load_policy(DESK), engine, audit=[].append))
    decision = post_as_described(served, "/v1/check", {"messages": [*HISTORY, proposal], "explain": True}).json()
    assert set(decision) == set(
        served.http.get("/openapi.json").json()["components"]["schemas"]["CheckReply"]["properties"]
    )


@pytest.mark.parametrize(("script", "outcome"), [([BAD, GOOD], "revised"), ([BAD] * 3, "refused")])
def test_every_key_of_the_proxys_report_is_described(serve, upstream, script, outcome):
    upstream.script = script
    reply = post_as_described(serve(), "/v1/chat/completions", {"model": "m", "messages": HISTORY})
    assert reply.json()["jevact"]["outcome"] == outcome
