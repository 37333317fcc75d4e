import json
from contextlib import suppress

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, PolicyError
from jevact_dsl.conversation import read_conversation
from jevact_dsl.testing import ScriptedJudge, together, user
from tests.language import strategies
from tests.support.shop import NOW, gate_of, looked_up, policy_of, refund, rule


@settings(max_examples=300)
@given(
    strategies.expressions("bool"),
    strategies.expressions("any"),
    st.lists(st.tuples(strategies.orders, strategies.arguments), min_size=1, max_size=4),
)
def test_a_policy_that_validates_never_raises(condition, value, cases):
    section = {
        "derive": {"fact": value},
        "questions": {"fine": {"ask": "Is {fact} fine?", "bad_if": "no"}},
        "rules": {"it": {"require": condition, "message": "{fact}"}},
    }
    try:
        gate, _ = gate_of("writes: " + json.dumps({"refund": section}))
    except PolicyError:
        assume(False)
    for order, arguments in cases:
        messages = [user("1.5 a"), *looked_up(**order), together(refund(**arguments), refund())]
        decision = gate.check(messages, now=NOW, explain=True)
        assert decision.allowed == (not decision.violations)
        json.dumps([decision.to_dict(), [entry.to_dict() for entry in decision.explanation]], allow_nan=False)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*"()[]{}.,:'\"\\ -1a#", "for", "in", "if", "else", "not", "args", "é", "\n"])).map(
        "".join
    )
)
def test_any_text_loads_or_is_diagnosed(text):
    for written in (rule(text), text, f"define:\n  {text}: 1", "context: {a: " + text + "}"):
        with suppress(PolicyError):
            assert policy_of(written).digest


# Each leaf is its text, and its value given the answers. None is unknown.
LEAVES = {
    "args.amount > 0": lambda _: True,
    "args.amount < 0": lambda _: False,
    "order('A-100').total > 0": lambda _: None,
    "agreed": lambda answers: answers["agreed"] > 0.05,
    "not withdrawn": lambda answers: answers["withdrawn"] < 0.95,
    "wish != 'a'": lambda answers: answers["wish"] != "a",
    "wish == 'a'": lambda answers: answers["wish"] == "a",
    "any(named)": lambda answers: answers["named[0]"] or answers["named[1]"],
}
QUESTIONS = """
questions:
  agreed: {ask: Agreed?, bad_if: no, sees: last_exchange}
  withdrawn: {ask: Withdrawn?, bad_if: yes}
  wish: {ask: Which?, options: [a, b]}
  named: {ask: "Named {item}?", bad_if: no, for_each: "[1, 2]"}
"""
formulas = st.recursive(
    st.sampled_from(list(LEAVES)), lambda inner: st.tuples(st.sampled_from(["and", "or"]), inner, inner), max_leaves=6
)
probabilities = st.sampled_from([0, 0.05, 0.5, 0.95, 1])
answer_sets = st.fixed_dictionaries(
    {"agreed": probabilities, "withdrawn": probabilities, "wish": st.sampled_from(["a", "b", "not stated"])}
    | dict.fromkeys(("named[0]", "named[1]"), st.booleans())
)


def spelt(formula):
    return formula if isinstance(formula, str) else f"({spelt(formula[1])} {formula[0]} {spelt(formula[2])})"


def kleene(formula, answers):
    if isinstance(formula, str):
        return LEAVES[formula](answers)
    pick = min if formula[0] == "and" else max
    return pick((kleene(part, answers) for part in formula[1:]), key=[False, None, True].index)


@settings(max_examples=200)
@given(st.lists(st.tuples(formulas, st.sampled_from(["allow", "block"])), min_size=1, max_size=3), answer_sets)
def test_asking_lazily_gives_the_verdict_of_asking_everything(rules, answers):
    written = {f"r{n}": {"require": spelt(formula), "on_unknown": mode} for n, (formula, mode) in enumerate(rules)}
    policy = policy_of(QUESTIONS + "writes: " + json.dumps({"refund": {"rules": written}}))
    lazy, eager = ScriptedJudge(answers), ScriptedJudge(answers)
    conversation = read_conversation([*looked_up(total=...), refund()])
    results = [(kleene(formula, answers), mode) for formula, mode in rules]
    allowed = all(result or (result is None and mode == "allow") for result, mode in results)
    assert Gate(policy, lazy).check_conversation(conversation).allowed == allowed
    assert Gate(policy, eager).check_conversation(conversation, ask_everything=True).allowed == allowed
    assert set(lazy.asked) <= set(eager.asked)
