import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from jevact_dsl.errors import JevactError
from jevact_dsl.judge import EngineError, JudgeError, Question, Reply, State, Thresholds
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from tests.engines.hash_judge import AGREED, EXCHANGE, MOOD, QUESTIONS, HashJudge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers.jsonl"


def replay(path):
    return load_judge(f"recorded:{path}")


def test_the_recorder_and_its_replay_conform(path):
    check_judge(Recorder(HashJudge(), path))
    check_judge(replay(path), tolerance=0)


def test_a_replay_is_exact(path):
    live = HashJudge()
    recorder = Recorder(live, path)
    reply, count = recorder.answer(EXCHANGE, QUESTIONS), recorder.count_tokens(EXCHANGE.text)
    assert reply == live.answer(EXCHANGE, QUESTIONS)
    replayed = replay(path)
    assert (replayed.answer(EXCHANGE, QUESTIONS), replayed.count_tokens(EXCHANGE.text)) == (reply, count)
    assert (replayed.scopes, replayed.context_tokens, replayed.thresholds) == (live.scopes, 700, live.thresholds)
    assert replayed.answer(EXCHANGE, {"renamed": MOOD}).probabilities == {"renamed": reply.probabilities["mood"]}
    assert not any(word in path.read_text() for word in ("swordfish", "cancel", "agree", "angry"))


def test_a_judge_is_paid_once(path):
    live = HashJudge()
    Recorder(live, path).answer(EXCHANGE, {"agreed": AGREED})
    again = Recorder(live, path)
    reply = asyncio.run(again.aanswer(EXCHANGE, QUESTIONS))
    assert again.answer(EXCHANGE, QUESTIONS) == reply == replay(path).answer(EXCHANGE, QUESTIONS)
    assert [list(questions) for _, questions in live.asked] == [["agreed"], ["mood"]]


def test_what_was_not_recorded_is_a_judge_failure(path):
    Recorder(HashJudge(), path).answer(EXCHANGE, {"agreed": AGREED})
    for state, question in [
        (EXCHANGE, MOOD),
        (replace(EXCHANGE, tail=()), AGREED),
        (replace(EXCHANGE, scope="all"), AGREED),
    ]:
        with pytest.raises(JudgeError, match="no answer to 'q'"):
            replay(path).answer(state, {"q": question})
    with pytest.raises(JudgeError, match="length"):
        replay(path).count_tokens("new")


def test_a_bad_reply_is_not_saved(path):
    broken = HashJudge()
    broken.answer = lambda state, questions: Reply({"agreed": (-6, 7)})
    with pytest.raises(JudgeError):
        Recorder(broken, path).answer(EXCHANGE, {"agreed": AGREED})
    assert len(path.read_text().splitlines()) == 1


def test_a_run_stopped_at_any_byte_loses_only_its_last_answer(path):
    recorder = Recorder(HashJudge(), path)
    kept = recorder.answer(EXCHANGE, {"agreed": AGREED})
    start = path.stat().st_size
    lost = recorder.answer(EXCHANGE, {"mood": MOOD})
    whole = path.read_bytes()
    for cut in range(start - 1, len(whole), 7):
        path.write_bytes(whole[:cut])
        assert replay(path).answer(EXCHANGE, {"agreed": AGREED}) == kept
        Recorder(HashJudge(), path).answer(EXCHANGE, QUESTIONS)
        assert replay(path).answer(EXCHANGE, {"mood": MOOD}) == lost


def test_files_saved_on_windows_or_joined_are_read(path):
    reply = Recorder(HashJudge(), path).answer(EXCHANGE, QUESTIONS)
    path.write_bytes(b"\xef\xbb\xbf" + (path.read_bytes() + b"\n").replace(b"\n", b"\r\n") * 2)
    assert replay(path).answer(EXCHANGE, QUESTIONS) == reply


def test_threads_and_recorders_share_a_file(path):
    recorders = [Recorder(HashJudge(), path) for _ in range(2)]

    def ask(judge, number):
        return judge.answer(State.plain("x"), {"q": Question(f"Is it {number % 50}?")})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, recorders * 100, range(200)))
    replayed = replay(path)
    assert replies == [ask(replayed, number) for number in range(200)]


@pytest.mark.parametrize("change", [{"name": "other"}, {"thresholds": Thresholds()}])
def test_two_judges_never_share_a_file(path, tmp_path, change):
    Recorder(HashJudge(), path)
    other = HashJudge()
    vars(other).update(change)
    with pytest.raises(EngineError, match="holds the answers of hash"):
        Recorder(other, path)
    Recorder(other, tmp_path / "other.jsonl")
    path.write_bytes(path.read_bytes() + (tmp_path / "other.jsonl").read_bytes())
    with pytest.raises(EngineError, match="line 2 starts the recording of another judge"):
        replay(path)


@pytest.mark.parametrize(
    ("content", "message"), [('{"jevact_recording": 2}\n', "version 2"), ("my notes", "not a recording")]
)
def test_other_files_are_refused_and_left_alone(path, content, message):
    path.write_text(content)
    for use in (replay, lambda path: Recorder(HashJudge(), path)):
        with pytest.raises(EngineError, match=message):
            use(path)
    assert path.read_text() == content


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(JevactError, match="cannot read"):
        replay(path)
    with pytest.raises(EngineError, match="cannot write"):
        Recorder(HashJudge(), path / "deeper.jsonl")
