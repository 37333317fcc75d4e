"""Tool schemas as providers and generators write them, through the gate and the commands."""

import json
from textwrap import dedent

import pytest

from jevact_dsl import Gate, PolicyError
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, user

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
PLACE = {"type": "object", "properties": {"folder": TEXT, "owner": {"properties": {"name": TEXT}}}}
BAD = {"properties": {"page": {"type": "int"}}}


def gate_for(schema, rule="true"):
    text = f"version: 1\nwrites:\n  act:\n    rules:\n      it: >-\n        {rule}\n"
    return Gate(parse_policy(text, "policy.yaml", [{"name": "act", "inputSchema": schema}]))


def allows(gate, **arguments):
    return gate.check([user("Go."), call("act", **arguments)]).allowed


@pytest.mark.parametrize(
    "field",
    [
        TEXT,
        {"type": "STRING"},
        {"type": "string", "enum": ["a"]},
        {"const": "a"},
        {"$ref": "#/$defs/Text"},
        {"allOf": [{"$ref": "#/$defs/Text"}]},
        {"oneOf": [TEXT, {"type": "boolean"}]},
    ],
)
def test_nullable_adds_null_and_nothing_else(field):
    def gate(nullable):
        items = {"type": "array", "items": field | {"nullable": nullable}}
        return gate_for({"properties": {"due": items}, "$defs": {"Text": TEXT}})

    assert allows(gate(True), due=["a", None])
    assert not allows(gate(True), due=[5])
    assert not allows(gate(False), due=[None])


def test_nullable_as_data_is_left_alone():
    gate = gate_for({"properties": {"column": {"const": {"type": "string", "nullable": True}}, "nullable": True}})
    assert allows(gate, column={"type": "string", "nullable": True}, nullable=1)


@pytest.mark.parametrize(
    ("place", "right", "wrong"),
    [
        ({"anyOf": [PLACE, TEXT]}, "args.place.folder", "args.place.fodler"),
        ({"anyOf": [PLACE, TEXT]}, "args.place['folder']", "args.place['fodler']"),
        ({"oneOf": [TEXT, PLACE, {"type": "null"}]}, "args.place.owner.name", "args.place.owner.nmae"),
        (PLACE | {"type": ["string", "object"]}, "args.place.folder", "args.place.fodler"),
        ({"anyOf": [{"anyOf": [PLACE, TEXT]}, NUMBER]}, "args.place.folder", "args.place.fodler"),
        ({"anyOf": [PLACE, {"type": "array", "items": PLACE}]}, "args.place.folder", "args.place[0].fodler"),
        ({"anyOf": [{"properties": {"owner": TEXT}}, PLACE]}, "args.place.owner.name", "args.place.owner.nmae"),
    ],
)
def test_a_misspelt_field_under_a_union_does_not_load(place, right, wrong):
    schema = {"properties": {"place": place}}
    gate = gate_for(schema, f"coalesce({right}, '') != 'archive'")
    assert allows(gate, place={"folder": "inbox", "owner": {"name": "ann"}})
    assert not allows(gate, place={"folder": "archive", "owner": {"name": "archive"}})
    with pytest.raises(PolicyError, match="unknown-field"):
        gate_for(schema, f"coalesce({wrong}, '') != 'archive'")


def test_an_arm_that_takes_anything_leaves_the_fields_open():
    gate = gate_for({"properties": {"place": {"anyOf": [PLACE, {}]}}}, "args.place.drive == 'c'")
    assert allows(gate, place={"drive": "c"})


def test_an_argument_of_another_arm_is_null_and_rival_defaults_are_unknown():
    def arm(op, **properties):
        return {"properties": {"op": {"const": op}, **properties}, "required": ["op"]}

    erase = arm("erase", depth=NUMBER | {"default": 9}, force={"type": "boolean"}) | {"required": ["op", "force"]}
    schema = {"anyOf": [erase, arm("list", depth=NUMBER | {"default": 1})]}
    assert allows(gate_for(schema, "args.force != true"), op="list")
    assert not allows(gate_for(schema, "args.depth < 5"), op="erase", force=False)


def write_shop(folder, **schemas):
    tools = [{"name": name, "inputSchema": schemas.get(name, {})} for name in ("look", "act", "other", "transfer")]
    (folder / "tools.json").write_text(json.dumps(tools))
    policy = """
        version: 1
        tools: tools.json
        reads: [look]
        writes:
          act: {read_if: args.page == 1, rules: {few: args.page < 5}}
          other:
        handoff: {tools: transfer, allow_if: called('look') or true}
    """
    (folder / "policy.yaml").write_text(dedent(policy))
    return folder


def test_a_bad_schema_disables_its_tool_alone(tmp_path):
    gate = Gate(write_shop(tmp_path, look=BAD, act=BAD, transfer=BAD))
    assert gate.check([call("look", page=1)]).allowed
    assert gate.check([call("other")]).allowed
    for name in ("act", "transfer"):
        [violation] = gate.check([call(name, page=1)]).violations
        assert 'properties.page.type: "int"' in violation.message


def test_validate_reports_each_bad_schema(jevact, tmp_path):
    shown = jevact("validate", write_shop(tmp_path, look=BAD, act=BAD), "--format", "json", "--strict")
    found = json.loads(shown.stdout)["diagnostics"]
    assert [(d["code"], d["message"].split(":")[0]) for d in found] == [("bad-schema", "look"), ("bad-schema", "act")]
    assert ["blocked" in d["help"] for d in found] == [False, True]
    assert shown.exit_code == 1


@pytest.fixture
def two_files(tmp_path):
    shared = {"name": "get_time"}
    first = [{"name": "refund", "parameters": {"properties": {"amount": NUMBER | {"maximum": 9}}}}, shared]
    (tmp_path / "a.json").write_text(json.dumps(first))
    (tmp_path / "b.json").write_text(json.dumps({"tools": [{"name": "ship"}, {"function": shared}]}))
    return "--tools", tmp_path / "a.json", "--tools", tmp_path / "b.json"


def test_several_tools_files_are_merged(jevact, tmp_path, two_files):
    (tmp_path / "policy.yaml").write_text("version: 1\nreads: [get_time]\nwrites: {refund: , ship: }")
    (tmp_path / "run.json").write_text(json.dumps([user("Go."), call("refund", amount=10)]))
    assert jevact("validate", tmp_path, *two_files, "--strict").exit_code == 0
    assert "maximum of 9" in jevact("check", tmp_path, tmp_path / "run.json", *two_files).stdout
    assert "arguments" in jevact("replay", tmp_path, tmp_path / "run.json", *two_files).stdout
    assert jevact("init", *two_files, "-o", tmp_path / "out").exit_code == 0
    assert list(Gate(tmp_path / "out").policy.tools) == ["refund", "get_time", "ship"]


def test_two_files_may_not_define_one_tool_differently(jevact, tmp_path, two_files):
    (tmp_path / "b.json").write_text(json.dumps([{"name": "refund"}]))
    for command in (("validate", "generic"), ("init", "-o", tmp_path / "out")):
        refused = jevact(*command, *two_files)
        assert refused.exit_code == 2
        assert "b.json define 'refund' differently" in refused.stderr
