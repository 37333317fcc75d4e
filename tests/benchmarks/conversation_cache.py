"""Times cold and cached reads of a 500-message conversation: python tests/benchmarks/conversation_cache.py"""

import json
import statistics
import time

from openai.types.chat import ChatCompletionMessage

from jevact_dsl.conversation import ConversationCache, read_conversation

LENGTH = 500
ROUNDS = 60
NEIGHBOURS = 500


def exchange(style, who, number):
    call_id = f"call_{who}_{number}"
    arguments = {"order": f"A{number}", "quantity": number}
    result = json.dumps({"order": f"A{number}", "lines": [{"sku": f"S{n}", "price": n * 1.5} for n in range(20)]})
    if style == "anthropic":
        call = {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": "get", "input": arguments}],
        }
        answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
    elif style == "responses":
        call = {"type": "function_call", "call_id": call_id, "name": "get", "arguments": json.dumps(arguments)}
        answer = {"type": "function_call_output", "call_id": call_id, "output": result}
    else:
        function = {"name": "get", "arguments": json.dumps(arguments)}
        call = {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        answer = {"role": "tool", "tool_call_id": call_id, "content": result}
    question = {"role": "user", "content": f"I am {who}. Where is order A{number}? " * 3}
    return [question, call, answer, {"role": "assistant", "content": f"Order A{number} is on its way. " * 10}]


def conversation(style, who, length):
    messages = [{"role": "system", "content": "Follow the policy. " * 400}, {"role": "assistant", "content": "Hello!"}]
    for number in range(length // 4):
        messages += exchange(style, who, number)
    return messages


def as_objects(messages):
    return [ChatCompletionMessage(**message) if message["role"] == "assistant" else message for message in messages]


def milliseconds(read, inputs):
    times = []
    for messages in inputs:
        start = time.perf_counter()
        read(messages)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def warm_cache(style, messages):
    cache = ConversationCache()
    for neighbour in range(NEIGHBOURS):
        cache.read(conversation(style, neighbour, 8))
    cache.read(messages[:LENGTH])
    return cache


def main():
    print(f"{'median ms':12}{'uncached':>10}{'first read':>12}{'2 new':>8}{'from JSON':>11}{'replaced':>10}")
    for style in ("chat", "responses", "anthropic", "sdk objects"):
        plain = conversation(style, "Ada", LENGTH + 2 * ROUNDS)
        prepare = as_objects if style == "sdk objects" else list
        messages = prepare(plain)
        ends = range(LENGTH + 2, LENGTH + 2 * ROUNDS, 2)
        cold = milliseconds(read_conversation, [messages[:LENGTH]] * 10)
        first = milliseconds(lambda given: ConversationCache().read(given), [messages[:LENGTH]] * 10)
        grown = milliseconds(warm_cache(style, messages).read, (messages[:end] for end in ends))
        rebuilt = (prepare(json.loads(json.dumps(plain[:end]))) for end in ends)
        fresh = milliseconds(warm_cache(style, messages).read, rebuilt)
        retries = ([*messages[: LENGTH - 1], exchange(style, "Ada", -end)[1]] for end in ends)
        replaced = milliseconds(warm_cache(style, messages).read, retries)
        print(f"{style:12}{cold:10.2f}{first:12.2f}{grown:8.3f}{fresh:11.3f}{replaced:10.3f}")


if __name__ == "__main__":
    main()
