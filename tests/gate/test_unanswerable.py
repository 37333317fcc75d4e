"""Questions that the engine cannot answer."""

import asyncio
import json

import pytest

from jevact_dsl import EngineError, Gate, load_policy
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import parse_policy
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.settings import Settings
from jevact_dsl.testing import ScriptedJudge, user
from tests.support.shop import HEAD, TOOLS, policy_of, refund


class NarrowJudge(ScriptedJudge):
    name = "narrow"
    scopes = frozenset({"last_exchange"})


def question(settings="", rules=""):
    return (
        f"writes:\n  refund:\n    questions:\n      fair: {{ask: Is it fair?, bad_if: no, {settings}}}\n    {rules}\n"
    )


def step(settings="settled: Was it tried?"):
    return f"handoff:\n  tools: transfer\n  checklist: [{{id: restart, step: Restart it, {settings}}}]\n"


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize(
    ("text", "named"),
    [
        (question(), "fair (sees: all)"),
        (question("sees: user_messages"), "fair (sees: user_messages)"),
        (step(), "step restart"),
        ("handoff: {give_up_keywords: [sorry], rules: {tried: called('refund')}}", "give_up_keywords"),
        ("generic: {unrequested_action: true}", "unrequested_action"),
        ("generic: {end_of_turn: true}", "end_of_turn"),
    ],
)
def test_the_gate_refuses_and_names_the_questions_and_the_ways_out(text, named, tools):
    with pytest.raises(EngineError) as refusal:
        Gate(policy_of(text, "", tools), NarrowJudge())
    for part in (named, "narrow", "`sees`", "jevact engines", "unanswerable: skip", "`none`"):
        assert part in str(refusal.value)
    assert Gate(policy_of(text, "", tools), "none").judge.name == "none"
    assert Gate(policy_of(text + "\nunanswerable: skip", "", tools), NarrowJudge()).judge.name == "narrow"


@pytest.mark.parametrize(
    ("text", "tuning"),
    [
        (question("sees: last_exchange"), None),
        (question("shadow: true"), None),
        (question("dropped: too noisy"), None),
        (question(rules="rules: {trial: {require: fair, shadow: true}}"), None),
        (question(), Tuning(drop={"refund": {"fair": "noisy"}})),
        (step("settled: Was it tried?, shadow: true"), None),
        (step("settled: Was it tried?, dropped: too noisy"), None),
        (step("open_if: not called('refund')"), None),
        (step(), Tuning(drop_steps={"restart": "noisy"})),
    ],
)
def test_what_cannot_block_needs_no_answer(text, tuning):
    assert Gate(policy_of(text, ""), NarrowJudge(), tuning=tuning).check([user("Hi"), refund()]).check == "write"


def test_a_later_policy_or_tuning_is_held_to_the_same():
    gate = Gate(policy_of(question(), ""), NarrowJudge(), tuning=Tuning(drop={"refund": {"fair": "noisy"}}))
    with pytest.raises(EngineError, match="restart"):
        gate.with_policy(policy_of(step(), ""))
    with pytest.raises(EngineError, match="fair"):
        gate.with_policy(gate.policy, tuning=Tuning())


def test_a_reload_that_adds_such_a_question_keeps_the_earlier_policy(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(HEAD + question("sees: last_exchange"))
    gates = Gates(first := Gate(path, NarrowJudge()), Settings())
    path.write_text(HEAD + question())

    async def follow():
        following = asyncio.create_task(gates.follow(lambda: load_policy(path), 0.01))
        while gates.problem is None and gates.current is first:
            await asyncio.sleep(0.01)
        following.cancel()

    asyncio.run(follow())
    assert gates.current is first
    assert "fair (sees: all)" in gates.problem


@pytest.fixture
def run(jevact, tmp_path):
    """Runs a command with a recording of the narrow judge as its engine."""
    recording = tmp_path / "answers.jsonl"
    asked = parse_policy(HEAD + question("sees: last_exchange"), "policy.yaml", TOOLS)
    with Gate(asked, Recorder(NarrowJudge(), recording)) as gate:
        gate.check([user("Hi"), refund()])
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "run.json").write_text(json.dumps([user("Hi"), refund()]))

    def run(command, text, *options):
        (tmp_path / "policy.yaml").write_text(HEAD + text)
        settings = ("--tools", tmp_path / "tools.json", "--engine", f"recorded:{recording}")
        return jevact(command, tmp_path, tmp_path / "run.json", *settings, *options)

    return run


def test_commands_refuse(run, tmp_path):
    for result in (run("check", question()), run("replay", question()), run("tune", question(), "-o", tmp_path / "t")):
        assert result.exit_code == 2
        assert "fair (sees: all)" in result.stderr


def test_the_verdict_line_counts_the_skipped_questions(run):
    two = "unanswerable: skip\n" + question(rules="  late: {ask: Is it late?, bad_if: yes}")
    assert run("check", two + "    rules: {both: fair and not late, again: fair}").stdout.startswith(
        "ALLOW (write check), 2 questions skipped\n"
    )
    assert run("check", two + "    rules: {never: args.amount < 0}").stdout.startswith("BLOCK (write check)\n")
