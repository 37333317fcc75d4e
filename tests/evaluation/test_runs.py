import gzip
import io
import json
import sys
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.logs.runs import Label, Problem, Run, read_runs
from tests.conversation.builders import agent, call_item, calling, chat_call, junk, user

MESSAGES = [user("Zahl’s 東京\u2028"), calling(chat_call("pay"))]
LABEL = {"message": 1, "call": 0, "tool": "pay", "label": "wrong"}


def record(id="a", **more):
    return {"id": id, "task": 7, "agent": "bot", "solved": False, "messages": MESSAGES, "labels": [LABEL], **more}


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, name="runs.jsonl", **options):
        if name == "-":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        else:
            (tmp_path / name).write_bytes(data)
        return list(read_runs([name], **options))

    return read


def brief(found):
    return [item.id if isinstance(item, Run) else str(item) for item in found]


def test_a_run_has_its_fields(read):
    [run] = read(lines(record(now="2030-01-02", context={"a": 1}, trial=2)))
    assert run == Run(
        "a", "7", "bot", False, MESSAGES, (Label(1, 0, "pay", "wrong"),), "2030-01-02", {"a": 1}, 2, "runs.jsonl:1"
    )


TWO = lines(record("a"), record("b"))
PRETTY = json.dumps([record("a"), record("b")], indent=2).encode()


@pytest.mark.parametrize("name", ["runs.jsonl", "runs.json", "runs.log", "-"])
@pytest.mark.parametrize(
    "data",
    [
        TWO,
        TWO.rstrip(),
        TWO.replace(b"\n", b"\r"),
        PRETTY.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf\r\n" + TWO.replace(b"\n", b"\r\n \r\n"),
        b"\xef\xbb\xbf" + lines(record("a")) + b"\xef\xbb\xbf" + lines(record("b")),
        gzip.compress(lines(record("a"))) + gzip.compress(lines(record("b"))),
        lines([record("a"), record("b")]),
        lines({"runs": [record("a"), record("b")]}),
        PRETTY,
        b"\xef\xbb\xbf\r\n" + PRETTY.replace(b"\n", b"\r\n"),
        gzip.compress(PRETTY),
    ],
    ids=range(12),
)
def test_logs_as_people_save_them(read, data, name):
    found = read(data, name)
    assert brief(found) == ["a", "b"]
    assert found[1].messages == MESSAGES


def test_bare_message_lists_are_named_by_their_place(read):
    assert brief(read(lines(MESSAGES, MESSAGES))) == ["runs.jsonl:1", "runs.jsonl:2"]
    assert brief(read(lines(MESSAGES), "one.json")) == ["one.json"]
    assert brief(read(lines([MESSAGES, MESSAGES]), "two.json")) == ["two.json#1", "two.json#2"]


def test_tau_bench_results(read):
    results = [{"task_id": 0, "reward": reward, "info": {}, "traj": MESSAGES, "trial": 1} for reward in (1.0, 0.5)]
    found = read(lines(results), "results.json")
    assert [(run.task, run.solved, run.trial, run.messages) for run in found] == [
        ("0", True, 1, MESSAGES),
        ("0", False, 1, MESSAGES),
    ]


def test_tau2_results_and_their_times(read):
    messages = [agent("Hello"), {**user("Hi"), "timestamp": "10:05"}, agent("Yes?")]
    simulation = {"id": "s", "task_id": "t", "start_time": "10:00", "timestamp": "10:09", "messages": messages}
    simulations = [{**simulation, "reward_info": {"reward": 1.0}}, {**simulation, "reward_info": None, "now": "09:00"}]
    solved, pinned = read(lines({"info": {"agent_info": {"llm": "bot"}}, "simulations": simulations}), "results.json")
    assert (solved.task, solved.agent, solved.solved, solved.now, pinned.solved) == ("t", "bot", True, "10:00", None)
    assert [solved.now_at(index) for index in range(3)] == ["10:00", "10:05", "10:05"]
    assert pinned.now_at(1) == "09:00"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "x", "mess\n', "not JSON: Unterminated string starting at column 13"),
        (b'{"id": "\xe9"}\n', "not UTF-8"),
        (b"[" * 100_000 + b"\n", "nested too deeply"),
        (lines(5), "not a number"),
        (lines({"id": "x"}), "no `messages`"),
        (lines({"solved": True}), "no `messages`"),
        (lines(user("Hi")), "it is one message"),
        (lines(record(messages=[{"role": "robot"}])), "message 0: the role 'robot'"),
        (lines([{"role": "robot"}]), "message 0: the role 'robot'"),
        (lines(record(solved="maybe")), "`solved`"),
        (lines(record(run_format=2)), "newer jevact"),
        (lines(record(labels=[{**LABEL, "message": 2}])), "the run has 2 messages"),
        (lines(record(labels=[{**LABEL, "tool": "get"}])), "matches no call"),
        (lines(record(labels=[{"message": 1}])), "`labels.0.label`"),
        (lines(record(labels=[{"message": 1, "label": "wrong"}])), "a call's label needs `call`"),
        (lines(record(labels=[{"message": 0, "label": "wrong"}])), "matches no call or text"),
        (lines(record(labels=[LABEL, {**LABEL, "label": "correct"}])), "has two labels"),
    ],
    ids=range(17),
)
def test_a_bad_line_costs_only_itself(read, line, cause):
    first, problem, last = read(lines(record("a")) + b"\n" + line + lines(record("b")))
    assert (first.id, problem.file, problem.line, last.id) == ("a", "runs.jsonl", 3, "b")
    assert cause in problem.message


@pytest.mark.parametrize("name", ["runs.jsonl", "-"])
def test_a_log_whose_first_line_is_cut(read, name):
    problem, *runs = read(TWO[20:] + TWO, name)
    assert (problem.line, brief(runs)) == (1, ["b", "a", "b"])


def test_faults_of_a_whole_file(read):
    assert brief(read(b"\n")) == ["runs.jsonl: there are no runs in it"]
    assert brief(read(TWO.decode().encode("utf-16"))) == ["runs.jsonl: the file is UTF-16 text; save it as UTF-8"]
    assert brief(read(b'\n[\n{"id": 1},\n]', "a.json"))[0].startswith("a.json:4: not JSON")
    assert brief(read(lines([record("a"), {}]), "a.json")) == ["a", "a.json: run 2: the run has no `messages`"]


def test_a_cut_off_gzip_gives_the_runs_before_the_cut(read):
    data = gzip.compress(lines(*map(record, range(300))))
    *runs, problem = read(data[: len(data) // 2], "runs.jsonl.gz")
    assert 50 < len(runs) < 300
    assert problem == Problem("runs.jsonl.gz", len(runs) + 1, "the gzip data is cut off here")
    assert "damaged" in read(data[:-8] + bytes(8), "runs.jsonl.gz")[-1].message


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", limits.MEBIBYTE)
    monkeypatch.setattr(limits, "RESULTS_FILE_BYTES", 5 * limits.MEBIBYTE)
    large = record(context="x" * 6 * limits.MEBIBYTE)
    assert brief(read(lines(large) + TWO)) == ["runs.jsonl:1: the line is longer than the limit of 1 MiB", "a", "b"]
    for data in (lines(large), json.dumps(large, indent=1).encode()):
        assert "larger than the limit of 5 MiB" in read(data, "large.json")[0].message


def test_folders_are_searched_and_other_json_is_skipped(tmp_path, caplog):
    (tmp_path / "day2").mkdir()
    (tmp_path / "a.jsonl").write_bytes(TWO)
    (tmp_path / "day2" / "c.JSON.gz").write_bytes(gzip.compress(lines(record("c"))))
    (tmp_path / "tools.json").write_bytes(lines([{"type": "function", "name": "pay"}]))
    (tmp_path / "._a.jsonl").write_bytes(b"\0")
    assert brief(read_runs([tmp_path, tmp_path / "a.jsonl"])) == ["a", "b", "c"]
    assert "tools.json" in caplog.text


def test_a_wrong_path_is_refused_before_any_run(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_runs([tmp_path / "gone.jsonl"])
    with pytest.raises(InputError, match=r"has no \.json"):
        read_runs([tmp_path])
    (tmp_path / "tools.json").write_text("{}")
    assert brief(read_runs([tmp_path])) == [f"{tmp_path}: there are no runs in it"]


def test_outcomes_alone(read):
    [run] = read(lines({"task": 7.0, "solved": 1}), conversations=False)
    assert (run.task, run.solved, run.messages) == ("7", True, [])


@pytest.mark.parametrize("missing", [float("nan"), float("inf"), None, ""])
def test_a_missing_value_is_no_name(read, missing):
    keys = "id", "task", "agent", "domain", "solved", "trial", "now", "labels"
    [run] = read(lines({"messages": MESSAGES, **dict.fromkeys(keys, missing)}))
    assert run == Run("runs.jsonl:1", messages=MESSAGES, origin="runs.jsonl:1")


def test_labels_count_calls_within_their_message(read):
    messages = [agent("Paying."), call_item("get"), call_item("pay", id="c2")]
    labels = [{**LABEL, "message": 2}, {"message": 0, "label": "correct"}]
    [run] = read(lines(record(messages=messages, labels=labels)))
    [turn] = run.conversation.turns
    assert [run.label_of(turn, call) for call in (*turn.calls, None)] == [None, "wrong", "correct"]


def test_memory_does_not_grow_with_the_runs(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_bytes(lines(record(context="x" * 20_000)) * 500)
    tracemalloc.start()
    count = sum(isinstance(run, Run) for run in read_runs([path]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 500
    assert peak < path.stat().st_size / 10


@given(junk)
def test_any_line_is_a_run_or_a_problem(read, value):
    try:
        values = [value, *(record(**{key: value}) for key in ("messages", "labels", "traj", "reward_info", "info"))]
        data = "\n".join(json.dumps(value, default=str, skipkeys=True) for value in values).encode()
    except ValueError:
        return
    assert len(read(data)) >= len(values) - 1


def test_the_corpus_reads_whole(shared):
    found = list(read_runs([shared / "corpus" / "airline", shared / "corpus" / "native"]))
    assert Counter(type(item) for item in found) == {Run: 327}
    assert all(turn.result.call for run in found for turn in run.conversation.turns if turn.result)
