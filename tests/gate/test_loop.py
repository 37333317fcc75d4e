import asyncio
import json
import threading

import pytest

from jevact_dsl import Gate, InputError, JudgeError
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, say, user
from tests.support.shop import NOW, gate_of, looked_up, policy_of, refund

POLICY = """
    refusal: That cannot be done.
    writes:
      refund:
        questions:
          wanted: {ask: Is it wanted?, bad_if: no}
        rules:
          small: {require: args.amount < 50, message: "{amount} is too much."}
    handoff:
      tools: transfer
      rules: {tried: called('get_order')}
"""
HISTORY = [user("Refund me")]
BAD, GOOD, TRANSFER = refund(amount=90), refund(amount=9), call("transfer")


@pytest.fixture(params=["step", "astep"])
def run(request):
    def step(proposals, top="", answers=None, **settings):
        gate, _ = gate_of(POLICY + top, answers, **settings)
        agent = ScriptedAgent(proposals)

        async def propose(messages):
            return agent(messages)

        found = gate.step(HISTORY, agent) if request.param == "step" else asyncio.run(gate.astep(HISTORY, propose))
        assert len(found.decisions) == len(agent.seen) == len(proposals)
        assert [user("Refund me")] == HISTORY
        return found, agent.seen

    return step


@pytest.mark.parametrize(
    ("proposals", "top", "outcome"),
    [
        ([GOOD], "", "passed"),
        ([BAD, GOOD], "", "revised"),
        ([BAD, BAD, say("I cannot.")], "", "revised"),
        ([BAD, BAD, BAD], "    on_exhausted: release", "released"),
        ([TRANSFER, TRANSFER], "", "released"),
        ([BAD, TRANSFER, BAD, GOOD], "", "revised"),
    ],
)
def test_what_gets_through_is_the_proposal_itself(run, proposals, top, outcome):
    step, _ = run(proposals, top)
    assert step.outcome == outcome
    assert step.message is proposals[-1]


@pytest.mark.parametrize(
    ("proposals", "top", "answers"),
    [
        ([BAD, BAD, BAD], "", None),
        ([BAD], "    budgets: {write: 0}", None),
        ([GOOD], "    on_exhausted: release", {"wanted": JudgeError("down")}),
    ],
)
def test_a_refusal_takes_the_place_of_the_write(run, proposals, top, answers):
    step, _ = run(proposals, top, answers)
    assert (step.outcome, step.message) == ("refused", say("That cannot be done."))


def test_feedback_is_for_one_retry_and_the_second_says_to_stop(run):
    _, seen = run([BAD, refund(amount=80), GOOD])
    assert [messages[:-1] for messages in seen[1:]] == [HISTORY, HISTORY]
    first, second = (messages[-1]["content"] for messages in seen[1:])
    assert first.startswith(FEEDBACK_HEADER)
    assert ("90 is too much" in first, "ask the user" in first) == (True, True)
    assert ("90" in second, "Reply to the user" in second) == (False, True)


def test_resending_is_offered_only_where_it_would_work(run):
    assert "send it again" in run([BAD, GOOD], "    on_exhausted: release")[1][1][-1]["content"]


def test_shadow_never_retries(run):
    step, _ = run([BAD], shadow=True)
    assert (step.outcome, step.decisions[0].shadow[0].rule) == ("passed", "small")


def test_blind_arms(run):
    assert run([GOOD, BAD], arm="placebo")[0].outcome == "revised"
    assert run([BAD], arm="random:0")[0].outcome == "passed"
    assert run([GOOD] * 3, arm="random:1")[0].outcome == "released"
    with pytest.raises(InputError, match="only in the decision loop"):
        gate_of(POLICY, arm="placebo")[0].check([GOOD])
    with pytest.raises(InputError, match="no arm"):
        gate_of(POLICY, arm="random:2")


def test_a_call_cannot_hide_before_the_last_message_of_a_proposal():
    with pytest.raises(InputError):
        gate_of(POLICY)[0].step(HISTORY, lambda _: [BAD, user("Yes"), say("Done")])


def test_a_call_in_any_message_of_a_proposal_is_checked_or_refused():
    loop = gate_of(POLICY)[0].loop(HISTORY)
    try:
        assert not loop.review([BAD, say("Done")]).allowed
    except InputError:
        assert not loop.done


def test_the_judge_reads_the_history_while_the_agent_writes():
    class Prefetching(ScriptedJudge):
        prefetches = True
        read = threading.Event()

        def prefetch(self, state):
            self.body = state.body
            self.read.set()

    def propose(_):
        assert judge.read.wait(30)
        return GOOD | {"content": "One moment."}

    judge = Prefetching()
    Gate(policy_of(POLICY), judge).step([*HISTORY, *looked_up()], propose, now=NOW)
    assert judge.body == judge.requests[0][0].body


def test_the_audit_log_holds_no_text_unless_asked(run, tmp_path):
    proposals = [refund(order_id="SECRET", amount=77.25), call("SECRET"), GOOD]
    run(proposals, audit=tmp_path / "audit.jsonl")
    text = (tmp_path / "audit.jsonl").read_text()
    records = [json.loads(line) for line in text.splitlines()]
    assert "SECRET" not in text
    assert "too much" not in text
    assert [(r["version"], r["verdict"], r["attempt"], r["outcome"]) for r in records] == [
        (2, "block", 1, None),
        (2, "block", 2, None),
        (2, "allow", 3, "revised"),
    ]
    assert records[0]["violations"] == [{"rule": "small", "tool": "refund", "call": 0, "by": "code", "questions": []}]
    assert (records[2]["answers"], records[2]["engine"]) == ({"wanted": 0.5}, "scripted")
    assert records[2]["policy_hash"] == policy_of(POLICY).digest

    run(proposals, audit=records.append, audit_text=True)
    assert "SECRET" in records[3]["feedback"]


def test_each_check_has_a_span():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
    gate_of(POLICY)[0].step(HISTORY, ScriptedAgent([BAD, GOOD]))
    exporter.shutdown()
    assert [
        (s.name, s.attributes["jevact.verdict"], s.attributes["jevact.violations"])
        for s in exporter.get_finished_spans()
    ] == [
        ("jevact.check", "block", ("small",)),
        ("jevact.check", "allow", ()),
    ]


def test_an_async_agent_is_sent_to_astep():
    async def propose(messages):
        return refund()

    with pytest.raises(InputError, match="astep"):
        gate_of(POLICY)[0].step([user("Refund it")], propose)


@pytest.mark.parametrize("method", ["step", "astep"])
def test_a_failure_on_a_question_in_shadow_blocks_nothing(method):
    policy = """
        writes:
          refund:
            questions:
              on_trial: {ask: Is it wise?, bad_if: no, shadow: true}
              agreed: {ask: Did the user agree?, bad_if: no, sees: last_exchange}
    """
    gate, _ = gate_of(policy, {"on_trial": JudgeError("too long"), "agreed": 0.9})
    step = getattr(gate, method)(HISTORY, ScriptedAgent([GOOD]))
    step = asyncio.run(step) if method == "astep" else step
    assert (step.outcome, step.decisions[0].answers) == ("passed", {"agreed": 0.9})


def test_an_empty_output_passes():
    step = gate_of(POLICY)[0].step(HISTORY, ScriptedAgent([[]]))
    assert (step.outcome, step.message) == ("passed", [])


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ({"object": "chat.completion", "choices": [{"message": GOOD}]}, r"give its `choices\[0\].message`"),
        ({"object": "response", "output": [say("Hello")]}, "give its `output`"),
    ],
)
def test_a_whole_reply_in_place_of_its_message(reply, advice):
    with pytest.raises(InputError, match=advice):
        gate_of(POLICY)[0].step(HISTORY, ScriptedAgent([reply]))
