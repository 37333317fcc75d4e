"""The approver's routes, on which holds are decided. Each route's docstring is its entry in the OpenAPI document."""

from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ValidationError

from jevact_dsl.errors import InputError
from jevact_dsl.providers.failures import Failure
from jevact_dsl.server import descriptions
from jevact_dsl.server.access import require_approver
from jevact_dsl.server.api_models import Approval, Denial, HoldsQuery
from jevact_dsl.server.offloading import BODY, in_thread
from jevact_dsl.server.requests import read_body
from jevact_dsl.server.responses import json_response
from jevact_dsl.server.settings import Settings
from jevact_dsl.store import Store, UnknownHoldError

_Model = TypeVar("_Model", bound=BaseModel)


@dataclass
class HoldRoutes:
    """The handlers of the routes that need the approver's key."""

    store: Store | None
    settings: Settings

    def add_to(self, app: FastAPI) -> None:
        app.get("/v1/holds", openapi_extra=descriptions.LIST_HOLDS)(self.list_holds)
        app.get("/v1/holds/{id}", openapi_extra=descriptions.SHOW_HOLD)(self.show_hold)
        app.post("/v1/holds/{id}/approve", openapi_extra=descriptions.APPROVE)(self.approve)
        app.post("/v1/holds/{id}/deny", openapi_extra=descriptions.DENY)(self.deny)
        app.delete("/v1/conversations/{id:path}", openapi_extra=descriptions.FORGET)(self.forget)

    async def list_holds(self, request: Request) -> Response:
        """The holds that wait for a person, or those of another status."""
        store = self._store_for(request)
        query = _validated(HoldsQuery, dict(request.query_params))
        status = None if query.status == "all" else query.status
        holds = await in_thread(
            request.scope, partial(store.holds, status, conversation=query.conversation_id, limit=query.limit)
        )
        return json_response({"holds": [hold.to_dict() for hold in holds]})

    async def show_hold(self, request: Request) -> Response:
        """One hold, with the exact call and why it is held."""
        store = self._store_for(request)
        hold = await in_thread(request.scope, partial(store.hold, request.path_params["id"]))
        if hold is None:
            raise UnknownHoldError
        return json_response(hold.to_dict())

    async def approve(self, request: Request) -> Response:
        """Lets the held call pass once, when the agent proposes it again. Every other rule is judged afresh then."""
        store = self._store_for(request)
        given = _body(Approval, request)
        hold = await in_thread(request.scope, partial(store.approve, request.path_params["id"], by=given.by))
        return json_response(hold.to_dict())

    async def deny(self, request: Request) -> Response:
        """Blocks the held call. When the agent proposes it again, its model is told so, with the reason."""
        store = self._store_for(request)
        given = _body(Denial, request)
        hold = await in_thread(
            request.scope, partial(store.deny, request.path_params["id"], reason=given.reason, by=given.by)
        )
        return json_response(hold.to_dict())

    async def forget(self, request: Request) -> Response:
        """Deletes a conversation's turns and holds. What it has used of a quota stays counted."""
        store = self._store_for(request)
        forgotten = await in_thread(request.scope, partial(store.forget, request.path_params["id"]))
        return json_response({"forgotten": forgotten})

    def _store_for(self, request: Request) -> Store:
        require_approver(request.scope, self.settings, "this route")
        if self.store is None:
            raise Failure(404, "no_store", "this server was started without --store")
        return self.store


def _body(model: type[_Model], request: Request) -> _Model:
    return _validated(model, read_body(request.scope) if request.scope[BODY] else {})


def _validated(model: type[_Model], given: object) -> _Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        place = f"`{problem['loc'][0]}`" if problem["loc"] else "the request"
        raise InputError(f"{place}: {problem['msg']}") from None
