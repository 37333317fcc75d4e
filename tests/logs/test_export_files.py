"""Exports as files: large, cut off, of a format that is not read, and given to the commands."""

import gzip
import io
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl import load_policy
from jevact_dsl.logs import files
from jevact_dsl.logs.records import records_in, stream_records
from jevact_dsl.logs.runs import Run, count_runs, read_runs
from tests.logs.desk import POLICY, SCHEMAS
from tests.logs.exports import (
    FORMATS,
    LOOKED_UP,
    lines,
    observation,
    otlp,
    otlp_span,
    refund,
    requests,
    result,
    says,
    system,
    verdicts,
)

MESSAGES = [*LOOKED_UP, refund("c1", 40), result("c1", "refunded"), refund("c2", 5)]
EXPECTED = [(40,), (5, "once")]


def steps(count, prompt="Be brief."):
    return [step for at in range(count) for step in requests([system(prompt), *MESSAGES], 100 * at, trace=f"t{at}")]


@pytest.fixture
def early_streaming(monkeypatch):
    """A value is streamed when it is longer than this, which is otherwise some megabytes."""
    monkeypatch.setattr(files, "_HEAD_BYTES", 1 << 14)


@pytest.mark.parametrize("name", ["export.json", "export.jsonl.gz"])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_streamed_export_gives_the_same_verdicts(policy, early_streaming, kind, name):
    data = b"\xef\xbb\xbf" + FORMATS[kind](steps(10)).replace("\n", "\r\n").encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert verdicts(policy, name) == EXPECTED * 10


@pytest.mark.parametrize("kind", ["genai", "langsmith", "flat"])
def test_memory_does_not_grow_with_the_export(policy, monkeypatch, kind):
    Path("export.json").write_text(FORMATS[kind](steps(100, "x" * 60_000)))
    monkeypatch.setattr(files, "_HEAD_BYTES", 1 << 18)
    tracemalloc.start()
    count = sum(isinstance(run, Run) for run in read_runs(["export.json"]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 100
    assert peak < Path("export.json").stat().st_size / 5


@pytest.mark.parametrize("kind", ["genai", "openinference", "langsmith"])
def test_a_document_that_is_cut_off_gives_the_spans_before_the_cut(policy, kind):
    text = FORMATS[kind](steps(4))
    Path("export.json").write_text(text[: text.index("t3-300")])
    problem, *judged = verdicts(policy, "export.json")
    assert "not JSON" in problem
    assert judged == EXPECTED * 3


def test_a_long_broken_line_costs_only_its_rest(policy, early_streaming):
    first, second = (json.dumps(otlp([otlp_span(step) for step in half])) for half in (steps(20)[:30], steps(20)[30:]))
    Path("export.jsonl").write_text(first.replace('"t9-900"', "?") + "\n" + second)
    problem, *judged = verdicts(policy, "export.jsonl")
    assert problem.startswith("export.jsonl:1: not JSON")
    assert judged == EXPECTED * 19


@pytest.mark.parametrize("indent", [None, 1])
def test_arguments_with_a_repeated_key_stay_refused(policy, early_streaming, indent):
    reply = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "refund", "input": "HERE"}]}
    runs = json.loads(FORMATS["langsmith"]([*steps(10), *requests([*LOOKED_UP, reply], 5000, trace="last")]))
    Path("runs.json").write_text(json.dumps(runs, indent=indent).replace('"HERE"', '{"amount": 99, "amount": 1}'))
    *_, run = read_runs(["runs.json"])
    assert "amount" in run.conversation.turns[-1].calls[0].problem


SHAREGPT = {"conversations": [{"from": "human", "value": "Hi"}]}


@pytest.mark.parametrize(
    ("name", "text", "look"),
    [
        ("a.jsonl", lines([SHAREGPT] * 2000), "ShareGPT"),
        ("a.json", json.dumps([SHAREGPT] * 5), "ShareGPT"),
        ("a.jsonl", lines([{"instruction": "Add", "input": "1, 2", "output": "3"}] * 5), "Alpaca"),
        ("a.jsonl", lines([{"resourceLogs": []}] * 5), "OpenTelemetry logs"),
        ("a.jsonl", lines([{"level": "info", "msg": "up"}] * 5), "objects with the keys 'level', 'msg'"),
        ("a.jsonl", lines([{"messages": [{"from": "me"}]}] * 5), "line 1: message 0: it has no `role`"),
        ("a.json", json.dumps({"events": [1]}), "objects with the keys 'events'"),
        ("a.csv", "id,input\n1,Hi\n2,Ho\n", "CSV"),
        ("a.log", "INFO up\nINFO down\n", "something other than JSON"),
    ],
    ids=range(9),
)
def test_a_format_that_is_not_read_gets_one_message(policy, name, text, look):
    Path(name).write_text(text)
    [message] = verdicts(policy, name)
    assert message.startswith(f"{name}: it looks like ")
    assert look in message
    assert "Langfuse" in message


def test_a_file_that_is_not_read_is_not_counted_as_one_run(policy, jevact):
    Path("a.jsonl").write_text(lines([SHAREGPT] * 5))
    done = jevact("replay", policy, "a.jsonl", "-", "--engine", "none", stdin=lines([MESSAGES]))
    assert "1 file could not be used" in done.stderr


def test_spans_of_no_model_get_one_message(policy):
    Path("a.jsonl").write_text(lines(otlp([otlp_span(step, lambda _: {"url": "/"})]) for step in steps(3)))
    assert verdicts(policy, "a.jsonl") == ["a.jsonl: none of its spans is a call of a model"]


def test_runs_are_counted_for_the_progress_bar_unless_that_means_reading_an_export(policy):
    Path("runs.jsonl").write_text(lines([MESSAGES] * 3))
    Path("export.json").write_text(FORMATS["genai"](steps(1)))
    assert (count_runs(["runs.jsonl", "tools.json"]), count_runs(["runs.jsonl", "export.json"])) == (3, None)


def test_broken_spans_are_counted_and_only_the_first_are_shown(policy, jevact):
    broken = [{**otlp_span(step), "attributes": 1} for step in steps(10)[3:]]
    Path("export.json").write_text(json.dumps(otlp([*map(otlp_span, steps(1)), *broken])))
    done = jevact("replay", policy, "export.json", "--engine", "none", "--decisions", "-")
    assert done.exit_code == 2
    assert [json.loads(line)["verdict"] for line in done.stdout.splitlines()] == ["allow", "block"]
    assert done.stderr.count("are not a list") == 10
    assert "27 spans could not be used" in done.stderr


@pytest.mark.parametrize("kind", FORMATS)
def test_init_takes_the_tools_from_the_logs(policy, jevact, kind):
    done = jevact("init", "--logs", "-", "-o", "starter", stdin=FORMATS[kind](steps(2)))
    assert done.exit_code == 0, done.output
    made = load_policy("starter")
    assert {name: tool.schema for name, tool in made.tools.items()} == SCHEMAS
    assert (list(made.reads), list(made.spec.records)) == (["get_order"], ["order"])


def test_init_asks_for_tools_that_the_logs_lack(policy, jevact):
    Path("runs.jsonl").write_text(lines([[*MESSAGES, says("Done.")]]))
    for logs in ([], ["--logs", "runs.jsonl"]):
        done = jevact("init", *logs, "-o", "starter")
        assert (done.exit_code, Path("starter").exists()) == (2, False)
        assert "give --tools FILE" in done.stderr


def test_replay_takes_the_tools_from_the_logs_and_the_context_from_its_option(policy, jevact):
    rule = "      capped: args.amount <= context.cap\ncontext: {cap: number}\n"
    policy.write_text(POLICY.replace("tools: tools.json\n", "") + rule)
    options = "--engine", "none", "--decisions", "-", "--context", '{"cap": 10}'
    done = jevact("replay", policy, "-", *options, stdin=FORMATS["langsmith"](steps(1)))
    assert done.exit_code == 0, done.output
    decisions = map(json.loads, done.stdout.splitlines())
    assert [[violation["rule"] for violation in each["violations"]] for each in decisions] == [["capped"], ["once"]]


@pytest.mark.parametrize("value", [b"NaN", b"-Infinity", rb'"\ud83d"', rb'"\ude00"', b'"caf\xe9"', b'"a\tb"'])
def test_what_strict_json_lacks_does_not_end_the_stream(policy, early_streaming, value):
    runs = [{"cost": "HERE", **run} for run in json.loads(FORMATS["langsmith"](steps(10)))]
    Path("export.json").write_bytes(json.dumps(runs).encode().replace(b'"HERE"', value))
    assert verdicts(policy, "export.json") == EXPECTED * 10


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["spans", "data", "id", "\u00e9"]), inner),
)


@given(VALUES, st.integers(1, 50), st.sampled_from([None, 1]), st.booleans())
def test_a_document_has_the_same_records_wherever_its_chunks_end(value, size, indent, escaped):
    data = io.BytesIO(json.dumps(value, indent=indent, ensure_ascii=escaped).encode())
    assert list(stream_records(SimpleNamespace(read=lambda _: data.read(size)))) == list(records_in(value))


def test_a_run_that_names_its_trace_is_still_a_run(policy):
    trace = {"id": "t", "timestamp": "2026-03-02", "session_id": "s"}
    Path("runs.jsonl").write_text(lines([{"messages": MESSAGES, "trace": trace}]))
    assert verdicts(policy, "runs.jsonl") == EXPECTED


def test_a_folder_of_langfuses_tables(policy):
    own = [replace(step, trace=step.id) for step in requests(MESSAGES)]
    tables = {
        "observations": map(observation, own),
        "traces": [{"id": s.trace, "timestamp": "2026-03-02", "project_id": "p", "session_id": "s1"} for s in own],
        "scores": [{"id": "x", "trace_id": None, "value": 1, "data_type": "NUMERIC"}],
    }
    for name, rows in tables.items():
        Path("export", name).mkdir(parents=True)
        Path("export", name, "hour.jsonl").write_text(lines(rows))
    assert [run.id for run in read_runs(["export"])] == ["s1"]
    assert verdicts(policy, "export") == EXPECTED
