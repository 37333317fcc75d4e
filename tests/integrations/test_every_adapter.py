"""What every adapter promises, with each real framework and each way of calling it."""

import importlib
import json
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import agents
import openai
import pytest

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.extras import REQUIREMENTS
from jevact_dsl.integrations.langchain import GateMiddleware
from jevact_dsl.testing import ScriptedJudge
from tests.integrations.drivers import DRIVERS
from tests.integrations.provider import Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, POLICY, PROMPT, REFUSAL, RIGHT, WRONG, write_policy

every_way = pytest.mark.parametrize("drive", DRIVERS.values(), ids=list(DRIVERS))
every_framework = pytest.mark.parametrize(
    "drive", [pytest.param(drive, id=name) for name, drive in DRIVERS.items() if name.endswith(", async")]
)
every_stream = pytest.mark.parametrize(
    "drive",
    [pytest.param(d, id=name) for name, d in DRIVERS.items() if name.endswith(", stream") and "lang" not in name],
)


def feedback_counts(provider):
    return [json.dumps(request).count(FEEDBACK_HEADER) for request in provider.requests]


@every_way
def test_a_blocked_draft_is_revised_and_leaves_no_trace(drive, run, provider, gate):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    steps = []
    assert drive(run, provider.url, gate, **OPTIONS, on_step=steps.append) == DONE.text
    assert run.ran == [("get_order", "A1"), ("refund", 40)]
    assert RIGHT.text in repr(run.seen)
    assert run.leaks == []
    assert feedback_counts(provider) == [0, 0, 1, 0]
    assert "DRAFT" not in json.dumps(provider.requests[3])
    assert [step.outcome for step in steps] == ["passed", "revised", "passed"]
    assert [[found.rule for found in decision.violations] for decision in steps[1].decisions] == [["amount"], []]
    assert len(steps[1].usage) == 2


@every_way
def test_a_stubborn_model_ends_in_the_refusal(drive, run, provider, gate):
    provider.play(LOOKUP, WRONG, WRONG, WRONG)
    assert drive(run, provider.url, gate, **OPTIONS) == REFUSAL
    assert (run.ran, run.leaks) == ([("get_order", "A1")], [])
    assert feedback_counts(provider) == [0, 0, 1, 1]


@every_framework
def test_context_and_time_are_read_at_each_step(drive, run, provider, gate):
    provider.play(LOOKUP, RIGHT, DONE)
    times, steps = iter(["2026-03-02T12:00", "2026-05-02T12:00", None]), []
    drive(run, provider.url, gate, context=lambda _: {"customer": "c8"}, now=lambda: next(times), on_step=steps.append)
    assert {found.rule for found in steps[1].decisions[0].violations} == {"owner", "in_time"}
    assert run.refunds == []


@every_framework
def test_the_judge_reads_the_user_and_never_the_feedback(drive, run, provider, tmp_path):
    policy = write_policy(tmp_path, POLICY + "    questions: {agreed: {ask: Did the user agree, bad_if: no}}\n")
    judge = ScriptedJudge({"agreed": 0.01})
    provider.play(LOOKUP, RIGHT, RIGHT, DONE)
    drive(run, provider.url, Gate(policy, judge), **OPTIONS)
    assert run.refunds == []
    assert PROMPT in repr(judge.requests)
    assert FEEDBACK_HEADER not in repr(judge.requests)


@every_way
def test_an_advised_call_is_discarded_once_and_runs_when_it_is_sent_again(drive, run, provider, tmp_path):
    policy = write_policy(tmp_path, POLICY + "second_opinion: true\n")
    provider.play(LOOKUP, Reply("DRAFT", RIGHT.calls), RIGHT, DONE)
    steps = []
    gate = Gate(policy, ScriptedJudge({"second_opinion": 0.99}))
    assert drive(run, provider.url, gate, **OPTIONS, on_step=steps.append) == DONE.text
    advised, repeated = steps[1].decisions
    assert (advised.verdict, repeated.advice, steps[1].outcome) == ("allow", None, "revised")
    assert json.dumps(advised.advice)[1:-1] in json.dumps(provider.requests[2])
    assert (run.refunds, run.leaks, feedback_counts(provider)) == ([40], [], [0, 0, 1, 0])


@every_framework
def test_a_tool_that_the_policy_does_not_know_is_blocked(drive, run, provider, gate):
    provider.play(Reply("DRAFT", [("wire_money", {})]), DONE)
    assert drive(run, provider.url, gate, **OPTIONS) == DONE.text
    assert (feedback_counts(provider), run.leaks) == ([0, 1], [])


@every_framework
def test_a_policy_without_schemas_takes_the_agents_tools(drive, run, provider, tmp_path):
    policy = write_policy(tmp_path, POLICY.replace("tools: tools.json", ""))
    provider.play(LOOKUP, Reply(calls=[("refund", {"id": "A1"})]), RIGHT, DONE)
    steps = []
    drive(run, provider.url, Gate(policy, "none"), **OPTIONS, on_step=steps.append)
    assert (run.refunds, steps[1].decisions[0].violations[0].rule) == ([40], "arguments")


@every_stream
def test_cut_off_arguments_are_blocked_and_not_completed(drive, run, provider, gate):
    provider.play(LOOKUP, Reply(calls=[("refund", '{"id": "A1", "amount": 4')]), RIGHT, DONE)
    drive(run, provider.url, gate, **OPTIONS)
    assert (run.refunds, feedback_counts(provider)) == ([40], [0, 0, 1, 0])


@every_way
@pytest.mark.parametrize("filtered", [False, True])
def test_a_call_cut_off_before_its_arguments_is_not_one_without_any(drive, run, provider, tmp_path, filtered):
    write_policy(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "refund", "input_schema": {"type": "object"}}]))
    (tmp_path / "policy.yaml").write_text("{version: 1, name: shop, tools: tools.json, writes: {refund: }}")
    provider.play(Reply(calls=[("refund", "")], cut=True, filtered=filtered), DONE)
    steps = []
    # Some frameworks end the run on such a reply, before the gate sees it.
    with suppress(agents.ModelBehaviorError, openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
        drive(run, provider.url, Gate(tmp_path / "policy.yaml", "none"), on_step=steps.append)
    assert "passed" not in [step.outcome for step in steps]
    assert run.ran == []


@every_way
def test_an_error_in_the_retry_is_raised_and_the_draft_stays_blocked(drive, run, provider, gate):
    provider.play(LOOKUP, WRONG, Reply("over quota", status=403))
    with pytest.raises(Exception, match="over quota"):
        drive(run, provider.url, gate, **OPTIONS)
    assert (run.refunds, run.leaks) == ([], [])


def test_options_that_cannot_work_are_refused_at_once(gate):
    async def later(step): ...

    with pytest.raises(InputError, match="cannot be an async function"):
        GateMiddleware(gate, on_step=later)
    with pytest.raises(InputError, match="must be a Gate"):
        GateMiddleware(gate.policy)


def test_each_adapter_names_its_missing_extra_and_needs_no_other():
    program = """
import importlib, sys
for name in "langchain langchain_core agents pydantic_ai openai anthropic starlette fastapi aiohttp torch".split():
    sys.modules[name] = None
for adapter in "langchain openai_agents pydantic_ai openai anthropic".split():
    try:
        importlib.import_module(f"jevact_dsl.integrations.{adapter}")
    except ImportError as error:
        print(error)
"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    extras = ["langchain", "openai-agents", "pydantic-ai", "openai", "anthropic"]
    for line, extra in zip(lines.splitlines(), extras, strict=True):
        assert f'pip install ".[{extra}]"' in line
        assert not any(name in line for name in ("starlette", "fastapi", "aiohttp", "torch"))


@pytest.mark.parametrize("release", ["0.1.0", "99.0"])
@pytest.mark.parametrize("extra", REQUIREMENTS)
def test_an_adapter_refuses_a_release_that_it_cannot_hook_into(extra, release, tmp_path, monkeypatch):
    needed = REQUIREMENTS[extra]
    installed = tmp_path / f"{needed.package.replace('-', '_')}-{release}.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text(f"Name: {needed.package}\nVersion: {release}\n")
    monkeypatch.syspath_prepend(tmp_path)
    adapter = f"jevact_dsl.integrations.{extra.replace('-', '_')}"
    monkeypatch.delitem(sys.modules, adapter)
    with pytest.raises(ImportError) as refused:
        importlib.import_module(adapter)
    assert f"needs {needed} ({release} is installed)" in str(refused.value)


def test_each_extra_installs_the_releases_that_its_adapter_accepts():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for extra, needed in REQUIREMENTS.items():
        assert str(needed) in project["optional-dependencies"][extra]
