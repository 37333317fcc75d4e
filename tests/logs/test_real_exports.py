"""Exports that the real frameworks and tracing libraries wrote, against what the live gate decided."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jevact_dsl.logs.runs import Problem, read_runs
from jevact_dsl.logs.tools import LoggedTools
from tests.logs.desk import SCHEMAS, SESSION
from tests.logs.exports import verdicts

AMOUNTS = (77777, 39, 40, 1)
# These trace the requests below the gate, so they hold the drafts that it discarded.
WITH_DRAFTS = (
    *("pydantic-ai-twice-instrumented", "openinference-langchain", "openinference-langchain-twice-instrumented"),
    *("openinference-agents", "openinference-agents-chat", "openllmetry-langchain"),
)
WITHOUT_DRAFTS = (
    *("pydantic-ai", "openinference-chat", "openinference-chat-streamed", "openinference-chat-over-the-limit"),
    *("openinference-responses", "openllmetry-chat", "openllmetry-responses", "contrib-chat"),
    *("langfuse-langchain", "langsmith-langchain", "langsmith-chat", "pydantic-ai-console"),
)
PLAIN_SPANS = ("langfuse-observed", "langsmith-traced")
OTHERS = ("pydantic-ai-without-content", "langfuse-ungated", "langsmith-ungated", *PLAIN_SPANS)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    own = ("OTEL_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_", "TRACELOOP_", "OPENINFERENCE_", "OPENAI_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    command = [sys.executable, "-m", "tests.logs.recording", folder, *WITH_DRAFTS, *WITHOUT_DRAFTS, *OTHERS]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env={**environment, "no_proxy": "*"}, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return folder


def live_verdicts(folder, case):
    records = map(json.loads, (folder / f"{case}.audit").read_text().splitlines())
    writes = [record for record in records if record["check"] == "write"]
    return [(amount, *(v["rule"] for v in each["violations"])) for amount, each in zip(AMOUNTS, writes, strict=True)]


@pytest.mark.parametrize("case", [*WITH_DRAFTS, *WITHOUT_DRAFTS])
def test_replay_agrees_with_the_live_gate(recorded, case):
    live = live_verdicts(recorded, case)
    assert live == [(77777, "amount"), (39,), (40,), (1, "once")]
    delivered = [verdict for verdict in live if len(verdict) == 1]
    assert verdicts(recorded, recorded / f"{case}.jsonl") == (live if case in WITH_DRAFTS else delivered)


@pytest.mark.parametrize("case", [*WITH_DRAFTS, *WITHOUT_DRAFTS])
def test_an_export_is_one_whole_conversation(recorded, case):
    [run] = read_runs([recorded / f"{case}.jsonl"])
    turns = run.conversation.through(len(run.conversation.turns) - 1).turns
    assert [(turn.role, turn.text, len(turn.calls)) for turn in turns if turn.role in ("user", "agent")] == [
        ("user", "Refund order A1, please.", 0),
        ("agent", "", 2),
        ("agent", "Shall I refund 40?", 0),
        ("user", "Yes.", 0),
        ("agent", "", 1),
        ("agent", "Once more.", 1),
        ("agent", "All done.", 0),
    ]
    assert [turn.result.call.name for turn in turns if turn.result] == ["get_order", "get_order", "refund", "refund"]
    assert list(run.times) == sorted(run.times)
    assert run.id == SESSION if "langchain" in case else run.id in (recorded / f"{case}.jsonl").read_text()


@pytest.mark.parametrize("case", PLAIN_SPANS)
def test_a_tool_that_is_traced_as_any_function_keeps_its_failure(recorded, case):
    [run] = read_runs([recorded / f"{case}.jsonl"])
    results = [turn.result for turn in run.conversation.turns if turn.result and turn.result.call.name == "refund"]
    assert [(result.call.arguments["amount"], result.flagged) for result in results] == [(39, True)]


@pytest.mark.parametrize("case", ["langfuse-ungated", "langsmith-ungated"])
def test_an_agent_that_had_no_gate(recorded, case):
    found = verdicts(recorded, recorded / f"{case}.jsonl")
    assert found == [(77777, "amount"), (39, "once"), (40, "once"), (1, "once")]


@pytest.mark.parametrize(
    "case",
    [
        *("pydantic-ai", "openinference-chat", "openinference-agents", "openinference-langchain", "openllmetry-chat"),
        *("langfuse-ungated", "langsmith-ungated", "langsmith-chat", "langfuse-langchain", "langsmith-langchain"),
    ],
)
def test_the_tool_schemas_are_found(recorded, case):
    [run], logged = read_runs([recorded / f"{case}.jsonl"]), LoggedTools()
    logged.add(run.tools)
    found = {name: tool.schema["required"] for name, tool in logged.tools().items()}
    assert found == {name: schema["required"] for name, schema in SCHEMAS.items()}


def test_traces_without_content_get_one_message(recorded):
    [problem] = read_runs([recorded / "pydantic-ai-without-content.jsonl"])
    assert isinstance(problem, Problem)
    assert "turn on content capture" in problem.message
