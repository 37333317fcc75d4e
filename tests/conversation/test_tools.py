import copy
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import mcp.types
import pytest
from hypothesis import given

from jevact_dsl.conversation import Tool, read_tools
from jevact_dsl.errors import InputError
from tests.conversation.builders import junk, nested

SCHEMA = {
    "type": "object",
    "properties": {
        "order": {"type": "string", "pattern": "^A[0-9]+$"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "speed": {"enum": ["fast", "slow"]},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["order"],
    "additionalProperties": False,
    "$defs": {"Line": {"type": "object", "properties": {"count": {"minimum": 1}}, "required": ["count"]}},
}
NAMED = {"name": "ship", "description": "Ships."}


def with_schema(schema):
    return read_tools([{**NAMED, "parameters": schema}], "tools.json")["ship"]


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {**NAMED, "parameters": SCHEMA}},
        {"type": "function", **NAMED, "parameters": SCHEMA},
        {"type": "namespace", "name": "shop", "tools": [{"type": "function", **NAMED, "parameters": SCHEMA}]},
        {**NAMED, "input_schema": SCHEMA},
        {"type": "custom", **NAMED, "input_schema": SCHEMA},
        {**NAMED, "inputSchema": SCHEMA, "annotations": None},
        {**NAMED, "inputSchema": SCHEMA, "annotations": {"destructiveHint": False, "readOnlyHint": "false"}},
        mcp.types.Tool(**NAMED, input_schema=SCHEMA),
        {"toolSpec": {**NAMED, "inputSchema": {"json": SCHEMA}}},
        {**NAMED, "inputSchema": {"json": json.dumps(SCHEMA)}},
        {**NAMED, "inputSchema": {"jsonSchema": SCHEMA}},
        {**NAMED, "parameters": {"name": "ship", "strict": True, "schema": SCHEMA}},
        {**NAMED, "parameters": {}, "input_schema": SCHEMA},
    ],
)
def test_every_format_gives_the_same_tool(definition):
    assert read_tools([definition]) == read_tools({"tools": [definition]}) == {"ship": Tool("ship", "Ships.", SCHEMA)}


def test_only_mcp_declares_a_tool_read_only():
    listing = mcp.types.ListToolsResult(
        tools=[mcp.types.Tool(**NAMED, input_schema=SCHEMA, annotations=mcp.types.ToolAnnotations(read_only_hint=True))]
    )
    for data in (listing, listing.model_dump(), listing.model_dump(by_alias=True)):
        assert read_tools(data)["ship"].read_only


def test_tools_without_a_schema():
    kinds = ["shell", "computer_use_preview", "mcp", "mcp"]
    named = [{"type": "bash_20250124", "name": "bash"}, {"type": "custom", "custom": {"name": "sql"}}]
    tools = read_tools([*({"type": kind} for kind in kinds), *named])
    assert list(tools) == ["shell", "computer", "bash", "sql"]
    assert tools["bash"].problems({"command": "ls"}) == tools["sql"].problems({"input": "SELECT 1"}) == []


@pytest.mark.parametrize(
    ("arguments", "problems"),
    [
        ({"order": "A1", "lines": [{"count": 1}]}, []),
        ({}, ["The argument `order` is missing."]),
        ({"order": 1}, ['The argument `order` is not of type "string".']),
        ({"order": "B"}, ['The argument `order` does not match "^A[0-9]+$".']),
        ({"order": "A1", "oder": 1}, ["The tool has no argument `oder`."]),
        ({"order": "A1", "speed": "warp"}, ['The argument `speed` is not one of "fast" or "slow".']),
        ({"order": "A1", "note": 1}, ['The argument `note` is not of type "string".']),
        (
            {"order": "A1", "lines": [{}, {"count": 0}]},
            [
                "The argument `lines[0].count` is missing.",
                "The argument `lines[1].count` is less than the minimum of 1.",
            ],
        ),
    ],
)
def test_problems_name_the_argument(arguments, problems):
    assert with_schema(SCHEMA).problems(arguments) == problems


def test_problems_are_few_and_short():
    problems = with_schema(SCHEMA).problems({"order": "A1", "lines": [{}] * 100})
    [unknown] = with_schema(SCHEMA).problems({"order": "A1", "\x1b[2J" + "x" * 1000: 1})
    assert len(problems) == 10
    assert len(unknown) <= 300
    assert unknown.isprintable()


def test_every_allowed_value_is_listed():
    [problem] = with_schema({"properties": {"a": {"enum": list("bcdefg")}}}).problems({"a": "x"})
    assert problem == 'The argument `a` is not one of "b", "c", "d", "e", "f" or "g".'


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^(?!b)(a+)+$", r"^(a+)+\1$"])
def test_a_pattern_cannot_hang_the_gate(pattern):
    tool = with_schema({"properties": {"a": {"pattern": pattern}}})
    assert tool.problems({"a": "aa"}) == []
    assert len(tool.problems({"a": "a" * 5000 + "!"})) == 1


def test_a_backtracking_pattern_takes_short_texts_and_leaves_the_others_alone():
    tool = with_schema({"properties": {"a": {"pattern": "(?=.*x)a"}, "b": {"pattern": "^b+$"}}})
    assert tool.problems({"a": "ax", "b": "b" * 10_000}) == []
    assert tool.problems({"a": "a"}) == ['The argument `a` does not match "(?=.*x)a".']
    assert tool.problems({"a": "a" * 10_000}) == ["The argument `a` is longer than 4096 characters."]


def test_huge_or_deep_arguments_get_one_problem():
    assert with_schema(SCHEMA).problems({"order": "A1", "lines": [{}] * 50_000}) == [
        "The argument `lines[0].count` is missing."
    ]
    branch = {"type": "object", "properties": {"a": {"$ref": "#"}}}
    tree = with_schema({"anyOf": [branch, {**branch, "minProperties": 1}]})
    assert tree.problems(nested(60)) == ["The arguments do not match the tool's schema."]


def test_references_are_never_fetched(tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    file = tmp_path / "schema.json"
    file.write_text(json.dumps(SCHEMA))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for address in (file.as_uri(), f"http://127.0.0.1:{server.server_port}/schema.json"):
            for key in ("$ref", "$schema"):
                assert "schema is not valid" in with_schema({key: address}).fault
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([NAMED, NAMED], "tools.json, tool 1: 'ship' is defined twice"),
        ([{"type": "function", "function": {}}], "tool 0: it has no name"),
        ({"ship": {}}, "an object with `tools`"),
    ],
)
def test_unusable_definitions(data, message):
    with pytest.raises(InputError) as raised:
        read_tools(data, "tools.json")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("definition", "fault"),
    [
        ({"parameters": {"properties": {"a": {"type": "str"}}}}, 'not valid at properties.a.type: "str"'),
        ({"parameters": {"$ref": "#/$defs/Gone"}}, "its schema is not valid"),
        ({"parameters": {"properties": {"a": {"pattern": "("}}}}, 'properties.a.pattern: "(" is not'),
        ({"parameters": []}, "its schema must be an object"),
        ({"parameters": {"json": "{"}}, "cut off"),
        ({"parameters": {"yaml": SCHEMA}}, "'yaml'"),
        ({"parameters": {"type": "object", "spec": {"value": SCHEMA}}}, "'spec'"),
        ({"parameters": {"type": "object", "propreties": SCHEMA["properties"]}}, "'propreties'"),
        ({"parameters": {"order": {"type": "string"}}}, "'order'"),
        ({"parameters": {"order": "string"}}, "'order'"),
        ({"parameters": {"description": {"type": "string"}}}, "its schema"),
        ({"schema": SCHEMA}, "'schema'"),
        ({"schema": {"json": SCHEMA}}, "'schema'"),
        ({"args_schema": json.dumps(SCHEMA)}, "'args_schema'"),
        ({"arguments": [{"name": "order", "type": "string"}]}, "'arguments'"),
        ({"paramters": SCHEMA}, "'paramters'"),
    ],
)
def test_a_schema_that_cannot_be_read_takes_no_arguments_and_spares_the_other_tools(definition, fault):
    tools = read_tools([{**NAMED, **definition}, {"name": "wait"}])
    [problem] = copy.deepcopy(tools["ship"]).problems({})
    assert fault in problem
    assert tools["wait"].problems({}) == []


@pytest.mark.parametrize(
    "definition",
    [
        {"parameters": {}},
        {"parameters": {"type": "object", "properties": {}, "title": "NoArguments", "x-order": []}},
        {"parameters": {"properties": {"json": {"type": "object"}}}},
        {"outputSchema": SCHEMA},
    ],
)
def test_a_tool_may_have_no_required_arguments(definition):
    assert read_tools([{**NAMED, **definition}])["ship"].problems({}) == []


def test_a_tool_is_independent_of_its_definition_and_can_be_copied():
    schema = copy.deepcopy(SCHEMA)
    tool = with_schema(schema)
    schema["required"].clear()
    assert tool.schema == SCHEMA
    assert copy.deepcopy(tool).problems({}) == ["The argument `order` is missing."]


@given(junk)
def test_any_definition_is_read_or_refused(value):
    for data in (value, [value], [{**NAMED, "parameters": value}], [{**NAMED, "parameters": {"properties": value}}]):
        try:
            tools = read_tools(data)
        except InputError:
            continue
        assert all(isinstance(tool.problems({"role": 1}), list) for tool in tools.values())
