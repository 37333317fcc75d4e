"""The HTTP API. Each route's docstring is its entry in the OpenAPI document."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import Receive, Scope, Send

from jevact_dsl import Decision
from jevact_dsl.conversation import read_request
from jevact_dsl.errors import InputError, JudgeError
from jevact_dsl.gate.audit import AuditFile
from jevact_dsl.judge import systemone
from jevact_dsl.providers.api import offered_tools
from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.wire import Json, field
from jevact_dsl.server import descriptions
from jevact_dsl.server.access import require_approver
from jevact_dsl.server.failures import log_store_failure
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import is_large, offloaded
from jevact_dsl.server.proxy import Proxy
from jevact_dsl.server.requests import read_body, read_context, read_conversation_id, read_traceparent
from jevact_dsl.server.responses import json_response
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.store_health import StoreHealth

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_WITHOUT_TOOL_CALLS = (
    "/v1/embeddings",
    "/v1/moderations",
    "/v1/responses/input_tokens",
    "/v1/responses/compact",
    "/v1/messages/count_tokens",
)


@dataclass
class Routes:
    """The handlers of the routes, with what they share."""

    gates: Gates
    settings: Settings
    counts: Metrics
    audit: AuditFile | None
    store_health: StoreHealth | None
    proxy: Proxy | None = None
    """Set while the server runs, if it has an upstream."""

    def add_to(self, app: FastAPI) -> None:
        for path, handler, description in (
            ("/v1/chat/completions", self.chat_completions, descriptions.CHAT),
            ("/v1/responses", self.responses, descriptions.RESPONSES),
            ("/v1/messages", self.messages, descriptions.MESSAGES),
        ):
            app.post(path, openapi_extra=description)(handler)
        app.post("/v1/check", openapi_extra=descriptions.CHECK)(self.check)
        app.post("/v1/systemone", openapi_extra=descriptions.SYSTEMONE)(self.systemone)
        app.get("/v1/models")(self.models)
        app.get("/v1/models/{model:path}", include_in_schema=False)(self.pass_through)
        for path in _WITHOUT_TOOL_CALLS:
            app.post(path)(self.pass_through)
        app.get("/healthz")(self.health)
        app.head("/healthz", include_in_schema=False)(self.health)
        app.get("/metrics", response_class=Response)(self.metrics)
        app.api_route("/{path:path}", methods=_METHODS, include_in_schema=False)(self.refuse)

    async def gated(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The three gated routes, as an application of their own."""
        await self._proxy.answer(scope)(scope, receive, send)

    @property
    def _proxy(self) -> Proxy:
        if self.proxy is None:
            raise Failure(404, "no_upstream", "this server was started without --upstream")
        return self.proxy

    async def chat_completions(self, request: Request) -> Response:
        """OpenAI's Chat Completions, gated. A blocked proposal is dropped, and the model is asked again."""
        return self._proxy.answer(request.scope)

    async def responses(self, request: Request) -> Response:
        """OpenAI's Responses API, gated in the same way. The request must hold the whole conversation."""
        return self._proxy.answer(request.scope)

    async def messages(self, request: Request) -> Response:
        """Anthropic's Messages API, gated in the same way."""
        return self._proxy.answer(request.scope)

    async def check(self, request: Request) -> Response:
        """Judges the last message of a conversation. A block or a hold has the status 200 too: read `verdict`."""
        scope = request.scope
        body = await offloaded(scope, partial(read_body, scope))
        messages, now, context = read_request(body, "the request")
        vouched, named = read_context(scope), read_conversation_id(scope)
        approved = self._approved(scope, field(body, "approved"))
        explain = field(body, "explain") is True
        gate = await self.gates.for_tools(offered_tools(body) if isinstance(body, dict) else [])
        options = {
            "now": self.settings.now if now is None else now,
            "context": context if vouched is None else vouched,
            "conversation_id": field(body, "conversation_id") if named is None else named,
            "approved": approved,
            "traceparent": read_traceparent(scope),
            "explain": explain,
        }
        if is_large(scope):
            decision = await offloaded(scope, partial(gate.check, messages, **options))
        else:
            decision = await gate.acheck(messages, **options)
        log_store_failure(decision)
        self.counts.count_decision(decision, self.gates.current.policy)
        return await offloaded(scope, partial(_decision_response, decision, explain))

    def _approved(self, scope: Scope, given: Any) -> list[str]:
        if given is None or given == []:
            return []
        if self.settings.has_keys:
            require_approver(scope, self.settings, "`approved`")
        if not (isinstance(given, list) and all(isinstance(id, str) for id in given)):
            raise InputError("`approved` must be a list of the ids of holds")
        return given

    async def systemone(self, request: Request) -> Response:
        """Puts questions to this server's judge, for gates with the engine `systemone:URL`."""
        asked = await offloaded(request.scope, lambda: systemone.read_request(read_body(request.scope)))
        judge = self.gates.current.judge
        if not judge.scopes:
            raise Failure(501, "no_judge", f"this server's engine, {judge.name}, answers no questions")
        try:
            reply = await judge.aanswer(asked.state, asked.questions)
            body = asked.reply_body(reply, judge.name)
        except JudgeError:
            self.counts.count_judge_error()
            raise
        self.counts.count_usage(reply.usage)
        return json_response(body)

    async def models(self, request: Request) -> Response:
        """The upstream's models. With no upstream, or the header `X-Jevact-Models: judge`, this server's judge."""
        if self.proxy is None or request.headers.get("x-jevact-models") == "judge":
            return json_response(systemone.models_body(self.gates.current.judge))
        return await self.pass_through(request)

    async def pass_through(self, request: Request) -> Response:
        """Goes to the upstream unchecked, since it cannot give a tool call."""
        if ".." in request.scope["path"].split("/"):
            return await self.refuse(request)
        return self._proxy.relay(request.scope)

    async def health(self) -> Response:
        """Answers once the policy and the judge are loaded. `stale` is true while the policy on disk cannot be.

        While the audit log cannot be written or the store cannot be used, `status` is `audit_failing` or
        `store_failing`, with HTTP 503 except in shadow. With a store, `holds` is how many wait for a person.
        """
        gate = self.gates.current
        report: Json = {
            "status": "ok",
            "policy": gate.policy.name,
            "digest": gate.policy.digest,
            "stale": self.gates.problem is not None,
        }
        if self.store_health:
            report["holds"] = await self.store_health.pending_holds()
            if report["holds"] is None:
                report["status"] = "store_failing"
        if self.audit_is_failing():
            report["status"] = "audit_failing"
        # In shadow every request is still served, so a load balancer must keep sending them.
        return json_response(report, 200 if report["status"] == "ok" or gate.shadow else 503)

    def audit_is_failing(self) -> bool:
        return self.audit is not None and self.audit.is_failing()

    async def metrics(self) -> Response:
        """In Prometheus's text format."""
        if self.store_health:
            pending = await self.store_health.pending_holds()
            self.counts.store_failing.set(pending is None)
            if pending is not None:
                self.counts.holds_pending.set(pending)
        return Response(generate_latest(self.counts.registry), media_type=CONTENT_TYPE_LATEST)

    async def refuse(self, request: Request) -> Response:
        message = (
            "jevact does not gate this route, so it does not pass it on. Use POST /v1/chat/completions, /v1/responses "
            "or /v1/messages. The base URL ends in /v1 for OpenAI's clients, and not for Anthropic's; /docs lists the "
            "other routes"
        )
        raise Failure(404, "route_not_gated", message)


def _decision_response(decision: Decision, explain: bool) -> Response:
    explained = {"explanation": [entry.to_dict() for entry in decision.explanation]} if explain else {}
    return json_response(decision.to_dict() | explained)
