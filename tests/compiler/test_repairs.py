import json

import pytest

from jevact_dsl import load_policy
from tests.compiler.storage import UPGRADE, Script

RESIZE, UPGRADE_PROJECT = "write.resize_volume", "write.upgrade_project"
REPAIR = f"{RESIZE}.repair1"


def swap(old, new):
    def change(usual):
        assert old in usual
        return usual.replace(old, new)

    return change


def faults_in(prompt):
    return prompt.partition("## What is wrong")[2].partition("## The form")[0]


def rules_of(desk, tool="resize_volume"):
    return {rule.name: rule for rule in load_policy(desk.out).writes[tool].rules}


def test_a_diagnostic_goes_back_and_a_patch_repairs_it(desk):
    patch = "derive:\n  grows: args.size > vol.size\n"
    script = Script({RESIZE: swap("> vol.size", "> vol.sise"), REPAIR: patch})
    result = desk.compile(script)
    assert result.exit_code == 0
    faults = faults_in(script.prompts[REPAIR])
    assert "derive.grows: there is no field `sise`" in faults
    assert "did you mean `size`?" in faults
    assert str(desk.folder) not in script.prompts[REPAIR]
    assert len(rules_of(desk)) == 5
    assert "# Shrinking is free of the limit" in (desk.out / "policy.yaml").read_text()


BAD_ANSWERS = {
    "nothing": ("", "empty"),
    "prose": ("I would be glad to help. What is the policy?", "holds no YAML"),
    "cut off in a fence": (lambda usual: f"```yaml\n{usual[:900]}", "cut off"),
    "cut off at a line's end": (lambda usual: usual.partition("now:")[0], "`unenforced` is missing"),
    "invalid YAML": ("rules:\n  a: {b\nunenforced: []\n", "not valid YAML"),
    "a list": ("```yaml\n- rules: 1\n```", "holds no YAML"),
    "a key twice": (lambda usual: usual + "rules: {}\n", "given twice"),
    "rules as a list": ("rules: [a, b]\nunenforced: []", "`rules`"),
    "a value lost to a comment": (swap("why: It is", "why: See #4. It is"), "as a comment"),
    "an alias bomb": ("rules: &a [*a, *a]\nunenforced: []", "nested"),
    "a rule in shadow": (swap("    source: none", "    shadow: true\n    source: none"), "leave out `shadow`"),
    "an exemption": (lambda usual: usual + "read_if: true\n", "`read_if` is not part"),
}


@pytest.mark.parametrize(("answer", "complaint"), BAD_ANSWERS.values(), ids=BAD_ANSWERS)
def test_a_bad_answer_is_retried(desk, answer, complaint):
    script = Script({RESIZE: answer, REPAIR: lambda usual: f"```yaml\nread_if: null\n{usual}```"})
    assert desk.compile(script).exit_code == 0
    assert complaint in faults_in(script.prompts[REPAIR])
    assert len(rules_of(desk)) == 5


def test_retries_are_bounded_and_the_finished_tools_are_kept(desk):
    script = Script(dict.fromkeys((RESIZE, REPAIR, f"{RESIZE}.repair2"), ""))
    result = desk.compile(script, "--repairs", 2)
    assert (result.exit_code, result.report["status"]) == (3, "failed")
    assert f"{RESIZE}.repair3" not in script.prompts
    assert "resize_volume: no usable answer in 3 attempts; the last: The answer is empty." in result.stderr
    assert list(rules_of(desk, "upgrade_project")) == ["consent"]
    assert result.report["coverage"]["tools_without_rules"] == ["resize_volume"]

    call = {"type": "tool_use", "id": "1", "name": "resize_volume", "input": {"volume_id": "V1", "size": 1}}
    proposal = json.dumps([{"role": "assistant", "content": [call]}])
    assert desk.jevact("check", desk.out, "-", "--engine", "none", stdin=proposal).exit_code == 1


@pytest.mark.parametrize("part", ["shared", "problems", "checklist"])
def test_nothing_is_written_when_a_part_fails_that_is_no_tools(desk, part):
    result = desk.compile(Script({part: "No."}), "--repairs", 0)
    assert (result.exit_code, "Nothing was written" in result.stderr) == (3, True)
    assert not (desk.out / "policy.yaml").exists()


def test_a_failure_leaves_an_earlier_compile_of_that_tool_in_force(desk):
    desk.compile()
    before = (desk.out / "policy.yaml").read_text()
    next((desk.folder / "prompts").glob(f"{RESIZE}.*.answer.md")).write_text("")
    result = desk.compile(None, "--repairs", 0)
    assert result.exit_code == 3
    assert (desk.out / "policy.yaml").read_text() == before


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (swap(", upgrade_project]", "]"), "`upgrade_project` must be in exactly one"),
        (swap("reads: [", "reads: [resize_volume, "), "`resize_volume` must be in exactly one"),
        (swap("reads: [", "reads: ['*', "), "There is no tool `*`"),
        (swap("timezone: UTC", "timezone: Mars"), "Mars"),
    ],
)
def test_the_shared_part_is_checked(desk, change, complaint):
    script = Script({"shared": change})
    assert desk.compile(script).exit_code == 0
    assert complaint in faults_in(script.prompts["shared.repair1"])


def test_prerequisites_must_exist_and_form_no_circle(desk):
    script = Script({"problems": swap("after: []", "after: [cannot_save, power]")})
    assert desk.compile(script).exit_code == 0
    faults = faults_in(script.prompts["problems.repair1"])
    assert "`power`" in faults and "comes after itself" in faults


def test_an_invented_source_gets_one_repair_and_is_never_written(desk):
    invent = swap("A volume may not grow past its tier's limit.", "Volumes are capped by law.")
    script = Script({RESIZE: invent, REPAIR: invent})
    result = desk.compile(script)
    assert "`within_limit` is not in the prose" in faults_in(script.prompts[REPAIR])
    assert f"{RESIZE}.repair2" not in script.prompts
    assert rules_of(desk)["within_limit"].source is None
    assert "within_limit" in result.report["coverage"]["rules_without_source"]["resize_volume"]
    assert "not in the prose" in result.report["flaws"]["resize_volume"][0]


def test_a_rule_must_say_where_it_comes_from(desk):
    script = Script({RESIZE: swap("    source: none\n", "")})
    desk.compile(script)
    assert "`looked_up` has no `source`" in faults_in(script.prompts[REPAIR])


def test_a_failing_test_goes_back_with_its_values_and_stays_if_it_still_fails(desk):
    loosen = swap("args.size <= size_limit(vol.project_id)", "args.size <= size_limit(vol.project_id) + 1")
    script = Script({RESIZE: loosen, REPAIR: loosen})
    result = desk.compile(script)
    assert "size_limit(vol.project_id) + 1 -> 101" in faults_in(script.prompts[REPAIR])
    assert (result.exit_code, result.report["tests"]["failed"]) == (1, ["a volume grows past its limit"])
    assert desk.jevact("test", desk.out).exit_code == 1


def test_a_repair_that_makes_things_worse_is_set_aside(desk):
    script = Script({RESIZE: swap("    source: none\n", ""), REPAIR: "rules:\n  looked_up: known(nothing)"})
    assert desk.compile(script, "--repairs", 1).exit_code == 0
    assert rules_of(desk)["looked_up"].require.text == "known(vol)"


def test_other_rules_that_a_case_trips_are_recorded(desk):
    case = "  nothing was shown:\n    messages: [{call: resize_volume, args: {volume_id: V1, size: 1}}]\n"
    script = Script({RESIZE: swap("tests:\n", f"tests:\n{case}    expect: {{violations: [looked_up]}}\n")})
    assert desk.compile(script).exit_code == 0
    assert REPAIR not in script.prompts
    assert "unknown: [within_limit]" in (desk.out / "resize_volume_test.yaml").read_text()


@pytest.mark.parametrize("by_way_of", [None, "result"])
def test_a_models_test_cannot_read_a_file(desk, by_way_of):
    private = desk.folder / "private.json"
    private.write_text(json.dumps([{"role": "user", "content": "a private matter"}]))
    answer = UPGRADE.replace("{user: Upgrade P1.}", f"{{use: {by_way_of or private}}}")
    if by_way_of:
        answer = answer.replace("tests:\n", f"conversations:\n  {by_way_of}: [{{use: {private}}}]\ntests:\n")
    script = Script({UPGRADE_PROJECT: answer, f"{UPGRADE_PROJECT}.repair1": answer})
    desk.compile(script)
    assert "there is no conversation" in faults_in(script.prompts[f"{UPGRADE_PROJECT}.repair1"])
    assert "a private matter" not in "".join(script.prompts.values())
    assert by_way_of or "private" not in (desk.out / "upgrade_project_test.yaml").read_text()
