"""HTTP responses from bytes and raw headers."""

from typing import Any

from starlette.responses import Response

from jevact_dsl.providers.api import Api
from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.wire import JSON_TYPE, Headers, json_bytes


def response_with(body: bytes, status: int, headers: Headers) -> Response:
    response = Response(body, status)
    response.raw_headers += headers
    return response


def json_response(value: Any, status: int = 200) -> Response:
    return response_with(json_bytes(value), status, [JSON_TYPE])


def failure_response(failure: Failure, api: Api) -> Response:
    return response_with(api.error_bytes(failure), failure.status, failure.headers)
