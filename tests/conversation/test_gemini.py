import pytest
from google.genai import types

from jevact_dsl.conversation import read_conversation, read_request, read_tools, reply_like, with_feedback
from jevact_dsl.errors import InputError
from tests.conversation.builders import ending, outline_of

FORMS = {
    "objects": lambda value: value,
    "snake_case": lambda value: value.model_dump(mode="json"),
    "camelCase": lambda value: value.model_dump(mode="json", by_alias=True, exclude_none=True),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.fixture
def read(form):
    return lambda *contents: read_conversation(list(map(form, contents))).turns


def model(*parts):
    return types.Content(role="model", parts=list(parts))


def user(*parts):
    return types.Content(role="user", parts=list(parts))


def call(name, id=None, **arguments):
    return types.Part(function_call=types.FunctionCall(name=name, id=id, args=arguments))


def answer(name, response, **more):
    return types.Part(function_response=types.FunctionResponse(name=name, response=response, **more))


def test_a_conversation_without_its_thoughts_or_the_providers_tools(read):
    code = types.Part(executable_code=types.ExecutableCode(code="1", language="PYTHON"))
    signed = call("pay", orderId="A").model_copy(update={"thought_signature": b"x", "thought": True})
    turns = read(
        types.UserContent(["Pay", types.Part.from_bytes(data=b"x", mime_type="image/png")]),
        model(types.Part(text="Hm", thought=True), code, types.Part(text="On "), types.Part(text="it.")),
        model(signed),
        user(answer("pay", {"paidSum": 1})),
        types.Content(role="model"),
    )
    assert outline_of(turns) == [
        ("user", "Pay\n[image]", []),
        ("agent", "On it.", [("pay", {"orderId": "A"})]),
        ("tool", "pay", {"paidSum": 1}),
        ("agent", "", []),
    ]


def test_results_are_matched_by_id_or_else_by_name_and_order(read):
    def answered(calls, answers):
        return [turn.result.call and turn.result.call.index for turn in read(model(*calls), user(*answers))[1:]]

    assert answered([call("a"), call("b"), call("a")], [answer(name, {}) for name in "baa"]) == [1, 0, 2]
    assert answered([call("a", "1"), call("a", "2")], [answer("a", {}, id=id) for id in "21"]) == [1, 0]
    assert answered([call("a")], [answer("b", {})]) == [None]


@pytest.mark.parametrize(
    ("response", "value", "expected"),
    [
        ({"result": '{"a": 1}'}, {"a": 1}, "succeeded"),
        ({"output": [1], "error": None}, [1], "succeeded"),
        ({"result": None}, None, "succeeded"),
        ({"result": "won", "match": 1}, {"result": "won", "match": 1}, "succeeded"),
        ({"result": {"content": [{"type": "text", "text": "No"}], "isError": True}}, "No", "failed"),
        ({"error": "No"}, {"error": "No"}, "failed"),
        ({"output": 1, "error": {"code": 5}}, {"output": 1, "error": {"code": 5}}, "failed"),
        ({"error": ""}, {"error": ""}, "unknown"),
    ],
)
def test_what_a_response_holds_and_how_its_call_ended(read, response, value, expected):
    turn = read(model(call("pay")), user(answer("pay", response)))[-1]
    assert (turn.result.value, ending(turn)) == (value, expected)


def test_a_response_that_will_continue_leaves_its_call_waiting(read):
    turns = read(model(call("pay")), user(answer("pay", {}, will_continue=True)), user(answer("pay", {})))
    assert [(turn.result.call.name, ending(turn)) for turn in turns[1:]] == [("pay", "unknown"), ("pay", "succeeded")]


@pytest.mark.parametrize(
    "message",
    [
        user(call("pay")),
        model(answer("pay", {})),
        model(types.Part(function_call=types.FunctionCall(name="pay", will_continue=True))),
        {"role": "model", "parts": [{"functionCall": {"name": "get"}, "function_call": {"name": "pay"}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "pay", "arguments": {"sum": 1}}}]},
        {"role": "model", "parts": [{"newCall": {"name": "pay"}}]},
        {"role": "model", "parts": [{"type": "new", "name": "pay"}]},
        {"role": "model", "parts": [], "tool_calls": [{"name": "pay"}]},
        {"role": "model", "tool_calls": [{"name": "pay"}]},
        {"role": "model", "content": "x"},
    ],
)
def test_what_could_hide_a_call_is_refused(message):
    with pytest.raises(InputError, match="message 0"):
        read_conversation([message])


def test_a_whole_reply_says_where_its_message_is(read):
    with pytest.raises(InputError, match=r"give its `candidates\[0\].content`"):
        read(types.GenerateContentResponse(candidates=[types.Candidate(content=model(call("pay")))]))


def test_the_sdks_classes_with_a_fixed_role_are_answered_in_another():
    assert with_feedback([types.ModelContent("Hi")], "No.")[-1].role == "user"
    assert reply_like(types.ModelContent("Hi"), "No.") == model(types.Part(text="No."))


def test_a_logged_exchange_ends_with_its_reply(form):
    body = {"contents": "Pay", "candidates": [form(types.Candidate(content=model(call("pay"))))]}
    turns = read_conversation(read_request(body).messages).turns
    assert outline_of(turns) == [("user", "Pay", []), ("agent", "", [("pay", {})])]


def test_function_declarations(form):
    schema = types.Schema(
        type="OBJECT",
        required=["item_ids"],
        defs={"Id": types.Schema(any_of=[types.Schema(type="STRING"), types.Schema(type="INTEGER")])},
        properties={
            "item_ids": types.Schema(type="ARRAY", min_items=1, items=types.Schema(ref="#/defs/Id")),
            "floor": types.Schema(type="INTEGER", format="enum", enum=["1", "2"], nullable=True),
        },
    )
    ship = types.FunctionDeclaration(name="ship", parameters=schema)
    pay = types.FunctionDeclaration(name="pay", parameters_json_schema={"type": "object", "required": ["sum"]})
    ping = types.FunctionDeclaration(name="ping", response=types.Schema(type="STRING"))
    declared = types.Tool(function_declarations=[ship, pay, ping])
    config = form(types.GenerateContentConfig(tools=[declared, types.Tool(google_search=types.GoogleSearch())]))
    for given in (config, {"config": config}, form(declared), [form(ship), form(pay), form(ping)]):
        tools = read_tools(given)
        assert list(tools) == ["ship", "pay", "ping"]
        assert tools["ship"].problems({"item_ids": ["a", 1], "floor": 2}) == []
        assert tools["ship"].problems({"item_ids": ["a"], "floor": None}) == []
        for wrong in ({}, {"item_ids": []}, {"item_ids": [1.5]}, {"item_ids": ["a"], "floor": 3}):
            assert len(tools["ship"].problems(wrong)) == 1
        assert tools["pay"].problems({}) == ["The argument `sum` is missing."]
        assert tools["ping"].problems({}) == []


def test_rest_writes_counts_as_text():
    schema = {"type": "object", "properties": {"ids": {"type": "array", "maxItems": "1"}}}
    tool = read_tools([{"functionDeclarations": [{"name": "ship", "parameters": schema}]}])["ship"]
    assert [bool(tool.problems({"ids": ids})) for ids in ([1], [1, 2])] == [False, True]


def test_every_tool_of_the_provider_is_known():
    assert read_tools([{name: {}} for name in types.Tool.model_fields if name != "function_declarations"]) == {}
