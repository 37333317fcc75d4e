"""The report as a file: what it holds, what it counts, and how large it grows. test_report_browser.py uses it."""

import base64
import hashlib
import json
import re
from html.parser import HTMLParser
from unittest.mock import Mock
from urllib.parse import parse_qsl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.evaluation.report import contents
from jevact_dsl.judge.reading import StateWriter
from tests.evaluation.shop import CANCEL, POLICY, TRANSFER, proposal, recorded, refund, run, write_policy, write_runs

SHADOWED = POLICY.replace("      in_time:", "      modest: {require: args.amount < 20, shadow: true}\n      in_time:")
CODE_ONLY = """\
version: 1
name: shop
tools: tools.json
reads: [get_order]
writes:
  refund:
    rules:
      small: args.amount <= 50
      large_by_hand: {require: args.amount <= 30, on_fail: hold}
  cancel:
handoff: {tools: [transfer]}
"""


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.pieces, self.links = source, [], [], []
        self.data = json.loads(re.search(r'id="data">(.*?)</script>', source, re.DOTALL)[1])
        self.cards = self.data["cards"]
        self.feed(source[source.index("<body>") : source.index("<script")])
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.pieces.append(" " if tag in ("td", "th") else "")

    def handle_data(self, data):
        self.pieces.append(data)
        address = self.elements[-1][1].get("href", "") if self.elements else ""
        if address.startswith("#decisions?") and (number := re.match(r"\d[\d,]*", data)):
            self.links.append((address, int(number[0].replace(",", ""))))
            self.elements.append(("", {}))

    def listed(self, address):
        wanted = {"=".join(pair) for pair in parse_qsl(address.partition("?")[2])}
        return [card for card in self.cards if wanted <= set(self.data["groups"][card["group"]]["tags"])]


@pytest.fixture
def report(jevact, tmp_path):
    def report(runs, *more, policy=POLICY, judged=False, code=0):
        path, log = write_policy(tmp_path, policy), write_runs(tmp_path, runs)
        engine = recorded(path, log) if judged else "none"
        result = jevact("replay", path, log, "--engine", engine, "--report", tmp_path / "r.html", *more)
        assert result.exit_code == code, result.output
        page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
        page.output = result.stdout
        return page

    return report


def test_a_long_run_is_not_written_out_again_for_each_call(report, monkeypatch):
    write = Mock(side_effect=StateWriter.write)
    monkeypatch.setattr(StateWriter, "write", lambda *arguments, **keywords: write(*arguments, **keywords))
    long = run(refund(80))
    long["messages"] += [{"role": "user", "content": "Again."}, proposal(refund())] * 50
    page = report([long])
    assert len(page.cards) == 51
    assert write.call_count <= 1
    assert page.source.count("Again.") == 1


@pytest.mark.parametrize(
    ("runs", "answer"),
    [
        ([run(refund(80), label="correct"), run(refund(80), label="wrong")], "read the 1 wrong block."),
        ([run(refund(80), solved=True), run(refund(80), solved=False)], "the 1 unscored block in runs that ended well"),
        ([run(refund(80), label="wrong"), run(refund(80), label="unclear")], "read the 1 unscored block."),
        ([run(refund(80), label="wrong"), run(refund(40))], "Yes, if someone is there to decide the 1 hold."),
        ([run(refund(80), label="wrong"), run(refund(), label="correct")], "Yes, as far as these runs show."),
        ([run(refund(), label="wrong")], "It would block nothing in these runs"),
        ([run(("get_order", {"id": "A1"}))], "These runs cannot tell."),
    ],
)
def test_the_first_screen_says_whether_to_switch_the_policy_on(report, runs, answer):
    assert answer in report(runs, policy=CODE_ONLY).text


def test_the_first_screen_gives_the_blocks_and_what_was_never_judged(report):
    runs = [run(refund(80), label="correct"), run(refund(80), label="wrong"), run(refund(), label="wrong")]
    text = report(runs).text
    assert "2 of 3 writes blocked, 1 wrongly." in text
    assert "7 rules were never judged" in text
    assert "refund: consent unanswered on" in text
    assert (
        "no run calls their tool cancel: consent cancel: rude cancel: wanted transfer: apologise transfer: look_up"
        in text
    )


def test_no_block_is_called_right_for_want_of_labels(report):
    assert "1 of 1 write blocked. " in report([run(refund(80))]).text


def test_what_a_rule_in_shadow_flags_is_no_block(report):
    page = report([run(refund(30), label="correct")] * 4 + [run(refund(80), label="correct")], policy=SHADOWED)
    assert "1 of 5 writes blocked, 1 wrongly." in page.text
    assert "4 flagged in shadow (4 correct, 0 bad)" in page.text
    assert [card["badge"] for card in page.cards] == ["wrongly blocked"] + ["shadow only"] * 4
    assert page.text.index("within_total") < page.text.index("Rules in shadow") < page.text.index("modest")


def test_misses_are_listed_with_those_of_tools_that_have_no_rules_or_are_not_gated(report):
    runs = [run(call, label="wrong") for call in (refund(), CANCEL, ("get_order", {"id": "A2"}), refund(40))]
    page = report(runs, policy=CODE_ONLY)
    assert [card["name"] for card in page.listed("#decisions?kind=missed")] == ["refund", "cancel", "get_order"]
    assert "1 gated tool with no rules" in page.text
    assert "1 labelled call not gated at all; 1 missed" in page.text


CALLS = st.sampled_from([refund(), refund(30), refund(45), refund(80), CANCEL, TRANSFER, ("invented", {})])
LABELS = st.sampled_from([None, "correct", "wrong", "rejected", "unclear", "a=b&c"])
RUNS = st.builds(
    lambda pairs, look, solved: run(*(c for c, _ in pairs), label=[w for _, w in pairs], look=look, solved=solved),
    st.lists(st.tuples(CALLS, LABELS), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([None, True, False]),
)


@settings(max_examples=15)
@given(st.lists(RUNS, min_size=1, max_size=12), st.sampled_from([SHADOWED, CODE_ONLY]))
def test_every_figure_is_the_length_of_its_list_and_agrees_with_the_terminal(report, runs, policy):
    page = report(runs, "--format", "json", policy=policy)
    assert page.links
    assert [(address, len(page.listed(address))) for address, _ in page.links] == page.links
    counts = [count for labels in json.loads(page.output)["totals"].values() for count in labels.values()]
    for kind in ("blocked", "held", "shadow"):
        assert len(page.listed(f"#decisions?kind={kind}")) == sum(count[kind] for count in counts)


def test_the_pages_policy_admits_its_own_script_alone(report):
    source = report([run(refund(80))]).source
    script = re.search(r"<script>(.*)</script>", source, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}';" in source


def test_past_its_budget_the_page_keeps_examples_of_each_rule_and_counts_the_rest(report, monkeypatch):
    monkeypatch.setitem(contents._BUDGETS, "caught", 1)
    monkeypatch.setitem(contents._BUDGETS, "unscored", 1)
    runs = [run(refund(80), label="wrong")] * 30 + [run((f"invented_{n}", {})) for n in range(10)]
    page = report([*runs, run(TRANSFER, look=False), *[run(refund(80), label="correct")] * 5])
    assert [card["kind"] for card in page.cards] == ["wrongly_blocked"] * 5 + ["unscored"] * 4 + ["caught"] * 3
    assert "45 of 45 writes blocked, 5 wrongly" in page.text
    assert "leaves out 34 decisions" in page.text
    assert "invented_9" not in page.source


def test_a_huge_run_makes_a_small_page(report):
    each = run(refund(80), says="x" * 100_000)
    each["messages"][1:1] = [{"role": role, "content": "More."} for role in ("assistant", "user")] * 500
    for number in range(20):
        each["messages"] += [{"role": "user", "content": f"{number}" + "y" * 100_000}, proposal(refund(80))]
    page = report([{**each, "labels": []}])
    assert len(page.source) < 160_000
    assert page.cards[0]["first"] == 903


def test_a_long_loop_keeps_the_element_that_decided_it(report):
    policy = POLICY.replace("args.amount <= bought.total", f"all(n < args.amount for n in {list(range(100))})")
    trace = json.dumps(report([run(refund(90))], policy=policy).cards[0]["reasons"][0]["trace"])
    assert '"text": "n < args.amount", "value": "false", "parts": [{"text": "n", "value": "90"' in trace


def test_outcomes_changes_and_engines_have_their_sections(report, tmp_path):
    runs = [
        run(refund(80 if n == 0 else 10), label=label, answers={"agreed": p}, task=n // 2, solved=n > 0)
        for n, (label, p) in enumerate([("wrong", 0.5), ("wrong", 0.01), ("correct", 0.9), ("correct", 0.8)])
    ]
    old = write_policy(tmp_path, POLICY.replace("<= bought.total", "<= 100"), "old.yaml")
    page = report(runs, "--compare", "none", "--against", old, judged=True)
    assert "pass@k pass^k 1 75.0% 75.0% 2 100.0% 50.0%" in page.text
    assert "1 now blocked (1 wrong), 0 now allowed" in page.text
    assert ("a", {"href": f"#decisions?id={page.listed('?rule=within_total')[0]['id']}"}) in page.elements
    plots = [attributes["aria-label"].split(":")[0] for tag, attributes in page.elements if tag == "svg"]
    assert plots == ["ROC", "ROC", "Latency", "Tasks solved"]


def test_failures_are_not_hidden(report):
    page = report([run(refund(), answers={"fail": 1}), "{"], judged=True, code=3)
    assert "A judge failed on 1 check" in page.text
    assert "runs.jsonl:2: not JSON" in page.text
    assert "Not until the judge works." in page.text
    assert "0 of 1 write blocked" in page.text


def test_a_whole_corpus_fits_in_a_small_page(jevact, shared, tmp_path):
    runs, path = shared / "corpus" / "airline" / "runs.jsonl.gz", tmp_path / "r.html"
    jevact("replay", "airline", runs, "--engine", "none", "--now", "2024-05-15T15:00", "--report", path)
    page = Page(path.read_text(encoding="utf-8"))
    assert "leaves out" not in page.text
    assert [(address, len(page.listed(address))) for address, _ in page.links] == page.links
    assert path.stat().st_size < 4_000_000


@pytest.mark.parametrize("is_private", [True, False])
def test_what_quotes_a_private_log_is_private(jevact, tmp_path, is_private):
    log, report, decisions, usual = write_runs(tmp_path, [run(refund(80))]), *(tmp_path / name for name in "abc")
    log.chmod(0o600 if is_private else 0o644)
    usual.touch(0o600 if is_private else 0o666)
    options = "--engine", "none", "--report", report, "--decisions", decisions
    assert jevact("replay", write_policy(tmp_path, CODE_ONLY), log, *options).exit_code == 0
    assert report.stat().st_mode == decisions.stat().st_mode == usual.stat().st_mode
