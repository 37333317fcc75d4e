import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.judge import Option, Question, Reply
from jevact_dsl.judge.systemone import read_reply, read_request, request_body
from tests.engines.hash_judge import EXCHANGE, HashJudge

NOUL = {"type": "noul"}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def asking(question, state=""):
    return read_request({"state": state, "questions": {"q": question}})


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (None, ""),
        ({"paid": False, "total": 2.0, "note": None}, "paid: False\ntotal: 2.0\nnote: "),
        (
            {"order": {"items": [{"id": 3, "name": "a\nb"}, " c"]}},
            "order:\n  items:\n    - id: 3\n      name: a\nb\n    - c",
        ),
        ({"none": [], "empty": {}}, "none:\n\nempty:\n"),
        ([[1, 2], []], "- - 1\n  - 2\n- "),
        ("half \ud83d", "half ?"),
    ],
)
def test_a_state_is_rendered_as_kev_reads_it(state, text):
    assert asking(NOUL, state).state.text == text


@pytest.mark.parametrize(
    ("kind", "criteria", "options"),
    [
        ("noul", {"true": "fine", "maybe": "x"}, [("no",), ("yes", "fine")]),
        ("choice", {"b": None, "a": 0, "c": [], "d": ""}, [("b",), ("a", "0"), ("c: ",), ("d",)]),
        ("score", ["low", None, {"level": 2}], [("low",), ("",), ("level: 2",)]),
    ],
)
def test_options(kind, criteria, options):
    question = asking({"type": kind, "criteria": criteria}).questions["q"]
    assert question.options == tuple(Option(*option) for option in options)


@pytest.mark.parametrize(
    ("kind", "criteria", "probabilities", "expected"),
    [
        ("noul", None, (0.123456789, 0.876543211), {"noul": 0.876543211}),
        ("choice", {"a": None, "b": []}, (0.25, 0.75), {"choice": "b", "confidence": 0.5}),
        ("choice", {"a": None, "b": None}, (0.5, 0.5), {"choice": "a", "probabilities": {"a": 0.5, "b": 0.5}}),
        ("choice", {"a": None}, (1.0,), {"confidence": 1}),
        ("score", ["x", "y"], (0.75, 0.25), {"score": 0.25, "confidence": 0.5, "legend": {"0": "x", "1": "y"}}),
    ],
)
def test_answers(kind, criteria, probabilities, expected):
    body = asking({"type": kind, "criteria": criteria}).reply_body(Reply({"q": probabilities}), "judge")
    assert {key: body["answers"]["q"][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([], "JSON object"),
        ({"questions": {"q": NOUL}}, "state: Field required"),
        ({"state": "", "questions": {}}, "at least 1"),
        ({"state": "", "questions": {"q": {"type": "box"}}}, "questions.q.*'noul', 'choice', 'score'"),
        ({"state": "", "questions": {str(n): NOUL for n in range(limits.QUESTIONS + 1)}}, "at most 256"),
        ({"state": "", "questions": {"q": {"type": "score", "criteria": [0] * 256}}}, "at most 255"),
        ({"state": json.loads("[" * 70 + "]" * 70), "questions": {"q": NOUL}}, "limit of 64"),
    ],
)
def test_a_bad_request_is_explained(body, message):
    with pytest.raises(InputError, match=message):
        read_request(body)


@given(st.sampled_from(["noul", "choice", "score"]), JSON, JSON, JSON)
def test_any_request_is_answered_or_refused(kind, state, instructions, criteria):
    try:
        request = asking({"type": kind, "instructions": instructions, "criteria": criteria}, state)
    except InputError:
        return
    body = request.reply_body(HashJudge().answer(request.state, request.questions), "hash")
    assert json.loads(json.dumps(body, ensure_ascii=False, allow_nan=False).encode())["answers"]["q"]["type"] == kind


@given(st.dictionaries(st.sampled_from(["no", "yes"]) | st.text(max_size=3), st.text(max_size=3), min_size=1))
def test_a_question_and_its_answer_survive_the_wire(options):
    questions = {"q": Question("Which?", tuple(Option(*option) for option in options.items()))}
    request = read_request(json.loads(json.dumps(request_body(EXCHANGE, questions, "m", with_layout=True))))
    assert (request.state, request.questions) == (EXCHANGE, questions)
    reply = HashJudge().answer(EXCHANGE, questions)
    received = read_reply(json.loads(json.dumps(request.reply_body(reply, "hash"), sort_keys=True)), questions)
    assert received.probabilities["q"] == pytest.approx(reply.probabilities["q"])
