import httpx2
import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.integrations import anthropic, openai
from jevact_dsl.testing import ScriptedJudge
from tests.server.apis import MESSAGES
from tests.server.conftest import api, serve, stream, upstream  # noqa: F401
from tests.server.harness import DESK, NOW


@pytest.fixture(params=["proxy", "wrapped"])
def connect(request, serve, upstream):  # noqa: F811
    """Gives an API's official client, gated by the proxy or by its wrapper."""

    def client(api, gate=None, asynchronous=False, **options):  # noqa: F811
        gate = gate or Gate(load_policy(DESK), ScriptedJudge())
        http = httpx2.AsyncClient(trust_env=False, verify=False) if asynchronous else plain_http
        if request.param == "proxy":
            return api.client(serve(gate, **options).url, http, asynchronous=asynchronous)
        direct = api.client(upstream.url.removesuffix("/v1"), http, asynchronous=asynchronous)
        return (anthropic if api is MESSAGES else openai).gated(direct, gate, now=NOW, **options)

    with httpx2.Client(trust_env=False, verify=False, timeout=30) as plain_http:
        yield client
