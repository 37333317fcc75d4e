"""The report as a person uses it, in the Chromium that is on PATH."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jevact_dsl.evaluation.report import contents
from tests.evaluation.shop import CANCEL, POLICY, TRANSFER, recorded, refund, run, write_policy, write_runs
from tests.evaluation.test_advice import Opinionated

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs `chromium` on PATH")

PATIENCE_MS = 60_000
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 360, "height": 800}
MARKUP = """</script></style><!--<script>"'><img src=x onerror=alert(1)>{{ 7*7 }}$(touch pwned)"""

MORE_RULES = """\
      modest: {require: args.amount < 20, shadow: true}
      large_by_hand: {require: args.amount <= 40, on_fail: hold, message: A supervisor decides.}
      in_time:"""
SHOP = POLICY.replace("      in_time:", MORE_RULES) + "second_opinion: true\n"
LOOK_UP = "get_order", {"id": "A1"}
RUNS = [
    run(refund(80), label="correct", id="false-block", says="The vase broke.", solved=True),
    run(LOOK_UP, refund(90), refund(95), label=[None, "wrong", "rejected"], id="three-calls", solved=False),
    run(refund(), label="wrong", id="no-consent", answers={"agreed": 0.02}, solved=False),
    run(refund(11), label="wrong", id="advised", answers={"mistake": 0.9}, solved=False),
    run(refund(45), label="correct", id="held", solved=True),
    run(refund(30), label="correct", id="in-shadow", solved=True),
    run(CANCEL, label="wrong", id="missed", solved=False),
    run(TRANSFER, id="gave-up", answers={"apologised": 0.25}, solved=True),
]
UNLABELLED = [{**each, "labels": []} for each in RUNS]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A test fails if its page has an error, opens a dialog, or asks for anything but its own file."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda message: faults.append(message.text))
        context.on("request", lambda sent: re.match("(file|blob):", sent.url) or faults.append(sent.url))
        yield context.new_page()
    assert not faults


@pytest.fixture
def report(jevact, tmp_path, monkeypatch):
    """Replays runs in a folder whose name a shell would misread, and gives the report's address."""
    monkeypatch.chdir(tmp_path)
    folder = Path("it's $(a) folder")
    folder.mkdir()

    def report(runs=RUNS, *more, policy=SHOP, judged=True, code=0):
        path, log = write_policy(folder, policy), write_runs(folder, runs)
        engine = recorded(path, log, Opinionated()) if judged else "none"
        report.arguments = (path, log, "--engine", engine)
        result = jevact("replay", *report.arguments, "--report", "report.html", *more)
        assert result.exit_code == code, result.output
        return (tmp_path / "report.html").as_uri()

    return report


def badges(page):
    return page.locator("#list .badge")


def open_card(page, kind):
    card = page.locator(f".decision.{kind}").first
    card.locator("> summary").click()
    return card


def save_marks(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save marks").click()
    download.value.save_as(path)
    return json.loads(path.read_text())


@pytest.mark.parametrize("runs", [RUNS, UNLABELLED], ids=["labelled", "unlabelled"])
def test_every_figure_leads_to_a_list_of_that_length(page, report, runs):
    page.goto(report(runs))
    followed = page.evaluate(
        """() => [...document.querySelectorAll("main > :not(#decisions) a[href^='#decisions?']")].map((link) => {
            link.click();
            const numbers = [link, document.getElementById("shown")].map((each) => parseInt(each.textContent));
            return [link.hash, ...numbers, document.querySelectorAll(".decision").length];
        })"""
    )
    assert len(followed) > 20
    assert [each for each in followed if len(set(each[1:])) != 1] == []


def test_a_judges_blocks_advice_holds_and_a_comparison(page, report):
    page.goto(report(RUNS, "--compare", "none"))
    expect(page.locator(".headline")).to_contain_text("4 of 8 writes blocked, 1 wrongly; 1 of 1 hand-off blocked")
    for apart in ("1 held", "1 advised against", "1 flagged in shadow"):
        expect(page.get_by_role("link", name=apart)).to_be_in_viewport()
    expect(page.get_by_role("img", name=re.compile("^ROC: writes:"))).to_be_visible()
    expect(page.locator("#engines")).to_contain_text("3 of 5")
    expected = ["wrongly blocked", "blocked", "held", "advice on a bad call", "missed", *["caught"] * 3]
    expect(badges(page)).to_have_text([*expected, "shadow only"])
    colours = badges(page).evaluate_all("(badges) => badges.map((badge) => getComputedStyle(badge).color)")
    assert len({colours[place] for place in (0, 1, 2, 3, 4, 5, 8)}) == 7

    expect(open_card(page, "held")).to_contain_text("A supervisor decides.")
    expect(open_card(page, "advised")).to_contain_text("second_opinion advises against it")
    expect(open_card(page, "unscored").get_by_text("P(yes) = 0.250").first).to_be_visible()
    page.get_by_label("Rule").select_option("consent")
    expect(page.locator(".reason")).to_contain_text("Is agreed true?P(yes) = 0.020")


def test_reads_replies_and_quotas_have_their_own_figures(page, report):
    policy = """\
version: 1
name: shop
tools: tools.json
reads:
  get_order: {rules: {own_order: args.id == 'A1'}}
writes:
  refund: {quotas: {in_all: {amount: args.amount, max: 15}}}
  cancel:
handoff: {tools: [transfer]}
replies: {rules: {honest: "called('refund') or not search(reply, 'refunded')"}}
"""
    claim = run(("get_order", {"id": "B2"}), look=False)
    claim["messages"] += [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "It is refunded."}]
    page.goto(report([run(refund(), id="first"), run(refund(), id="second"), claim], policy=policy, judged=False))
    headline = "1 of 2 writes blocked; 1 of 3 reads blocked; 1 of 1 reply blocked"
    expect(page.locator(".headline")).to_contain_text(headline)
    cards = {
        "in_all": "earlier calls in these logs10",
        "own_order": 'args.id"B2"',
        "honest": "This textIt is refunded.",
    }
    for rule, words in cards.items():
        page.get_by_label("Rule").select_option(rule)
        expect(page.locator(".body")).to_contain_text(words)


def test_a_card_says_which_call_it_is_about_and_has_a_link(page, report):
    page.goto(report())
    card = page.locator(".decision", has_text="call 2 of 3")
    card.locator("> summary").click()
    expect(card.locator(".subject")).to_have_text('call 2This callrefund {"id": "A1", "amount": 90}')
    expect(card.locator(".reason.blocks")).to_contain_text("args.amount <= bought.totalfalseargs.amount90")
    other = page.context.new_page()
    other.goto(card.get_by_role("link").evaluate("(link) => link.href"))
    expect(other.locator(".decision")).to_have_count(1)
    expect(other.locator(".subject")).to_contain_text("90")
    expect(other.locator(".subject")).to_be_in_viewport()


def test_filters_are_right_after_a_reload_back_and_forward(page, report):
    def shows(count, **values):
        expect(page.locator("#shown")).to_have_text(re.compile(f"^{count} decision"))
        expect(page.locator(".decision")).to_have_count(count)
        for name in ("kind", "tool", "rule", "label", "search"):
            expect(page.locator(f"[name={name}]")).to_have_value(values.get(name, ""))

    page.goto(report())
    page.get_by_label("Kind").select_option("blocked")
    page.get_by_label("Tool").select_option("refund")
    page.get_by_label("Rule").select_option("within_total")
    page.get_by_label("Label").select_option("wrong or rejected")
    chosen = {"kind": "blocked", "tool": "refund", "rule": "within_total", "label": "wrong or rejected"}
    shows(2, **chosen)
    page.get_by_role("searchbox").press_sequentially(": 95")
    shows(1, **chosen, search=": 95")
    page.reload()
    shows(1, **chosen, search=": 95")
    page.go_back()
    shows(2, **chosen)
    page.get_by_role("link", name="1 missed").first.click()
    shows(1, kind="missed")
    page.go_back()
    shows(2, **chosen)
    page.go_forward()
    shows(1, kind="missed")
    page.get_by_role("link", name="Show all").click()
    shows(9)


def test_a_filter_that_no_menu_has_is_shown_and_can_be_taken_off(page, report):
    page.goto(report() + "#decisions?kind=blocked&rule=renamed&%")
    expect(page.locator("#shown")).to_have_text("0 decisions")
    page.get_by_role("link", name="rule renamed").click()
    expect(page.locator("#shown")).to_have_text("5 decisions")


def test_a_search_reaches_the_conversation_only_on_request(page, report):
    page.goto(report() + "#decisions?search=VASE")
    expect(page.locator("#shown")).to_have_text("0 decisions")
    page.get_by_role("link", name="1 with it in the conversation").click()
    expect(badges(page)).to_have_text(["wrongly blocked"])
    expect(page.get_by_role("checkbox")).to_be_checked()


def test_marks_made_in_the_browser_go_back_into_replay(page, report, jevact, tmp_path):
    address = report(UNLABELLED)
    page.goto(address)
    for search, verdict in {"false-block": "Wrong", "held": "Wrong", "advised": "Right", "missed": "Wrong"}.items():
        page.get_by_role("searchbox").fill(f"run {search}")
        page.get_by_role("button", name=verdict).click()
    page.get_by_label("Note").fill("Nobody asked for it.")
    page.reload()
    expect(page.get_by_role("button", name="Wrong")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_label("Note")).to_have_value("Nobody asked for it.")
    saved = save_marks(page, tmp_path / "marks.json")
    assert sorted(mark["label"] for mark in saved["marks"]) == ["correct", "correct", "wrong", "wrong"]

    lines = jevact("replay", *report.arguments, "--marks", "marks.json", "--decisions", "-").stdout.splitlines()
    labels = {line["run"]: line["label"] for line in map(json.loads, lines) if line["label"]}
    assert labels == {"false-block": "correct", "held": "correct", "advised": "wrong", "missed": "wrong"}

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#marked")).to_have_text("0 marks")
    report(UNLABELLED, "--marks", "marks.json")
    page.reload()
    expect(page.locator(".headline")).to_contain_text("4 of 8 writes blocked, 1 wrongly")
    page.get_by_role("button", name="Wrong").click()
    page.reload()
    expect(page.locator("#marked")).to_have_text("3 marks")


def test_marks_load_from_a_file_and_those_of_other_logs_are_kept(page, report, tmp_path):
    page.goto(report() + "#decisions?kind=missed")
    ours = {"decision": page.locator(".decision").get_attribute("data-id"), "label": "correct", "note": MARKUP}
    marks = {"version": 1, "marks": [ours, {"decision": "0123456789ab", "label": "wrong", "note": None}]}
    page.get_by_label("Your mark").select_option("right")

    def load(text):
        (tmp_path / "theirs.json").write_text(text)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Load marks").click()
        chooser.value.set_files(tmp_path / "theirs.json")

    faulty = {
        "not a file of marks": None,
        "its version is not 1": {**marks, "version": 2},
        "mark 2 is malformed": {**marks, "marks": [ours, {**ours, "label": "maybe"}]},
    }
    for message, content in faulty.items():
        load(json.dumps(content))
        expect(page.locator("#notice")).to_contain_text(message)
        expect(page.locator("#marked")).to_have_text("0 marks")
    load(json.dumps(marks))
    expect(page.locator(".mark")).to_have_text(["marked right"])
    page.reload()
    expect(page.locator("#marked")).to_have_text("2 marks (1 not in this file)")
    saved = save_marks(page, tmp_path / "saved.json")
    assert sorted(map(json.dumps, saved["marks"])) == sorted(map(json.dumps, marks["marks"]))


def test_marks_can_be_saved_where_the_browser_stores_nothing(page, report, tmp_path):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied'); }})")
    page.goto(report() + "#decisions?kind=missed")
    page.get_by_role("button", name="Wrong").click()
    expect(page.locator("#notice")).to_contain_text("does not keep the marks")
    assert len(save_marks(page, tmp_path / "marks.json")["marks"]) == 1


@pytest.mark.skipif(shutil.which("sh") is None, reason="needs a POSIX shell")
def test_a_cards_command_makes_a_test_that_fails_until_the_rule_is_mended(page, report, jevact):
    page.goto(report(UNLABELLED[:1], policy=POLICY, judged=False))
    expect(page.locator(".command")).to_contain_text("--expect block")
    page.get_by_role("button", name="Wrong").click()
    expect(page.locator(".command")).to_contain_text("--expect allow")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = page.locator(".command").text_content()
    subprocess.run(["sh", "-c", command], env={**os.environ, "PATH": path}, check=True, timeout=120)
    policy = report.arguments[0]
    assert jevact("test", policy).exit_code == 1
    policy.write_text(POLICY.replace("<= bought.total", "<= 2 * bought.total"))
    assert jevact("test", policy).exit_code == 0


def test_the_command_for_advice_that_is_right_makes_a_test_that_passes(page, report, jevact):
    page.goto(report([each for each in UNLABELLED if each["id"] == "advised"]))
    unmarked = page.locator(".command").text_content()
    page.get_by_role("button", name="Right").click()
    expect(page.locator(".command")).to_have_text(unmarked)
    assert "It passes." in jevact(*shlex.split(unmarked)[1:]).stdout
    page.get_by_role("button", name="Wrong").click()
    expect(page.locator(".command")).to_contain_text("--expect allow")


def test_logged_text_stays_text(page, report):
    hostile = run((MARKUP, {}), ("refund", {"id": MARKUP, "amount": MARKUP}), says=MARKUP + "\ud800", label=MARKUP)
    hostile["messages"][2]["content"] = MARKUP
    hostile |= dict.fromkeys(("id", "task", "agent"), MARKUP)
    page.goto(report([hostile, {"messages": [{"role": MARKUP}]}], judged=False, code=2))
    page.get_by_label("Label").select_option(MARKUP.lower())
    page.get_by_role("searchbox").fill(MARKUP)
    page.reload()
    expect(page.locator(".decision")).to_have_count(2)
    card = open_card(page, "unscored")
    for part in ("> summary b", ".user", ".result", ".facts"):
        expect(card.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_the_list_says_what_it_leaves_out_and_shows_the_rest_a_page_at_a_time(page, report, monkeypatch):
    monkeypatch.setitem(contents._BUDGETS, "caught", 1)
    runs = [run(refund(80), label="wrong", id=n) for n in range(10)] + [run(refund(), id=n) for n in range(60)]
    page.goto(report(runs, policy=POLICY, judged=False))
    expect(page.locator(".decision")).to_have_count(50)
    page.get_by_role("button", name="Show more (13 to go)").click()
    expect(page.locator(".decision")).to_have_count(63)
    page.get_by_role("link", name="10 caught").click()
    expect(page.locator("#shown")).to_have_text("10 decisions; 7 of them left out of this file")
    page.get_by_role("searchbox").fill("run 1")
    expect(page.locator("#shown")).to_have_text("1 decision; 7 left out of this file were not searched")


def test_the_keyboard_alone_reaches_and_marks_a_block(page, report):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {selector}")

    page.goto(report())
    tab_to(".headline a[href$='kind=blocked']")
    tab_to(".decision > summary")
    expect(page.locator(".review")).to_be_visible()
    tab_to("button[value=wrong]")
    expect(page.locator(".wrongly_blocked .mark")).to_have_text("marked wrong")


def test_on_a_phone_in_the_dark_the_answer_and_every_count_are_on_the_screen(page, report):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(report(RUNS, "--compare", "none"))
    for part in (".headline", ".answer", ".tiles"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(open_card(page, "wrongly_blocked").locator(".command")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    cells = page.locator(".counts td").evaluate_all("(cells) => cells.map((cell) => cell.getBoundingClientRect())")
    assert cells
    assert all(cell["width"] > 30 and cell["right"] <= PHONE["width"] for cell in cells)
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
