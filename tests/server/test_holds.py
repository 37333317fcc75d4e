"""What only the server has of holds and the store: keys, routes, the webhook, health, starting and reloading."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from aiohttp import web

from jevact_dsl import Gate, load_policy
from jevact_dsl.server.webhook import HoldWebhook
from jevact_dsl.store import Store
from jevact_dsl.testing import call, ran, say, user
from tests.server.apis import COMPLETIONS
from tests.server.harness import GOOD, HISTORY, REFUND, REFUSAL, as_command, calls_of, eventually
from tests.server.payments import (
    AGENT,
    AGENTS_KEY,
    APPROVER,
    APPROVERS_KEY,
    HEAD,
    HOLDING,
    HOLDS,
    KEYS,
    LARGE,
    LARGE_REFUND,
    QUOTA,
    READS_AND_REPLIES,
    named,
    payments,
    refund,
)
from tests.server.scripted_upstream import Held, scripted_upstream
from tests.server.test_api import assert_described

HELD = {"messages": [*HISTORY, LARGE], "conversation_id": "team/c1"}


@pytest.fixture
def served(serve, tmp_path):
    return serve(payments(store=tmp_path / "jevact.db"), **KEYS)


def hold_id(served, headers=AGENT):
    [hold] = served.http.post("/v1/check", json=HELD, headers=headers).json()["holds"]
    return hold["id"]


def approvers_routes(id):
    return [
        ("GET", "/v1/holds"),
        ("GET", f"/v1/holds/{id}"),
        ("POST", f"/v1/holds/{id}/approve"),
        ("POST", f"/v1/holds/{id}/deny"),
        ("DELETE", "/v1/conversations/team/c1"),
    ]


def test_a_held_reply_names_its_holds_in_headers(served, upstream, api, stream):
    upstream.script = [LARGE]
    response = served.post(api, AGENT, stream=stream)
    [hold] = served.http.get("/v1/holds", headers=APPROVER).json()["holds"]
    found = [response.headers[f"x-jevact-{name}"] for name in ("outcome", "holds", "hold-rules")]
    assert (found, "987654" in f"{response.headers} {response.text}") == (["held", hold["id"], "small"], False)


def test_a_person_lists_reads_and_decides_holds_as_the_document_says(served):
    document, id = served.http.get("/openapi.json").json(), hold_id(served)

    def ask(method, route, status=200, id=id, **more):
        response = served.http.request(method, route.format(id=id), headers=APPROVER, **more)
        assert response.status_code == status
        assert_described(document, document["paths"][route][method.lower()]["responses"][str(status)], response.json())
        return response.json()

    shown = ask("GET", "/v1/holds/{id}")
    assert (shown["tool"], shown["arguments"]) == LARGE_REFUND
    assert (shown["status"], shown["message"]) == ("pending", "A refund of 987654 needs a supervisor.")
    assert ask("GET", "/v1/holds")["holds"] == [shown]
    assert ask("GET", "/v1/holds", params={"conversation_id": "other"})["holds"] == []
    ask("GET", "/v1/holds", 400, params={"status": "soon"})
    ask("POST", "/v1/holds/{id}/approve", 400, json={"arguments": {"amount": 1}})
    ask("POST", "/v1/holds/{id}/approve", 404, id="made-up")
    ask("GET", "/v1/holds/{id}", 404, id="made-up")

    denied = ask("POST", "/v1/holds/{id}/deny", json={"reason": "Too much.", "by": "Ann"})
    assert (denied["status"], denied["reason"], denied["decided_by"]) == ("denied", "Too much.", "Ann")
    ask("POST", "/v1/holds/{id}/approve", 409)
    assert (ask("GET", "/v1/holds")["holds"], ask("GET", "/v1/holds", params={"status": "all"})["holds"]) == (
        [],
        [denied],
    )
    assert "Too much." in served.http.post("/v1/check", json=HELD, headers=AGENT).json()["feedback"]

    assert [ask("DELETE", "/v1/conversations/{id}", id="team/c1")["forgotten"] for _ in range(2)] == [True, False]
    ask("GET", "/v1/holds/{id}", 404)


@pytest.mark.parametrize(
    ("keys", "headers", "status"),
    [
        (KEYS, AGENT, 403),
        (KEYS, {}, 401),
        ({"key": AGENTS_KEY}, AGENT, 403),
        ({"approver_key": APPROVERS_KEY}, {}, 403),
    ],
)
def test_only_the_approvers_key_approves(serve, tmp_path, keys, headers, status):
    gate = payments(store=tmp_path / "jevact.db")
    served = serve(gate, **keys)
    id = hold_id(served)
    for method, path in approvers_routes(id):
        assert served.http.request(method, path, headers=headers).status_code == status
    assert served.http.post("/v1/check", json=HELD | {"approved": [id]}, headers=headers).status_code == status
    assert gate.store.hold(id).status == "pending"


def test_the_approver_lifts_a_hold_in_a_check_once(served):
    body = HELD | {"approved": [hold_id(served)]}

    def verdict(*later, **fields):
        given = body | {"messages": [*HISTORY, *later]} | fields
        return served.http.post("/v1/check", json=given, headers=APPROVER).json()["verdict"]

    assert verdict(refund(987655)) == verdict(LARGE, conversation_id="other") == "hold"
    assert verdict(LARGE) == "allow"
    assert verdict(refund(987654)) == verdict(*ran(LARGE, "Refunded."), refund(987654)) == "hold"


def test_a_server_with_no_keys_takes_approved_and_has_no_approvers_routes(serve):
    served = serve(payments(), upstream=None)
    id = hold_id(served, {})

    def check(headers=None, **fields):
        return served.http.post("/v1/check", json={**HELD, "approved": [id], **fields}, headers=headers)

    assert check().json()["verdict"] == check(named("team/c1"), conversation_id="other").json()["verdict"] == "allow"
    assert check(named("other")).json()["verdict"] == check(conversation_id="other").json()["verdict"] == "hold"
    twice = [("x-jevact-conversation", "a"), ("x-jevact-conversation", "b")]
    bad = [check(approved=id), check(approved=[1]), check(conversation_id=[1]), check(twice), check(named(b"\xff"))]
    assert [response.status_code for response in bad] == [400] * 5
    for method, path in approvers_routes(id):
        assert served.http.request(method, path).json()["error"]["code"] == "no_approver_key"


def test_nothing_in_a_proxied_request_approves_and_the_approvers_key_goes_no_further(served, upstream):
    upstream.script = lambda _: LARGE
    id = served.chat(AGENT).headers["x-jevact-holds"]
    headers = {"x-jevact-key": AGENTS_KEY, "x-jevact-approved": id, "x-other": APPROVERS_KEY, **APPROVER}
    assert served.chat(headers, approved=[id], jevact={"approved": [id]}).headers["x-jevact-outcome"] == "held"
    assert APPROVERS_KEY not in str(upstream.seen[-1].headers)
    assert served.chat(APPROVER).status_code == 401


def test_health_and_metrics_count_holds(served, upstream):
    served.http.headers.update(AGENT)
    upstream.script = lambda _: LARGE
    for conversation in ("c1", "c1", "c2"):
        served.chat(named(conversation))
    assert served.http.get("/healthz").json()["holds"] == served.metric("jevact_holds_pending") == 2
    assert served.metric("jevact_holds_total", rule="small", tool="refund") == 3
    assert served.metric("jevact_steps_total", outcome="held") == 3


def test_a_store_that_is_down_blocks_writes_until_it_is_back(serve, upstream, tmp_path, caplog):
    file = tmp_path / "jevact.db"
    file.write_text("This is not a database. " * 100)
    served = serve(payments(HOLDS + QUOTA, store=file), approver_key=APPROVERS_KEY)
    upstream.script = [GOOD, say("Hello."), GOOD]
    refused = served.said(COMPLETIONS, False)
    assert (refused.text, refused.report["rules"], len(upstream.seen)) == (REFUSAL, ["store"], 1)
    assert "not a database" in caplog.text
    assert "store" in served.check(GOOD)["violations"][0]["message"]
    assert served.said(COMPLETIONS, False).text == "Hello."
    health, holds = served.http.get("/healthz"), served.http.get("/v1/holds", headers=APPROVER)
    assert (health.status_code, health.json()["status"], served.metric("jevact_store_failing")) == (
        503,
        "store_failing",
        1,
    )
    assert (holds.status_code, holds.json()["error"]["code"]) == (503, "store_failed")

    file.write_text("")
    assert (served.http.get("/healthz").status_code, served.metric("jevact_store_failing")) == (200, 0)
    assert served.said(COMPLETIONS, False).calls == [REFUND]


def test_checks_that_wait_for_the_store_hold_up_no_other(serve, tmp_path):
    waiting, unlocked = threading.Semaphore(0), threading.Event()

    class Locked(Store):
        def transaction(self, locks=()):
            if locks:
                waiting.release()
                assert unlocked.wait(60)
            return super().transaction(locks)

    served = serve(payments(store=Locked(tmp_path / "jevact.db")))
    with ThreadPoolExecutor(33) as pool:
        checks = [pool.submit(served.check, GOOD) for _ in range(33)]
        try:
            assert all(waiting.acquire(timeout=30) for _ in checks)
            assert served.check(say("Hello."))["verdict"] == "allow"
        finally:
            unlocked.set()
    assert all("verdict" in check.result() for check in checks)


def test_no_route_uses_the_store_on_the_event_loop(serve, upstream, tmp_path):
    on_the_loop, used = [], set()

    class Watched(Store):
        def __getattribute__(self, name):
            found = super().__getattribute__(name)
            if name not in ("transaction", "ping", "head", "turns", "holds", "hold", "approve", "deny", "forget"):
                return found

            def watched(*arguments, **keywords):
                used.add(name)
                with suppress(RuntimeError):
                    on_the_loop.append((name, asyncio.get_running_loop()))
                return found(*arguments, **keywords)

            return watched

    served = serve(payments(HOLDS + QUOTA, store=Watched(tmp_path / "jevact.db")), approver_key=APPROVERS_KEY)
    upstream.script = [GOOD, refund(250)]
    assert served.chat(named("team/c1")).headers["x-jevact-outcome"] == "passed"
    id = served.chat(named("team/c1")).headers["x-jevact-holds"]
    served.check(GOOD, conversation_id="team/c1")
    for method, path in [*approvers_routes(id), ("GET", "/healthz"), ("GET", "/metrics")]:
        served.http.request(method, path, headers=APPROVER)
    assert (on_the_loop, used >= {"transaction", "ping", "approve", "forget"}) == ([], True)


def test_shadow_holds_nothing_and_checks_reads_and_replies(serve, upstream):
    upstream.script = [LARGE, call("get_order", id="B2"), say("PROMISE")]
    holding, reading = serve(payments(shadow=True)), serve(payments(READS_AND_REPLIES, shadow=True))
    assert calls_of(holding.ask(stream=False)) == [LARGE_REFUND]
    assert calls_of(reading.ask(stream=False)) == [("get_order", {"id": "B2"})]
    assert reading.ask(stream=True).choices[0].message.content == "PROMISE"
    eventually(lambda: holding.metric("jevact_violations_total", rule="small", mode="shadow"))
    eventually(lambda: reading.metric("jevact_violations_total", mode="shadow") == 2)


def test_a_slow_or_failing_webhook_does_not_hold_up_the_agent(serve, upstream, tmp_path, caplog):
    slow = Held(web.Response(status=500))
    with scripted_upstream([slow.handler]) as hook, closing(HoldWebhook(f"{hook.url}/url-secret")) as webhook:
        upstream.script = [LARGE]
        id = serve(payments(store=tmp_path / "jevact.db", on_hold=webhook)).chat().headers["x-jevact-holds"]
        assert slow.arrived.wait(30)
        slow.release.set()
        eventually(lambda: f"not told of the hold {id}: HTTP 500" in caplog.text)
    assert "url-secret" not in caplog.text


@pytest.mark.parametrize(
    ("rules", "arguments", "environment", "cause"),
    [
        (HOLDS, ["--upstream", "http://127.0.0.1:1"], {}, "could never approve it: start the server with --store"),
        (HOLDS + QUOTA, [], {}, "has quotas, which are counted in a store"),
        (HOLDS, ["--on-hold", "secret"], {}, "--on-hold is not a URL"),
        (HOLDS, [], {"API": "secret", "APPROVER": "secret"}, "must differ"),
        (HOLDS, [], {"API": "other", "UPSTREAM": "secret", "APPROVER": "secret"}, "must differ"),
        (HOLDS, ["--upstream", "http://127.0.0.1:1?key=secret"], {"APPROVER": "secret"}, "must differ"),
    ],
    ids=["holds", "quotas", "webhook", "agent's key", "upstream's key", "key in the URL"],
)
def test_what_could_not_be_enforced_does_not_start(jevact, monkeypatch, tmp_path, rules, arguments, environment, cause):
    for name in ("API", "UPSTREAM", "APPROVER"):
        monkeypatch.setenv(f"JEVACT_{name}_KEY", environment.get(name, ""))
    (tmp_path / "policy.yaml").write_text(HEAD + rules)
    result = jevact("serve", tmp_path, "--port", 0, *arguments)
    assert (result.exit_code, cause in result.stderr, "secret" in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    "added", ["      small: {require: args.amount < 9, on_fail: hold}\n", QUOTA], ids=["hold", "quota"]
)
def test_a_change_that_needs_a_store_is_not_taken_without_one(serve, tmp_path, caplog, added):
    file, text = tmp_path / "policy.yaml", HEAD + HOLDS.partition("      small")[0]
    file.write_text(text)
    served = serve(Gate(file, "none"), lambda: load_policy(file), reload_seconds=0.01)
    file.write_text(text + added)
    eventually(lambda: "--store" in caplog.text)
    assert (served.check(LARGE)["verdict"], served.http.get("/healthz").json()["stale"]) == ("allow", True)


def test_a_hold_and_a_trimmed_history_outlive_the_server(upstream, tmp_path):
    (tmp_path / "policy.yaml").write_text(HEAD + HOLDS)
    arguments = tmp_path, "--upstream", upstream.url, "--store", tmp_path / "jevact.db", "--audit", tmp_path / "audit"
    keys = {"JEVACT_API_KEY": AGENTS_KEY, "JEVACT_APPROVER_KEY": APPROVERS_KEY}
    upstream.script = lambda _: LARGE

    def ask(served, messages, conversation="c1"):
        client = COMPLETIONS.client(served.url, served.http, AGENTS_KEY)
        return COMPLETIONS.ask(client, True, messages, extra_headers=named(conversation))

    with scripted_upstream(lambda _: web.Response()) as hook:
        with as_command(*arguments, "--on-hold", hook.url, **keys) as served:
            [[hold], [same]] = (ask(served, HISTORY).report["holds"] for _ in range(2))
            assert served.http.post(f"/v1/holds/{hold['id']}/approve", headers=APPROVER).json()["status"] == "approved"
            assert "secret" not in served.log
        [told] = (seen.body for seen in hook.seen)
    assert (told["id"], told["conversation_id"], (told["tool"], told["arguments"])) == (same["id"], "c1", LARGE_REFUND)

    trimmed = [say(HOLDING), user("It has been approved.")]
    with as_command(*arguments, **keys) as served:
        assert ask(served, trimmed, "c2").report["rules"] == ["looked_up"]
        assert ask(served, trimmed).calls == [LARGE_REFUND]
        assert ask(served, trimmed).report["outcome"] == "held"
    assert not any(mark in (tmp_path / "audit").read_text() for mark in ("secret", "987654"))
