"""`jevact audit` on logs that real gates wrote."""

import gzip
import json
import random
from pathlib import Path

import pytest

from jevact_dsl import Gate, JudgeError
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together
from tests.gate.payments import HISTORY, policy

POLICY = """
second_opinion: {tools: [credit]}
reads: [verify, get_invoice]
records: {invoice: {from: get_invoice, shape: {id: str, total: number, open: bool}, key: item.id}}
writes:
  refund, credit:
    rules:
      small: args.amount <= 100
      modest: {require: args.amount <= 50, on_fail: hold}
      round: {require: args.amount != 13, shadow: true}
  refund:
    rules: {noted: {require: "args.note == '' or invoice(args.note).open", on_unknown: allow}}
  close_account:
    questions: {agreed: {ask: Did the user agree?, bad_if: no}}
"""
VERSION_1 = Path(__file__).parents[1] / "released" / "v0_1_0" / "audit.jsonl"


def refund(amount, note=""):
    return call("refund", amount=amount, note=note)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    written, rules = [], policy(POLICY)
    judge = ScriptedJudge({"second_opinion": 0.9, "agreed": JudgeError("down")})
    gate = Gate(rules, judge, audit=written.append)
    steps = {
        "mended": [refund(500), refund(5)],
        "gave way": [together(refund(500), refund(600), call("credit", amount=500)), say("No.")],
        "insisted": [refund(500)] * 3,
        "held": [refund(70)],
        "advised": [call("credit", amount=5)] * 2,
        "flagged": [refund(13, note="A")],
        "judge down": [call("close_account")],
    }
    for name, proposals in steps.items():
        gate.step(
            [*HISTORY, *ran(call("get_invoice", id="A"), {"id": "A", "total": 5})],
            ScriptedAgent(proposals),
            conversation_id=name,
        )
    in_shadow = Gate(rules, judge, audit=written.append, shadow=True)
    for proposal in (refund(500), call("credit", amount=5)):
        in_shadow.check([*HISTORY, proposal])
    with Gate(rules, judge, audit=written.append, store=tmp_path_factory.mktemp("a folder")) as broken:
        broken.check([*HISTORY, refund(5)])
    return written


@pytest.fixture
def audit(jevact, tmp_path):
    def run(records, *options):
        (tmp_path / "audit.jsonl").write_text(text_of(records))
        return jevact("audit", tmp_path / "audit.jsonl", *options)

    return run


def text_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def figures(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_figures_are_those_of_what_happened(audit, records):
    found = figures(audit(records, "--format", "json"))
    assert (found["decisions"], found["gated"]) == (15, 14)
    assert [tuple(row.values()) for row in found["rules"]] == [
        ("block", "small", "refund", 5, 4, 2, 1),
        ("block", "judge", "close_account", 1, 0, 0, 0),
        ("block", "small", "credit", 1, 1, 1, 0),
        ("block", "store", "refund", 1, 0, 0, 0),
        ("hold", "modest", "refund", 1, 0, 0, 0),
        ("advice", "second_opinion", "credit", 1, 1, 1, 1),
        ("shadow", "modest", "refund", 1, 0, 0, 0),
        ("shadow", "round", "refund", 1, 0, 0, 0),
        ("shadow", "second_opinion", "credit", 1, 0, 0, 0),
        ("shadow", "small", "refund", 1, 0, 0, 0),
        ("unknown", "noted", "refund", 1, 0, 0, 0),
    ]
    totals = {"allow": 7, "block": 7, "hold": 1, "advice": 1, "shadow": 3, "unknown": 1}
    assert found["verdicts"] == totals | {"judge-failed": 1, "store-failed": 1}
    assert found["tools"]["credit"] == {"checked": 4, "block": 1, "hold": 0, "advice": 1, "shadow": 1, "unknown": 0}
    assert found["retries"] == {"retried": 5, "passed": 3, "same_tool": 2}
    assert found["steps"] == {"held": 1, "passed": 1, "refused": 2, "revised": 3}
    text = audit(records).stdout
    assert "7 blocked (50.0%), 1 held, 1 advised against, 3 flagged in shadow" in text
    assert "3 of 5 passed (60.0%)" in text and "1 of the judge, 1 of the store" in text


def test_each_figure_can_be_listed(audit, records):
    def listed(**conditions):
        options = [f"--{name}={value}" for name, value in conditions.items()]
        return [line.split("\t")[0] for line in audit(records, "--list", *options).stdout.splitlines()]

    found = figures(audit(records, "--format", "json"))
    for row in found["rules"]:
        assert len(listed(verdict=row["verdict"], rule=row["rule"], tool=row["tool"])) == row["decisions"]
    for verdict, count in found["verdicts"].items():
        assert len(listed(verdict=verdict)) == count
    for tool, counts in found["tools"].items():
        assert len(listed(tool=tool)) == counts.pop("checked")
        assert {kind: len(listed(tool=tool, verdict=kind)) for kind in counts} == counts
    first, second = (record["id"] for record in records[:2])
    assert listed(conversation="mended") == listed(id=first) == [first, second]
    assert listed(id=records[1]["calls"][0]["id"]) == [second]
    assert listed(policy="another") == []
    assert json.loads(audit(records, "--list", "--id", second, "--format", "json").stdout) == records[1]


def test_a_rules_retries_count_although_they_passed_it(audit, records):
    found = figures(audit(records, "--rule", "small", "--tool", "credit", "--format", "json"))
    assert (found["decisions"], found["retries"]["passed"]) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_order_rotation_and_compression_change_no_figure(audit, jevact, records, tmp_path, seed):
    mixed = random.Random(seed).sample(records, len(records))
    files = [tmp_path / name for name in ("log", "log.1", "log.2.gz", "empty")]
    contents = text_of(mixed[:4]).encode(), text_of(mixed[4:8]).encode(), gzip.compress(text_of(mixed[8:12]).encode())
    for file, content in zip(files, (*contents, b""), strict=True):
        file.write_bytes(content)
    result = jevact("audit", *files, files[0], "-", "--format", "json", stdin=text_of(mixed[12:]))
    assert figures(result) == figures(audit(records, "--format", "json"))


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_line_ends_and_a_byte_order_mark_change_no_figure(audit, jevact, records, tmp_path, line_end):
    (tmp_path / "log").write_text(text_of(records), encoding="utf-8-sig", newline=line_end)
    result = jevact("audit", tmp_path / "log", "--format", "json")
    assert figures(result) == figures(audit(records, "--format", "json"))


def test_damaged_lines_are_counted_and_cost_no_other_record(jevact, records, tmp_path):
    lines = text_of(records).encode().splitlines(keepends=True)
    ill_typed = text_of([records[0] | {"usage": {"seconds": "long"}}, records[0] | {"violations": [1]}]).encode()
    torn = lines[0][:90]
    (tmp_path / "log").write_bytes(b"".join([torn, b"\n", torn, *lines, b"\n\xff\0\n[]\n", ill_typed, torn]))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(lines[0])[:-4])
    (tmp_path / "new").write_bytes(torn[:5])
    result = jevact("audit", tmp_path / "log", tmp_path / "cut.gz", tmp_path / "new", "--format", "json")
    assert (figures(result)["decisions"], figures(result)["skipped_lines"]) == (len(records) + 1, 9)
    assert f"skipped 9 damaged lines; the first is {tmp_path / 'log'}:1" in result.stderr


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["--since", "2020-01-02"], 2),
        (["--until", "2020-01-02"], 1),
        (["--since", "2020-01-02T01:00+01:00", "--until", "2020-01-02T00:01"], 1),
        (["--since", "7d"], 1),
        (["--until", "2019-01-01"], 0),
    ],
)
def test_a_period_takes_its_start_and_leaves_out_its_end(audit, records, options, count):
    old = [records[0] | {"time": time} for time in ("2020-01-01T23:59:59.999+00:00", "2020-01-02T00:00:00.000+00:00")]
    assert figures(audit([*old, records[0]], *options, "--format", "json"))["decisions"] == count


def test_latency_and_cost_are_those_of_the_gated_decisions(audit, records):
    usages = [{"seconds": n / 1000, "questions": 1, "cost": 0.01 if n > 1 else None} for n in range(1, 101)]
    timed = [records[1] | {"usage": usage} for usage in usages] + [records[3]] * 50
    found = figures(audit(timed, "--format", "json"))
    assert found["seconds"] == {"median": 0.05, "p95": 0.095, "p99": 0.099, "max": 0.1}
    assert (found["cost"], found["unpriced"]) == (0.99, 1)
    assert " 0.9900, and 1 decision with no price" in audit(timed).stdout


def test_version_1_is_read_and_what_it_lacks_is_said(audit, jevact):
    old = [json.loads(line) for line in VERSION_1.read_text().splitlines()]
    step = [old[1] | {"attempt": 1, "outcome": None}, old[0] | {"attempt": 2, "outcome": "revised"}]
    found = figures(audit([*old, *step], "--format", "json"))
    assert [(row["rule"], row["decisions"]) for row in found["rules"]] == [("within_deposit", 2), ("consent", 1)]
    assert (found["retries"]["passed"], found["steps"], found["of_version_1"]) == (1, {"revised": 1}, 5)
    assert "have no ids" in jevact("audit", VERSION_1).stdout
    assert jevact("audit", VERSION_1, "--list", "--rule", "consent").stdout.startswith(f"{VERSION_1}:3\t")


def test_a_logs_text_stays_in_its_field(audit, records):
    odd = records[0] | {"conversation_id": "a\tb\n\x1b[2J", "policy": "p\n\x1b[2J"}
    assert audit([odd], "--list").stdout.split("\t")[5:] == ["a\\tb\\n\\x1b[2J", "-\n"]
    assert audit([odd]).stdout.startswith("p\\n\\x1b[2J: ")


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([{"version": 3, "policy_hash": "a"}], [], "newer jevact"),
        ([{"id": "a", "messages": []}], [], "is not an audit log"),
        ([], ["--since", "last week"], "write it like"),
        ([], ["--since", "2020-01-02", "--until", "2020-01-02"], "must be before"),
        ([], ["missing.jsonl"], "cannot read missing.jsonl"),
    ],
)
def test_what_cannot_be_used_is_an_error(audit, lines, options, message):
    result = audit(lines, *options)
    assert result.exit_code == 2 and message in result.stderr
