"""Short ways to write messages, and strategies for well-formed and damaged ones."""

import json

from hypothesis import strategies as st


def user(content):
    return {"role": "user", "content": content}


def agent(content):
    return {"role": "assistant", "content": content}


def chat_call(name, arguments="{}", id="c1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, text=None):
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def tool(content, id="c1", **more):
    return {"role": "tool", "tool_call_id": id, "content": content, **more}


def text_part(text):
    return {"type": "text", "text": text}


def tool_use(name, arguments, id="c1"):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def tool_result(content, id="c1", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def call_item(name, arguments="{}", id="c1"):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}


def output_item(output, id="c1"):
    return {"type": "function_call_output", "call_id": id, "output": output}


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content}


def mcp_call(name, output, id="h1", **more):
    return {
        "type": "mcp_call",
        "id": id,
        "name": name,
        "server_label": "s",
        "arguments": "{}",
        "output": output,
        **more,
    }


def shell_item(id="s1", **more):
    return {"type": "shell_call", "call_id": id, "action": {"commands": ["ls"]}, **more}


def outline_of(turns):
    return [
        ("tool", turn.result.call and turn.result.call.name, turn.result.value)
        if turn.result
        else (turn.role, turn.text, [(call.name, call.arguments) for call in turn.calls])
        for turn in turns
    ]


def ending(turn):
    """What the format says of a result's call."""
    if turn.result.timed_out or turn.result.running:
        return "unknown"
    return "failed" if turn.result.flagged else "succeeded"


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


WORDS = """role content type text tool_calls function function_call name arguments input id call_id tool_call_id
tool_use tool_result tool_use_id output status running is_error error requestor tool_messages structuredContent isError
user assistant tool system message custom action actions refusal audio environment mcp_call mcp_tool_use mcp_tool_result
computer_call function_call_output mcp_approval_request mcp_approval_response approve additional_kwargs
parts kind part_kind request response args data kwargs ai human constructor toolUse toolResult json
functionCall model""".split()  # noqa: SIM905

_words = st.sampled_from(WORDS)
_leaves = st.one_of(
    _words,
    st.sampled_from([None, True, False, 0, 1, 1.0, -0.0, float("nan"), 10**400, "", "\ud800", b"x", '{"a": 1}']),
    st.text(max_size=3),
)
junk = st.recursive(
    _leaves,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(_words | _leaves, inner, max_size=4),
    max_leaves=8,
)

_ids = st.sampled_from(["", "a", "b"])
_names = st.sampled_from(["get", "set"])
_texts = st.sampled_from(["", "yes", "no"])
_data = st.dictionaries(st.sampled_from("xy"), st.sampled_from([1, True, 1.0, 0, -0.0, "v"]), max_size=2)
_chat_calls = st.builds(chat_call, _names, _data | _data.map(json.dumps), _ids)

# What an agent's model may return, as the messages to append and the number of calls that the caller would run.
proposals = st.one_of(
    st.lists(_chat_calls, min_size=1, max_size=2).map(lambda calls: ([calling(*calls)], len(calls))),
    st.builds(tool_use, _names, _data, _ids).map(lambda block: ([agent([block])], 1)),
    st.builds(call_item, _names, id=_ids).map(lambda item: ([item], 1)),
    (st.builds(agent, _texts) | st.builds(message_item, _texts)).map(lambda message: ([message], 0)),
    st.builds(mcp_call, _names, _texts, _ids).map(lambda item: ([item], 0)),
    st.builds(mcp_call, _names, _texts, approval_request_id=_ids).map(lambda item: ([item], 0)),
    st.builds(lambda: ([{"type": "reasoning", "summary": []}], 0)),
    st.builds(lambda: ([{"type": "compaction"}], 0)),
    st.builds(
        lambda: (
            [
                shell_item(environment={"type": "container_reference"}),
                {"type": "shell_call_output", "call_id": "s1", "output": []},
            ],
            0,
        )
    ),
)
_others = st.one_of(
    st.builds(user, _texts),
    st.builds(tool, _texts | _data, _ids, status=st.sampled_from([None, "running"])),
    st.builds(output_item, _texts, _ids),
    st.tuples(st.builds(tool_result, _texts | _data, _ids), st.builds(text_part, _texts)).map(lambda p: user(list(p))),
    st.builds(lambda: {"role": "tool", "id": "a", "requestor": "user"}),
)
_messages = proposals.flatmap(lambda proposal: st.sampled_from(proposal[0])) | _others
messages = st.one_of(_messages, _messages, _messages, st.lists(_messages, max_size=3))


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def damage(data, conversation, replacement):
    """Changes one place somewhere in the conversation, in place."""
    places = list(containers(conversation))
    target = places[data.draw(st.integers(0, len(places) - 1))]
    if isinstance(target, dict):
        key = data.draw(st.sampled_from(list(target) or ["x"]) | _words)
        old = target.pop(key, None)
        target[key] = old if data.draw(st.booleans()) else data.draw(replacement)
    elif target:
        target[data.draw(st.integers(0, len(target) - 1))] = data.draw(replacement)
