import json
import re
import threading
from pathlib import Path

import pytest

from jevact_dsl import load_policy
from jevact_dsl.judge.tuning import load_tuning
from tests.compiler.storage import PROSE, RUNS, SHOWN, TOOLS, UPGRADE, Script, name_of, resize, run
from tests.engines.mock_server import mock_server
from tests.logs.exports import FORMATS, requests

RESIZE, UPGRADE_PROJECT = "write.resize_volume", "write.upgrade_project"


def verdict_on(desk, *calls):
    """The rules that block the last call."""
    messages = run(*calls)["messages"][:-1]
    result = desk.jevact("check", desk.out, "-", "--engine", "none", "--format", "json", stdin=json.dumps(messages))
    return [violation["rule"] for violation in json.loads(result.stdout)["violations"]]


def test_a_compile_takes_three_rounds_and_gives_a_working_policy(desk):
    rounds = desk.rounds("--logs", desk.logs)
    assert rounds == [["shared"], ["problems", RESIZE, UPGRADE_PROJECT], ["checklist", "review.resize_volume"]]
    assert verdict_on(desk, *SHOWN, resize(101)) == ["within_limit"]
    assert verdict_on(desk, *SHOWN, resize(100)) == []
    assert desk.jevact("test", desk.out).exit_code == 0
    assert not load_policy(desk.out).warnings


def test_the_tool_schemas_may_come_from_an_export(desk):
    desk.tools = None
    assert "the logs hold no tool schemas" in desk.once("--logs", desk.logs).stderr
    desk.logs.write_text(FORMATS["langsmith"](requests(run(*SHOWN, resize(100))["messages"], tools=TOOLS)))
    assert desk.compile(None, "--logs", desk.logs).exit_code == 0
    assert verdict_on(desk, *SHOWN, resize(101)) == ["within_limit"]
    assert desk.rounds("--logs", desk.logs) == []


def test_waiting_lists_each_prompt_with_its_answer_and_writes_no_policy(desk):
    result = desk.once()
    pairs = re.findall(r"prompt: (.*)\nanswer: (.*)", result.stdout)
    assert result.exit_code == 3
    assert sorted(name_of(prompt) for prompt, _ in pairs) == ["shared"]
    assert all(Path(prompt).exists() and Path(answer).parent == Path(prompt).parent for prompt, answer in pairs)
    assert not desk.out.exists()


def test_wait_carries_on_as_answers_arrive(desk, monkeypatch):
    monkeypatch.setattr("jevact_dsl.authoring.compiler.file_model._POLL_SECONDS", 0.01)
    script, done = Script(), threading.Event()

    def answer():
        while not done.wait(0.01):
            for prompt in (desk.folder / "prompts").glob("*.prompt.md"):
                target = Path(str(prompt).replace(".prompt.", ".answer."))
                if not target.exists():
                    script.answer_in(target)

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        result = desk.once("--wait")
    finally:
        done.set()
        thread.join()
    assert result.exit_code == 0
    assert "Tests: 7 of 7 pass" in result.stdout


def test_the_output_keeps_the_models_comments_and_drops_what_no_rule_uses(desk):
    desk.compile()
    text = (desk.out / "policy.yaml").read_text()
    assert "      # Nothing else can be checked without the record.\n      looked_up:\n" in text
    assert "pool:" not in text


def test_a_prerequisites_steps_are_required_for_the_problems_after_it(desk):
    desk.compile()
    steps = {step.id: step.problems for step in load_policy(desk.out).handoff.spec.checklist}
    both = ["missing_volume", "cannot_save"]
    assert steps == {"ask_rebuilt": both, "mount_again": both, "make_room": ["cannot_save"]}


def test_prose_with_no_problems_gets_no_checklist(desk):
    script = Script({"problems": "problems: {}"})
    result = desk.compile(script)
    assert "checklist" not in script.prompts
    assert result.report["coverage"]["tools_without_rules"] == ["page_operator"]


def test_coverage_lists_what_is_not_enforced_and_what_has_no_source(desk):
    coverage = desk.compile(Script({UPGRADE_PROJECT: "rules: {}\nunenforced: []"})).report["coverage"]
    assert [(gap["line"], gap["text"], gap["why"]) for gap in coverage["unenforced"]] == [
        (10, "Tell the user that resizing takes a few minutes.", "It is about what the agent says afterwards."),
        (10, "Never discuss other projects.", None),
    ]
    assert coverage["tools_without_rules"] == ["upgrade_project"]
    assert coverage["rules_without_source"] == {"resize_volume": ["looked_up", "one_size"]}
    assert "Line 10: Never discuss other projects." in (desk.out / "coverage.md").read_text()


def test_every_source_is_spelt_as_the_prose_spells_it(desk):
    desk.compile()
    sources = [rule.source for rules in load_policy(desk.out).writes.values() for rule in rules.rules if rule.source]
    assert "A volume may **not** grow past its tier's limit." in sources
    assert all(source in PROSE for source in sources)


def test_several_tools_files_are_merged_and_a_reads_bad_schema_costs_no_repair(desk):
    broken = TOOLS[0] | {"input_schema": {"properties": {"id": {"type": "str"}}}}
    desk.tools.write_text(json.dumps([broken, *TOOLS[1:3]]))
    (more := desk.folder / "more.json").write_text(json.dumps(TOOLS[3:]))
    result = desk.compile(None, "--tools", more)
    assert (result.exit_code, result.report["usage"]["repairs"]) == (0, 0)
    assert "its schema is not valid" in result.stderr
    assert list(load_policy(desk.out).tools) == [tool["name"] for tool in TOOLS]


def test_a_changed_tool_recompiles_alone(desk):
    desk.compile(None, "--logs", desk.logs)
    tools = json.loads(json.dumps(TOOLS))
    tools[4]["description"] += " It cannot be undone."
    tools[4]["input_schema"]["properties"]["note"] = {"type": "string"}
    desk.tools.write_text(json.dumps(tools))
    script = Script()
    assert desk.compile(script, "--logs", desk.logs).exit_code == 0
    assert list(script.prompts) == [UPGRADE_PROJECT]


def test_inputs_with_a_byte_order_mark_and_crlf_give_the_same_prompts(desk):
    desk.compile()
    for path in (desk.prose, desk.tools):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    script = Script()
    assert desk.compile(script).exit_code == 0
    assert script.prompts == {}


@pytest.mark.parametrize("name", ["policy.yaml", "resize_volume_test.yaml", "policy.md"])
def test_an_edit_is_overwritten_only_with_force(desk, name):
    desk.compile()
    original = (desk.out / name).read_text()
    (desk.out / name).write_text(original + "# mine\n")
    result = desk.once()
    assert result.exit_code == 2
    assert name in result.stderr and "--force" in result.stderr
    assert (desk.out / name).read_text().endswith("# mine\n")
    assert desk.once("--force").exit_code == 0
    assert (desk.out / name).read_text() == original


def test_a_policy_written_by_hand_is_refused_before_any_prompt(desk):
    desk.out.mkdir()
    (desk.out / "policy.yaml").write_text("version: 1\n")
    assert desk.once().exit_code == 2
    assert not (desk.folder / "prompts").exists()


def test_the_inputs_may_lie_in_the_output_folder_and_change_there(desk):
    desk.out = desk.folder
    desk.prose = desk.prose.rename(desk.folder / "policy.md")
    assert desk.compile().exit_code == 0
    desk.prose.write_text(PROSE + "\nBe brief.\n")
    assert desk.compile().exit_code == 0
    assert desk.prose.read_text().endswith("Be brief.\n")


def test_tests_of_a_tool_that_is_gone_go_too_but_a_persons_own_stay(desk):
    desk.compile()
    (desk.out / "mine_test.yaml").write_text("tests: []\n")
    desk.tools.write_text(json.dumps([tool for tool in TOOLS if tool["name"] != "upgrade_project"]))
    desk.compile(Script({"shared": lambda usual: usual.replace(", upgrade_project", "")}))
    left = sorted(path.name for path in desk.out.glob("*_test.yaml"))
    assert left == ["hand-off_test.yaml", "mine_test.yaml", "resize_volume_test.yaml"]


def test_a_tools_name_cannot_lead_out_of_the_folders(desk):
    desk.tools.write_text(json.dumps(TOOLS).replace("upgrade_project", "../up/grade"))
    answers = {
        "shared": lambda usual: usual.replace("upgrade_project", "../up/grade"),
        "write...%2Fup%2Fgrade": UPGRADE.replace("upgrade_project", "../up/grade"),
    }
    assert desk.compile(Script(answers)).exit_code == 0
    assert not (desk.folder / "up").exists()
    assert "the user does not" in desk.jevact("test", desk.out, "--format", "json").stdout


def test_with_logs_and_an_engine_the_policy_is_tuned(desk):
    def distrustful(body):
        answers = {name: {"type": "noul", "noul": 0.01} for name in body["questions"]}
        return {"model": "mock", "answers": answers, "usage": {"input_tokens": 1, "output_tokens": 0}}

    desk.log([run(*SHOWN, resize(80))] * 20)
    with mock_server(distrustful) as judge:
        result = desk.compile(None, "--logs", desk.logs, "--engine", f"systemone:{judge.url}")
    assert result.exit_code == 0, result.stderr
    assert "agreed" in load_tuning(result.report["tuning"]["file"]).drop["resize_volume"]
    assert desk.compile().exit_code == 0
    assert Path(result.report["tuning"]["file"]).exists()


def test_a_bad_line_of_the_log_is_reported_and_the_rest_is_used(desk):
    desk.logs.write_text(desk.logs.read_text() + "{oops\n")
    result = desk.compile(None, "--logs", desk.logs)
    assert result.exit_code == 2
    assert f"runs.jsonl:{len(RUNS) + 1}" in result.stderr.replace(", line ", ":")
    assert result.report["review"]["by_tool"]["resize_volume"]["all"]["calls"] == len(RUNS)


def test_logs_with_no_time_need_now(desk):
    desk.log([{"messages": entry["messages"]} for entry in RUNS])
    result = desk.compile(None, "--logs", desk.logs)
    assert (result.exit_code, "--now" in result.stderr) == (2, True)
    assert desk.compile(None, "--logs", desk.logs, "--now", "2030-01-10T09:00").exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--llm", "gpt"], "openai:MODEL or files:DIR"),
        (["--llm", "files:"], "openai:MODEL or files:DIR"),
        (["--now", "soonish"], "`now` is 'soonish'"),
        (["--logs", "absent.jsonl"], "absent.jsonl"),
        (["--tools", "absent.json"], "absent.json"),
        (["--engine", "none"], "--logs"),
    ],
)
def test_unusable_options_are_refused_before_any_prompt(desk, options, message):
    result = desk.once(*options)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (desk.folder / "prompts").exists()


@pytest.mark.parametrize(
    ("content", "message"), [(" \n", "is empty"), ("word " * 300_000, "limit of 1 MiB")], ids=["", "large"]
)
def test_unusable_prose_is_refused(desk, content, message):
    desk.prose.write_text(content)
    result = desk.once()
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_with_no_hand_off_tool_nothing_is_asked_about_problems_nor_about_reads_and_replies(desk):
    desk.tools.write_text(json.dumps(TOOLS[:-1]))
    script = Script({"shared": lambda usual: usual.replace("[page_operator]", "[]")})
    result = desk.compile(script)
    assert sorted(script.prompts) == ["shared", RESIZE, UPGRADE_PROJECT]
    assert (result.exit_code, result.report["needs"]) == (0, {})


def test_every_prompt_starts_with_all_the_schemas_and_every_field_of_the_results(desk):
    odd = {"volume_id": "V7", "Zone Name": "b", "wwn": None, "tags": {"tag_41": "x"}, "io": {"iops": 5}}
    desk.log([run(("show_volume", {"volume_id": "V7"}, odd)), *RUNS])
    script = Script()
    desk.compile(script, "--logs", desk.logs)
    (start,) = {
        prompt.partition("\n## The shared part of")[0].partition("\n# Task")[0] for prompt in script.prompts.values()
    }
    assert all(json.dumps(tool["input_schema"]) in start for tool in TOOLS)
    shape = json.loads(re.search("the shape of its whole results: (.*)", start)[1])
    assert shape.items() >= {"Zone Name": "str", "wwn": "any", "tags": {"*": "str"}, "io": {"iops": "number"}}.items()
