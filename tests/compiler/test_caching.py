import json
import threading

import pytest

from tests.compiler.caching_server import PromptCache, office, office_answer, with_usage
from tests.engines.mock_server import mock_server
from tests.engines.providers import ANTHROPIC, every_provider, isolate, text_of

pytest.importorskip("pydantic_ai")

WRITES = 10


def compile_office(desk, monkeypatch, wire, cache, *options):
    prose, tools, _ = office(WRITES)
    desk.prose.write_text(prose)
    desk.tools.write_text(json.dumps(tools))
    isolate(monkeypatch)
    # The server's counts are true, so a second request to find out whether it cut a prompt would only blur them.
    monkeypatch.setattr("jevact_dsl.judge.llm.client._is_suspect", lambda text, count: False)

    def reply(body):
        return with_usage(wire.reply(office_answer(text_of(body), tools)), *cache.count(body))

    with mock_server(reply) as server:
        wire.point_at(server, monkeypatch)
        result = desk.once("--format", "json", *options, llm=wire.engine)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["usage"]


@every_provider
def test_each_start_is_cached_once_and_the_cost_shows_it(desk, monkeypatch, wire):
    # However slow the machine, the other prompts wait for the first one's reply.
    monkeypatch.setattr("jevact_dsl.authoring.compiler.chat_model._READING_SECONDS", 600)
    cache = PromptCache(marks=wire.cache_mark is not None)
    usage = compile_office(desk, monkeypatch, wire, cache, "--price", 4, 0, "--cache-price", 1, 5)
    tokens, read, written = cache.totals
    assert len(cache.requests) == 1 + WRITES
    assert all(cached > 0.95 * whole for whole, cached, _ in cache.requests[2:])
    assert read > 0.8 * tokens
    assert (usage["tokens_in"], usage["tokens_cached"], usage["tokens_written"]) == (tokens, read, written)
    assert usage["cost"] == pytest.approx((4 * (tokens - read - written) + read + 5 * written) / 1e6)


def test_a_slow_answer_does_not_hold_the_other_prompts_back(desk, monkeypatch):
    monkeypatch.setattr("jevact_dsl.authoring.compiler.chat_model._READING_SECONDS", 0.01)
    arrivals, overtaken, waited = iter(range(100)), threading.Event(), []

    def hold_the_first_write():
        if (place := next(arrivals)) == 1:
            waited.append(overtaken.wait(60))
        elif place > 1:
            overtaken.set()

    compile_office(desk, monkeypatch, ANTHROPIC, PromptCache(marks=True, before_reply=hold_the_first_write))
    assert waited == [True]
