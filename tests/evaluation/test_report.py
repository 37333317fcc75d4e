import base64
import hashlib
import re
from html.parser import HTMLParser
from unittest.mock import Mock

import pytest

from jevact_dsl.judge.reading import StateWriter
from tests.evaluation.shop import POLICY, TRANSFER, proposal, recorded, refund, run, write_policy, write_runs

MARKUP = """</style></script></title>"'><img src=x onerror=alert(1)>{{ 7*7 }}\ud800"""


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.pieces = source, [], []
        self.feed(source)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)

    def of_class(self, name):
        return [attributes for _, attributes in self.elements if name in attributes.get("class", "").split()]


@pytest.fixture
def report(jevact, tmp_path):
    def report(runs, *more, policy=POLICY, judged=False, code=0):
        path, log = write_policy(tmp_path, policy), write_runs(tmp_path, runs)
        engine = recorded(path, log) if judged else "none"
        result = jevact("replay", path, log, "--engine", engine, "--report", tmp_path / "r.html", *more)
        assert result.exit_code == code, result.output
        return Page((tmp_path / "r.html").read_text(encoding="utf-8"))

    return report


def test_a_long_run_is_not_written_out_again_for_each_call(report, monkeypatch):
    write = Mock(side_effect=StateWriter.write)
    monkeypatch.setattr(StateWriter, "write", lambda *arguments, **keywords: write(*arguments, **keywords))
    long = run(refund(80))
    long["messages"] += [{"role": "user", "content": "Again."}, proposal(refund())] * 50
    assert len(report([long]).of_class("why")) == 1
    assert write.call_count <= 1


def test_a_block_is_shown_in_its_conversation_with_its_values(report):
    page = report([run(refund(80), label="wrong", says="Refund it all."), run(refund(), says="Nothing wrong here.")])
    assert "Refund it all." in page.text
    assert "Nothing wrong here." not in page.text
    assert "Order A1 cost 50." in page.text
    assert "args.amount <= bought.total false args.amount 80 bought.total 50" in page.text
    assert len(page.of_class("blocked")) == 1


def test_only_the_blocked_call_of_a_message_is_marked(report):
    page = report([run(refund(5), refund(80))])
    assert ["blocked" in line["class"] for line in page.of_class("call")] == [False, False, True]


def test_false_blocks_come_first_and_each_count_leads_to_its_blocks(report):
    page = report([run(refund(80), label="wrong"), run(refund(90), label="correct")])
    assert [why["data-kind"] for why in page.of_class("why")] == ["wrongly_blocked", "caught"]
    assert {why["data-rules"] for why in page.of_class("why")} == {'["refund: within_total"]'}
    assert [(link["data-rule"], link["data-kind"]) for link in page.of_class("count")] == [
        ("refund: within_total", "caught"),
        ("refund: within_total", "wrongly_blocked"),
    ]


def test_a_judges_block_shows_the_question_and_the_answer(report):
    runs = [run(refund(), answers={"agreed": 0.02}), run(TRANSFER, answers={"apologised": 0.25})]
    page = report(runs, judged=True)
    assert "Is agreed true? P(yes) = 0.020" in page.text
    assert "apologise P(yes) = 0.250" in page.text


def test_text_stays_text_and_the_page_loads_nothing(report):
    hostile = run((MARKUP, {}), ("refund", {"id": MARKUP, "amount": MARKUP}), says=MARKUP, label=MARKUP[:-1])
    hostile["messages"][2]["content"] = MARKUP
    hostile |= dict.fromkeys(("id", "task", "agent"), MARKUP[:-1])
    page = report([hostile, {"messages": [{"role": MARKUP}]}], code=2)
    tags = [tag for tag, _ in page.elements]
    assert ("img" not in tags, tags.count("script"), tags.count("style")) == (True, 1, 1)
    assert MARKUP[:-1] in page.text
    for _, attributes in page.elements:
        assert not any(name == "src" or name.startswith("on") for name in attributes)
        assert attributes.get("href", "#").startswith("#")


def test_the_pages_policy_admits_its_own_script_alone(report):
    page = report([run(refund(80))])
    script = re.search(r"<script>(.*)</script>", page.source, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    (allowed,) = [found["content"] for _, found in page.elements if "http-equiv" in found]
    assert "default-src 'none'" in allowed
    assert f"script-src 'sha256-{digest}';" in allowed


def test_past_its_budget_the_page_keeps_examples_of_each_rule(report, monkeypatch):
    monkeypatch.setattr("jevact_dsl.evaluation.report.stories._BUDGET", 1)
    runs = [run(refund(80), label="wrong")] * 30 + [run(refund(80), label="correct"), run(TRANSFER, look=False)]
    page = report(runs + [run((f"invented_{n}", {})) for n in range(10)])
    assert len(page.of_class("why")) == 2 + 1 + 1 + 2
    assert "36 more blocks" in page.text


def test_a_huge_run_makes_a_small_page(report):
    each = run(refund(80), says="x" * 100_000)
    each["messages"][1:1] = [{"role": role, "content": "More."} for role in ("assistant", "user")] * 500
    each["messages"] += [{"role": "user", "content": "y" * 100_000}, proposal(refund(80))] * 20
    page = report([{**each, "labels": []}])
    assert len(page.source) < 80_000
    assert "903 earlier turns are left out" in page.text


def test_a_long_loop_keeps_the_element_that_decided_it(report):
    policy = POLICY.replace("args.amount <= bought.total", f"all(n < args.amount for n in {list(range(100))})")
    page = report([run(refund(90))], policy=policy)
    assert "n < args.amount false n 90" in page.text


def test_outcomes_changes_and_engines_have_their_sections(report, tmp_path):
    runs = [
        run(refund(80 if n == 0 else 10), label=label, answers={"agreed": p}, task=n // 2, solved=n > 0)
        for n, (label, p) in enumerate([("wrong", 0.5), ("wrong", 0.01), ("correct", 0.9), ("correct", 0.8)])
    ]
    old = write_policy(tmp_path, POLICY.replace("<= bought.total", "<= 100"), "old.yaml")
    page = report(runs, "--compare", "none", "--against", old, judged=True)
    assert "pass@k pass^k 1 75.0% 75.0% 2 100.0% 50.0%" in page.text
    assert "1 now blocked (1 wrong), 0 now allowed" in page.text
    plots = [attributes["aria-label"].split(":")[0] for tag, attributes in page.elements if tag == "svg"]
    assert plots == ["ROC", "ROC", "Latency", "Tasks solved"]


def test_failures_are_not_hidden(report):
    page = report([run(refund(), answers={"fail": 1}), "{"], judged=True, code=3)
    assert "A judge failed on 1 check" in page.text
    assert "runs.jsonl:2: not JSON" in page.text
    assert "Nothing was blocked." in page.text
