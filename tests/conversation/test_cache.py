import copy
import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from jevact_dsl.conversation import ConversationCache, read_conversation
from jevact_dsl.errors import InputError
from jevact_dsl.testing import call, ran
from tests.conversation import builders as b
from tests.conversation.builders import agent, calling, chat_call, tool, tool_use, user
from tests.support.shop import NOW, gate_of, refund, rule


def conversation(who, exchanges):
    messages = [{"role": "system", "content": "Help."}, agent("Hello!"), user(f"I am {who}")]
    for number in range(exchanges):
        messages += [agent([tool_use("get", {"n": number})]), tool({"n": number}), agent("More?"), user("yes")]
    return messages


def shared_turns(first, second):
    return sum(one is other for one, other in zip(first.turns, second.turns, strict=False))


def outcome(read, messages):
    """As text, since == would not tell 1 from True, nor one order of keys from another."""
    try:
        return repr(read(messages))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("rebuild", [list, lambda messages: json.loads(json.dumps(messages))])
@pytest.mark.parametrize("exchanges", [1, 20])
def test_turns_of_the_unchanged_prefix_are_reused(rebuild, exchanges):
    cache, messages = ConversationCache(), conversation("Ada", exchanges)
    first = cache.read(messages)
    assert shared_turns(first, cache.read(rebuild([*messages, agent("One")]))) == len(messages)
    assert shared_turns(first, cache.read(rebuild([*messages, agent("Another")]))) == len(messages)
    assert shared_turns(first, cache.read(rebuild(messages[:4]))) == 4
    assert shared_turns(first, cache.read(rebuild([*messages[:2], user("I am Bo"), *messages[3:]]))) == 2


def test_conversations_with_one_opening_do_not_displace_each_other():
    cache = ConversationCache()
    before = [cache.read(conversation(who, 1)) for who in range(50)]
    assert [shared_turns(before[who], cache.read(conversation(who, 2))) for who in range(50)] == [7] * 50


@pytest.mark.parametrize(
    "edited", [{"a": True, "b": 0.0}, {"a": 1.0, "b": 0.0}, {"a": 1, "b": -0.0}, {"b": 0.0, "a": 1}]
)
@pytest.mark.parametrize("holder", [lambda data: agent([tool_use("set", data)]), tool], ids=["arguments", "result"])
def test_edits_in_place_that_equality_cannot_see(holder, edited):
    cache, data = ConversationCache(), {"a": 1, "b": 0.0}
    messages = [user("Hi"), holder(data), user("Thanks")]
    before = cache.read(messages)
    data.clear()
    data.update(edited)
    assert repr(cache.read(messages)) == repr(read_conversation(messages)) != repr(before)


def test_sdk_objects_are_reused_until_they_change():
    cache, proposal = ConversationCache(), ChatCompletionMessage(**calling(chat_call("pay", '{"sum": 1}')))
    first = cache.read([proposal])
    assert shared_turns(first, cache.read([proposal.model_copy(deep=True)])) == 1
    proposal.tool_calls[0].function.arguments = '{"sum": 2}'
    assert cache.read([proposal]).turns[0].calls[0].arguments == {"sum": 2}


def test_unread_fields_may_hold_anything():
    cache, message = ConversationCache(), user("Hi")
    message.update(cycle=message, callback=lambda: None)
    assert cache.read([message]) == cache.read([message]) == read_conversation([user("Hi")])


@settings(max_examples=200)
@given(st.sampled_from([0, 9]), st.lists(b.messages, max_size=8), st.data())
def test_the_cache_never_changes_an_answer(exchanges, ending, data):
    cache = ConversationCache(conversations=3)
    history, ending = conversation("Ada", exchanges), copy.deepcopy(ending)
    earlier = {}
    for _ in range(5):
        for length in (data.draw(st.integers(0, len(ending))), len(ending)):
            messages = history + ending[:length]
            expected = outcome(read_conversation, messages)
            assert outcome(cache.read, messages) == expected
            turns = cache.read(messages).turns if expected.startswith("Conversation") else ()
            for position, turn in enumerate(turns):
                assert earlier.setdefault(id(turn), turns[: position + 1]) == turns[: position + 1]
        if data.draw(st.booleans()):
            ending.append(copy.deepcopy(data.draw(b.messages)))
        else:
            b.damage(data, ending, st.sampled_from([1, True, 1.0, 0, None, "a", "yes"]))


@given(st.lists(b.messages, max_size=12))
def test_reading_one_message_at_a_time_and_back_again(messages):
    cache = ConversationCache()
    lengths = range(len(messages) + 1)
    for length in (*lengths, *reversed(lengths)):
        assert outcome(cache.read, messages[:length]) == outcome(read_conversation, messages[:length])


def test_the_least_recent_conversation_goes_first():
    cache = ConversationCache(conversations=2)
    ada, bo = cache.read([user("Ada")]), cache.read([user("Bo")])
    cache.read([user("Ada")])
    cache.read([user("Cy")])
    assert shared_turns(ada, cache.read([user("Ada")])) == 1
    assert shared_turns(bo, cache.read([user("Bo")])) == 0


def test_memory_stays_under_the_size():
    cache = ConversationCache(size=1_000_000)
    tracemalloc.start()
    for who in range(60):
        cache.read([*conversation(who, 10), user(f"{who:50000}")])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000


RESULTS = {
    "rows": lambda who: [{"n": who + number, "a": [], "b": {"c": 0.5}} for number in range(40)],
    "keys": lambda who: {f"key {who} {number}": 1 for number in range(100)},
    "prose": lambda who: " ".join(f"Word {who}-{number} \U0001f642" for number in range(100)),
}


@pytest.mark.parametrize("kind", RESULTS)
@pytest.mark.parametrize("expression", ["true", "mentioned(args.amount) or len(calls('get_order')[0].result) > 0"])
def test_memory_stays_near_the_size_whatever_the_policy_keeps(monkeypatch, kind, expression):
    size = 400_000
    monkeypatch.setattr(ConversationCache.__init__, "__defaults__", (1024, size))
    gate, _ = gate_of(rule(f"args.amount > 0 and ({expression})"))

    def converse(who):
        history = [user(f"I am {who}"), *ran(call("get_order", order_id="A"), RESULTS[kind](who))]
        gate.check([*history, call("get_order", order_id="B")], now=NOW)
        gate.check([*history, refund()], now=NOW)

    converse(0)
    tracemalloc.start()
    for who in range(1, 30):
        converse(who)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    # What outlasts the gate is the process's caches of short texts, which have fixed sizes of their own.
    gate = None
    gc.collect()
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.3 * size < held < 1.15 * size


def test_what_ended_threads_left_in_the_memos_is_counted():
    cache = ConversationCache(size=5_000_000)

    def check(who):
        cache.read([user(f"I am {who}")]).turns[0].memo["work"] = bytes(100_000)

    first = cache.read([user("I am first")])
    for who in range(100):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check, who).result()
    assert shared_turns(first, cache.read([user("I am first")])) == 0


def test_threads_share_a_cache():
    cache = ConversationCache(conversations=3)

    def converse(thread):
        messages = conversation(thread % 4, 12)
        return all(cache.read(messages[:end]) == read_conversation(messages[:end]) for end in range(len(messages)))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(converse, range(8)))
