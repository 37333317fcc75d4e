"""What an audit record says, and how its decision is found again."""

import json
import pickle
import subprocess
import sys

import pytest

from jevact_dsl import Gate
from jevact_dsl.testing import ScriptedAgent, call, say, together
from tests.gate.payments import HISTORY, policy

POLICY = """
reads: [verify, get_invoice, search_help]
writes:
  refund: {rules: {small: args.amount <= 100, modest: {require: args.amount <= 50, on_fail: hold}}}
  credit:
"""
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def records():
    return []


@pytest.fixture
def gate(records):
    return Gate(policy(POLICY), "none", audit=records.append)


def test_a_decision_has_its_records_id_and_none_without_a_log(gate, records):
    messages = [*HISTORY, call("refund", amount=10)]
    decisions = [gate.check(messages), gate.check(messages, conversation_id="c1")]
    assert [(r["id"], r["conversation_id"]) for r in records] == [(decisions[0].id, None), (decisions[1].id, "c1")]
    assert decisions[0].id != decisions[1].id == decisions[1].to_dict()["id"]
    assert pickle.loads(pickle.dumps(decisions[0])).id == decisions[0].id
    assert Gate(policy(POLICY), "none").check(messages).id is None


def test_it_names_each_gated_call_although_all_were_allowed(gate, records):
    proposal = together(call("refund", amount=10), call("search_help", query="a"), call("credit", amount=1))
    ids = [entry["id"] for entry in proposal["tool_calls"]]
    assert gate.check([*HISTORY, proposal]) and gate.check_call([*HISTORY, proposal], 2)
    assert gate.check([*HISTORY, say("Done.")])
    refund, credit = {"id": ids[0], "tool": "refund", "call": 0}, {"id": ids[2], "tool": "credit", "call": 2}
    assert [record["calls"] for record in records] == [[refund, credit], [credit], []]


def test_a_steps_attempts_share_the_id_of_the_first(gate, records):
    steps = [gate.step(HISTORY, ScriptedAgent([call("refund", amount=n) for n in (500, 70)])) for _ in range(2)]
    assert [r["id"] for r in records] == [decision.id for step in steps for decision in step.decisions]
    assert [r["step_id"] for r in records] == [step.decisions[0].id for step in steps for _ in range(2)]
    assert records[1]["holds"] == [{"id": steps[0].holds[0].id, "rule": "modest", "tool": "refund", "call": 0}]


def test_of_what_the_agent_wrote_only_a_bounded_id_is_logged_and_stays_on_its_line(tmp_path):
    log = tmp_path / "audit.jsonl"
    gate = Gate(policy(POLICY), "none", audit=log)
    for proposal in (call("refund", amount=70, note="SECRET"), call("SECRET")):
        proposal["tool_calls"][0]["id"] = '\n{"version": 2}\x1b' + "x" * 100_000
        assert not gate.check([*HISTORY, proposal | {"content": "SECRET"}])
    lines = log.read_text().splitlines()
    assert [len(json.loads(line)["calls"][0]["id"]) for line in lines] == [256, 256]
    assert not any(word in "".join(lines) for word in ("SECRET", "\x1b", "refund me"))


@pytest.mark.parametrize(
    ("header", "trace"),
    [
        (f"00-{TRACE}-{SPAN}-01", TRACE),
        (f"01-{TRACE}-{SPAN}-01-more", TRACE),
        (f"00-{TRACE}-{SPAN}-01-more", None),
        (f"ff-{TRACE}-{SPAN}-01", None),
        (f"00-{'0' * 32}-{SPAN}-01", None),
        (f"00-{TRACE}-{'0' * 16}-01", None),
        ("any words", None),
    ],
)
def test_only_a_valid_traceparent_gives_the_trace(gate, records, header, trace):
    assert gate.check([*HISTORY, call("refund", amount=10)], traceparent=header)
    # Another test may have given this process a tracer, which would start a trace of its own.
    assert (records[0]["trace_id"] == TRACE) is (trace is not None)
    assert records[0]["trace_id"] not in ("0" * 32, header)


WITH_A_TRACER = f"""
from jevact_dsl import Gate
from jevact_dsl.testing import call

records = []
gate, messages = Gate("airline", "none", audit=records.append), [call("cancel_reservation", reservation_id="R")]
gate.check(messages)
gate.check(messages, traceparent="00-{TRACE}-{SPAN}-01")
assert [(r["trace_id"], r["span_id"]) for r in records] == [(None, None), ("{TRACE}", "{SPAN}")]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
with trace.get_tracer("app").start_as_current_span("request") as request:
    gate.check(messages)
    gate.check(messages, traceparent="00-{TRACE}-{SPAN}-01")
spans = exporter.get_finished_spans()[:2]
assert [span.parent.span_id for span in spans] == [request.context.span_id, 0x{SPAN}]
logged = [(int(r["trace_id"], 16), int(r["span_id"], 16)) for r in records[2:]]
assert logged == [(span.context.trace_id, span.context.span_id) for span in spans]
"""


def test_the_record_names_the_checks_own_span_under_the_callers():
    pytest.importorskip("opentelemetry.sdk")
    done = subprocess.run([sys.executable, "-c", WITH_A_TRACER], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
