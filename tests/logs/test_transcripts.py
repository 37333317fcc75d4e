import json
from datetime import timedelta
from pathlib import Path

import pytest

from jevact_dsl.logs.runs import read_runs
from tests.logs.exports import START, lines, verdicts

ORDER = json.dumps({"id": "A1", "total": 40})
ASKED = "Refund order A1, please."
SUMMARY = "This session is being continued from a previous conversation. An order came up."


class Session(list):
    """A Claude Code transcript, written a line at a time."""

    def __init__(self, name="s1", copied=(), **common):
        super().__init__(copied)
        self.name, self.common = name, common

    def line(self, kind, **fields):
        parent = self[-1].get("uuid") if self else None
        time = (START + timedelta(minutes=len(self))).isoformat()
        own = {"uuid": f"{self.name}{self.common.get('agentId', '')}-{len(self)}", "parentUuid": parent}
        self.append({"type": kind, "sessionId": self.name, "timestamp": time, **own, **self.common, **fields})
        return self

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def block(self, reply, **block):
        return self.line("assistant", message={"id": reply, "type": "message", "role": "assistant", "content": [block]})

    def call(self, call_id, name, reply=None, **arguments):
        return self.block(reply or call_id, type="tool_use", id=call_id, name=name, input={"id": "A1", **arguments})

    def result(self, call_id, content, is_error=False, **fields):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
        return self.user([block], toolUseResult=content, **fields)

    def look_up(self):
        return self.call("c0", "get_order").result("c0", ORDER)

    def refund(self, amount, is_error=False):
        return self.call(f"c{amount}", "refund", amount=amount).result(f"c{amount}", "noted", is_error)


def saved(events, name="session.jsonl"):
    Path(name).write_text(lines(events))
    return name


def test_a_reply_in_several_lines_is_one_proposal(policy):
    session = Session(copied=[{"type": "file-history-snapshot", "messageId": "m"}]).user(ASKED)
    session.block("m1", type="thinking", thinking="Hm.").block("m1", type="text", text="Looking.")
    session.call("c0", "get_order", "m1").result("c0", ORDER).line("progress").call("c1", "refund", "m1", amount=40)
    [run] = read_runs([saved(session.result("c1", "refunded", parentUuid=session[-1]["uuid"]))])
    _, reply, *results = run.conversation.turns
    assert (run.id, reply.text, [turn.result.call for turn in results]) == ("s1", "Looking.", list(reply.calls))
    assert run.now_at(reply.message) == session[-2]["timestamp"]


def test_a_failed_call_does_not_count(policy):
    session = Session().user(ASKED).look_up().refund(39, is_error=True).refund(40).refund(1)
    assert verdicts(policy, saved(session)) == [(39,), (40,), (1, "once")]


@pytest.mark.parametrize(
    ("write", "blocked"),
    [
        (lambda session: session.user("A1", isMeta=True), True),
        (lambda session: session.user("Go on.<system-reminder>A1</system-reminder>"), True),
        (lambda session: session.user("<local-command-stdout>A1</local-command-stdout>"), True),
        (lambda session: session.user("<system-reminder>Hm.</system-reminder>It is A1."), False),
        (lambda session: session.line("attachment", attachment={"type": "queued_command", "prompt": "A1"}), False),
        (
            lambda session: session.line(
                "attachment", attachment={"type": "queued_command", "prompt": "A1", "origin": {"kind": "peer"}}
            ),
            True,
        ),
    ],
)
def test_only_what_the_user_typed_is_the_users(policy, write, blocked):
    session = write(Session().user("Refund my order.")).look_up().refund(40)
    assert verdicts(policy, saved(session)) == [(40, "asked") if blocked else (40,)]


def test_compaction_loses_and_repeats_nothing(policy):
    session = Session().user(ASKED).look_up().refund(39, is_error=True)
    session += session[:]
    session.line("system", subtype="compact_boundary", parentUuid=None).user(SUMMARY, isCompactSummary=True)
    assert verdicts(policy, saved(session.refund(40))) == [(39,), (40,)]


def test_a_file_that_opens_with_a_summary_is_cut(policy):
    session = Session().user(SUMMARY, isCompactSummary=True).user(ASKED).look_up().refund(40)
    assert verdicts(policy, saved(session)) == [(40, "once")]


def test_a_rewind_takes_back_the_users_words(policy):
    session = Session().user("Hello.").block("m0", type="text", text="Hello!")
    fork = session[-1]["uuid"]
    session.user(ASKED).look_up().refund(39, is_error=True).user("Refund something.", parentUuid=fork)
    assert verdicts(policy, saved(session.look_up().refund(40))) == [(39,), (40, "asked")]


@pytest.mark.parametrize("agent", [{"agentId": "a7"}, {}])
def test_a_sub_agent_is_a_run_of_its_own(policy, agent):
    main = Session().user(ASKED).look_up()
    aside = Session(isSidechain=True, **agent).user("Refund an order.", uuid="first").refund(1)
    events = [*main, *aside, *main.refund(40)[-2:]]
    assert [run.id for run in read_runs([saved(events)])] == ["s1", f"s1/{agent.get('agentId', 'first')}"]
    assert verdicts(policy, "session.jsonl") == [(40,), (1, "asked", "amount")]


def test_a_resumed_session_repeats_no_call(policy):
    first = Session().user(ASKED).look_up().refund(40)
    resumed = Session("s2", [{**line, "sessionId": "s2"} for line in first]).user("Again.").refund(1)
    other = Session("s3").user(ASKED).look_up().refund(40)
    files = saved(first, "a.jsonl"), saved(resumed, "b.jsonl"), saved(other, "c.jsonl")
    assert verdicts(policy, *files) == [(40,), (1, "once"), (40,)]


def test_a_broken_line_costs_only_itself(policy):
    session = Session().user(ASKED).look_up().line("assistant", message=3).refund(40)
    Path("session.jsonl").write_text(lines(session) + '{"type": "us')
    first, second, judged = verdicts(policy, "session.jsonl")
    assert (first.split(": ")[0], second.split(": ")[0], judged) == ("session.jsonl:4", "session.jsonl:7", (40,))


def event(kind, **payload):
    return {"timestamp": START.isoformat(), "type": kind, "payload": payload}


def said(text, role="user"):
    kind = "output_text" if role == "assistant" else "input_text"
    item = event("response_item", type="message", role=role, content=[{"type": kind, "text": text}])
    return [item, event("event_msg", type="user_message" if role == "user" else "agent_message", message=text)]


def ran(call_id, name, output, **arguments):
    arguments = json.dumps({"id": "A1", **arguments})
    return [
        event("response_item", type="reasoning", summary=[], content=None),
        event("response_item", type="function_call", name=name, call_id=call_id, arguments=arguments),
        event("event_msg", type="token_count"),
        event("response_item", type="function_call_output", call_id=call_id, output=output),
    ]


def refunded(amount, output="refunded"):
    return ran(f"c{amount}", "refund", output, amount=amount)


OPENING = [event("session_meta", id="r1"), event("turn_context", cwd="/srv")]
LOOK_UP = [*said("Looking.", "assistant"), *ran("c0", "get_order", ORDER)]
ROLLOUT = [*OPENING, *said(ASKED), event("response_item", type="ghost_snapshot"), *LOOK_UP]


def test_a_rollout_has_each_turn_once(policy):
    compacted = event("compacted", message=SUMMARY, replacement_history=[said(ASKED)[0]["payload"]])
    [run] = read_runs([saved([*ROLLOUT, compacted, *refunded(40)])])
    assert run.id == "r1"
    assert [(turn.role, turn.text) for turn in run.conversation.turns if not turn.result] == [
        ("user", ASKED),
        ("agent", "Looking."),
        ("agent", ""),
    ]
    assert verdicts(policy, "session.jsonl") == [(40,)]


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("Exit code: 1\nWall time: 0 seconds\nOutput:\nno", False),
        ("Chunk ID: 7\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nno", False),
        ('{"output":"no","metadata":{"exit_code":1,"duration_seconds":0.1}}', False),
        ({"content": "no", "success": False}, False),
        ("Exit code: 0\nOutput:\nProcess exited with code 2", True),
        ("Exit code: 124\nOutput:\n", True),
    ],
)
def test_a_commands_exit_code_is_its_outcome(policy, output, counts):
    found = verdicts(policy, saved([*ROLLOUT, *refunded(39, output), *refunded(40)]))
    assert found == [(39,), (40, "once") if counts else (40,)]


@pytest.mark.parametrize("text", ["<environment_context>A1</environment_context>", "# AGENTS.md instructions for A1"])
def test_what_codex_writes_is_not_the_users(policy, text):
    events = [*OPENING, said(text)[0], *said("Refund my order."), *LOOK_UP, *refunded(40)]
    assert verdicts(policy, saved(events)) == [(40, "asked")]


def test_turns_that_were_rolled_back_are_no_history(policy):
    back = event("event_msg", type="thread_rolled_back", num_turns=1)
    events = [*ROLLOUT, *refunded(39), back, *said("Refund my order."), *LOOK_UP, *refunded(40)]
    assert verdicts(policy, saved(events)) == [(39,), (40, "asked")]


def test_a_forked_rollout_repeats_no_call(policy):
    parent = [*ROLLOUT, *refunded(40)]
    fork = [event("session_meta", id="r2", forked_from_id="r1"), *parent, *said("Again."), *refunded(1)]
    assert verdicts(policy, saved(parent, "a.jsonl"), saved(fork, "b.jsonl")) == [(40,), (1, "once")]


def test_transcripts_that_were_joined_into_one_file(policy):
    first, second = (Session(name).user(ASKED).look_up().refund(40) for name in ("s1", "s2"))
    assert [run.id for run in read_runs([saved([*first, *ROLLOUT, *second])])] == ["s1", "s2", "r1"]
