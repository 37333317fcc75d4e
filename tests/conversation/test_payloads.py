import datetime
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.types import CallToolResult, TextContent

from jevact_dsl import limits
from jevact_dsl.conversation import read_conversation
from jevact_dsl.errors import InputError
from tests.conversation.builders import calling, chat_call, nested, output_item, text_part, tool, tool_result, user

CYCLE = {}
CYCLE["self"] = CYCLE


def call_with(arguments):
    return read_conversation([calling(chat_call("pay", arguments))]).turns[0].calls[0]


def result_of(message):
    return read_conversation([calling(chat_call("get")), message]).turns[1].result


@pytest.mark.parametrize("arguments", [None, "", " \n", "{}", {}])
def test_blank_arguments_are_empty(arguments):
    call = call_with(arguments)
    assert (call.arguments, call.problem) == ({}, None)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"a": 1, "a": 2}', "repeat the key 'a'"),
        ('{"x": [{"a": 1, "\\u0061": 2}]}', "repeat the key 'a'"),
        ('{"a": NaN}', "not finite"),
        ('{"a": -Infinity}', "not finite"),
        ('{"a": 1e999}', "not finite"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "not finite", id="digits"),
        ({"a": float("nan")}, "not finite"),
        ('{"a": "b', "cut off"),
        ('{"a": 1', "cut off"),
        ("{'a': 1}", "not valid JSON"),
        ("{}{}", "not valid JSON"),
        (json.dumps('{"a": 1}'), "encoded twice"),
        ("[1]", "a list, not a JSON object"),
        ([], "a list, not a JSON object"),
        ("null", "null, not a JSON object"),
        ('{"a": "\\ud800"}', "surrogate"),
        ({1: 2}, "a number as a key"),
        ({"a": {1}}, "a Python set"),
        pytest.param("[" * 100_000, "nested more than", id="deep text"),
        (nested(limits.NESTING + 1), "nested more than"),
        (CYCLE, "nested more than"),
    ],
)
def test_arguments_that_are_not_a_json_object_have_a_problem(arguments, problem):
    call = call_with(arguments)
    assert problem in call.problem
    assert call.arguments == {}
    assert call.raw_arguments == arguments or not isinstance(arguments, str)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text().map("k{}".format), json_values, max_size=3))
def test_json_survives_as_text_or_as_an_object(value):
    for given_as in (value, json.dumps(value)):
        assert repr(call_with(given_as).arguments) == repr(result_of(tool(given_as)).value) == repr(value)


MCP = {"content": [text_part("Five.")], "structuredContent": {"total": 5}, "isError": False}


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff {"total": 5}\n',
        [text_part('{"tot'), text_part('al": 5}')],
        [text_part('{"total": 5}'), {"type": "image", "source": {}}],
        MCP,
        json.dumps(MCP),
        [text_part(json.dumps(MCP))],
        {"content": [text_part('{"total": 5}')]},
        json.dumps(text_part('{"total": 5}')),
        json.dumps([{**text_part('{"total": 5}'), "annotations": None, "meta": None}]),
        CallToolResult(content=[TextContent(type="text", text='{"total": 5}')]),
        CallToolResult(content=[], structured_content={"total": 5}).model_dump_json(),
    ],
)
def test_a_result_is_found_inside_its_envelope(content):
    result = result_of(tool(content))
    assert (result.value, result.flagged) == ({"total": 5}, False)


@pytest.mark.parametrize(
    "record",
    [
        {"type": "text", "text": "hello", "id": 1},
        [{"type": "file", "name": "a.txt"}],
        [{"type": "document", "title": "Terms"}],
        {"content": "hello"},
        {"content": []},
        {"content": [text_part("hello")], "author": "Ada"},
        [],
    ],
)
def test_a_record_is_not_mistaken_for_an_envelope(record):
    assert result_of(tool(json.dumps(record))).value == record


@pytest.mark.parametrize(
    "message",
    [
        tool("no", error=True),
        tool(json.dumps({"content": [text_part("no")], "isError": True})),
        user([tool_result("no", is_error=True)]),
        user([tool_result("no", status="failed")]),
        {**output_item("no"), "type": "apply_patch_call_output", "status": "failed"},
    ],
)
def test_each_formats_failure_mark(message):
    result = result_of(message)
    assert (result.value, result.flagged) == ("no", True)


@pytest.mark.parametrize("text", ["", "Error: no", "007", "12 items", '{"a": ', "NaN", json.dumps(nested(65))])
def test_a_result_that_is_not_json_stays_text(text):
    assert result_of(tool(text)).value == text


def test_deep_results():
    assert result_of(tool(json.dumps(nested(limits.NESTING)))).value == nested(limits.NESTING)
    assert result_of(tool("[" * 100_000)).value == "[" * 100_000
    assert result_of(tool(nested(limits.NESTING + 1))).value == json.dumps(nested(limits.NESTING + 1))
    with pytest.raises(InputError, match="nested more than"):
        result_of(tool(CYCLE))


def test_envelopes_inside_envelopes_are_not_opened_for_ever():
    text = "Done."
    for _ in range(60):
        escaped = text.replace("\\", "\\u005c").replace('"', "\\u0022")
        text = f'[{{"type": "text", "text": "{escaped}"}}, {{"type": "text", "text": ""}}]'
    assert result_of(tool(text)).value[0]["type"] == "text"


def test_odd_values_in_a_result_do_not_cost_the_record():
    assert result_of(tool('{"a": NaN, "b": 1e999, "c": "\\ud800"}')).value == {"a": None, "b": None, "c": "\ufffd"}
    assert result_of(tool('{"a": ' + "9" * 400 + "}")).value == {"a": None}
    assert result_of(tool({"day": datetime.date(2030, 1, 2), 1: (2,)})).value == {"day": "2030-01-02", "1": [2]}


_NUMBERS = ["1", "-0", "0.1", "1e22", "1E+400", "-1e0400", "1e-999", "NaN", "9" * 199, "9" * 301, "9" * 199 + "e99"]
_STRINGS = ['"a"', '"é"', '"3e456"', '"[{"', r'"\ud83d"', r'"\ude42"', r'"\ud83d\ude42"', r'"\u0000"', '"\n"']
_DOCUMENTS = st.recursive(
    st.sampled_from([*_NUMBERS, *_STRINGS, "null", "true"]) | st.floats().map(json.dumps),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]"),
        st.lists(st.tuples(st.sampled_from(_STRINGS), inner).map(":".join), max_size=3).map(
            lambda pairs: "{" + ",".join(pairs) + "}"
        ),
        st.builds(lambda depth, text: "[" * depth + text + "]" * depth, st.integers(61, 65), inner),
    ),
    max_leaves=6,
)


@given(_DOCUMENTS)
def test_the_quick_parser_changes_no_reading(document):
    def read():
        text = f'{{"a": {document}}}'
        return repr((call_with(text), result_of(tool(text)), result_of(tool(document))))

    with (
        mock.patch("jevact_dsl.conversation.arguments.parse_plain_json", side_effect=ValueError),
        mock.patch("jevact_dsl.conversation.results.parse_plain_json", side_effect=ValueError),
    ):
        careful = read()
    assert read() == careful
