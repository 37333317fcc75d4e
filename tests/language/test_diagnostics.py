import json
import re
from pathlib import Path
from textwrap import dedent

import pytest

from jevact_dsl.language import Code
from tests.support.shop import HEAD, RECORDS, TOOLS, diagnostics_of, policy_of, rule

ASK = "questions:\n  agreed: {ask: Agreed?, bad_if: no}\n"
WISH = "questions:\n  wish: {ask: Which?, options: [cheapest, fastest]}\n"
MESSAGE = "writes:\n  refund:\n    rules:\n      a:\n        require: false\n        message: "
SHORT = "writes:\n  refund:\n    rules:\n      a: "
QUOTA = "writes:\n  refund:\n    quotas:\n      q: "
STEP = "handoff:\n  tools: transfer\n  problems: {late: It is late}\n  checklist:\n    - id: look\n      step: Look\n"

# The policy, the code, the underlined text, and a part of the help.
CASES = [
    (rule("order(args.order_id).statsu == 'open'"), "unknown-field", "statsu", "`status`"),
    (rule("args.ammount > 0"), "unknown-field", "ammount", "`amount`"),
    (rule("amount > 0"), "unknown-name", "amount", "`args.amount`"),
    (rule("known(ordr(args.order_id))"), "unknown-name", "ordr", "`order`"),
    (rule("order(args.order_id).status != 'canceled'"), "unknown-value", "'canceled'", "`cancelled`"),
    (rule("args.reason in ['damaged', 'lat']"), "unknown-value", "'lat'", "`late`"),
    (rule("order(args.order_id).gift == no"), "unknown-name", "no", "in quotes"),
    (rule("order(args.order_id).gift == false"), "type-mismatch", "order(args.order_id).gift == false", "'yes'"),
    (rule("called('get_ordr')"), "unknown-tool", "get_ordr", "`get_order`"),
    (rule("called(get_order)"), "unknown-name", "get_order", "in quotes"),
    (rule("called(args.note)"), "type-mismatch", "called(args.note)", "a glob"),
    (rule("args.amount"), "not-boolean", "args.amount", "compare"),
    (rule("order(args.order_id)"), "not-boolean", "order(args.order_id)", "known("),
    (rule("args.order_id > 5"), "type-mismatch", "args.order_id > 5", "number(x)"),
    (rule("now - order('A').placed < 24"), "type-mismatch", "now - order('A').placed < 24", "hours(n)"),
    (rule("known(order('A', 'B'))"), "type-mismatch", "order('A', 'B')", "order(item.id)"),
    (rule("order.total > 0"), "unknown-field", "total", "order.all"),
    (rule("args.amount > 1 && true"), "syntax", "&", "`and`"),
    (rule("matches(args.note, '(?=a)')"), "syntax", "'(?=a)'", "lookaround"),
    (rule("args.amount > 1 / 0"), "always-unknown", "1 / 0", "correct it"),
    (rule("context.id == 'a'"), "unknown-name", "context", "add `context:"),
    (rule("known(__import__('os'))"), "unknown-name", "__import__", ""),
    (rule("args.order_id.__class__ == 'a'"), "unknown-field", "__class__", ""),
    (rule("not agreed", ASK), "question-direction", "agreed", "remove the `not`"),
    (rule("agreed", ASK.replace("no", "true")), "question-direction", "agreed", "put `not`"),
    (rule("agreed == true", ASK), "question-misplaced", "agreed", "`and`"),
    (rule("surely(agreed)", ASK), "question-misplaced", "agreed", "`and`"),
    (rule("true if agreed else false", ASK), "question-misplaced", "agreed", "`and`"),
    (rule("ok", ASK + "define: {ok: agreed}"), "question-misplaced", "agreed", "in a rule"),
    (rule("wish", WISH), "not-boolean", "wish", "wish == 'cheapest'"),
    (rule("wish != 'cheap'", WISH), "unknown-value", "'cheap'", "`cheapest`"),
    (rule("f(1)", "define:\n  f(x): g(x)\n  g(x): f(x)"), "recursion", "f(x)", "comprehension"),
    ("writes:\n  refund:\n    derive: {a: b + 1, b: a}", "recursion", "a", "circle"),
    ("writes:\n  refund:\n    derive: {order: 1}", "name-clash", "order", "rename"),
    ("writes:\n  refund:\n    derive: {len: 1}", "name-clash", "len", "rename"),
    ("writes:\n  refund: {rules: {a: false}}\n  ref*: {rules: {a: false}}", "name-clash", "a", "rename"),
    ("writes:\n  refund:\n    rules:\n      a: false\n      a: false", "duplicate-key", "a", "rename"),
    ("writes:\n  refund:\n    rule: {}", "unknown-key", "rule", "`rules`"),
    ("writes:\n  refund:\n    rules: {a: {message: No}}", "missing-key", "a", "`require:`"),
    ("writes:\n  refund, cancel_ordr:", "unknown-tool", "cancel_ordr", "`cancel_order`"),
    ("writes:\n  get_order:", "tool-kind", "get_order", "once"),
    ("on_unknown: alow", "invalid-value", "alow", "`allow`"),
    ("timezone: New York", "invalid-value", "New York", "America/New_York"),
    ("threshold: 0.05", "invalid-value", "0.05", "0.95"),
    ("text: missing.md", "unreadable-file", "missing.md", "relative"),
    ("context: {id: string}", "invalid-shape", "string", "`str`"),
    (MESSAGE + "No {ordr_id}", "unknown-name", "ordr_id", "`order_id`"),
    (MESSAGE + "Stop: now", "yaml-syntax", ":", ">-"),
    ("writes:\n  refund:\n    rules:\n      a: 'x' == args.note", "yaml-syntax", "=", ">-"),
    ("name:\u00a0shop\ntimezone: UTC", "yaml-syntax", None, "line 14 has a no-break space"),
    ("a: &a [*a]", "too-large", None, "alias"),
    (STEP + "      settled: Done?\n      problems: [lat]", "unknown-name", "lat", "`late`"),
    (STEP + "      settled: Done?\n      agent_tools: [get_ordr]", "unknown-tool", "get_ordr", "`get_order`"),
    (rule("args.amount >= args.amount"), "never-fails", "args.amount >= args.amount", ""),
    (rule("args.reason != 'late' or args.reason != 'damaged'"), "never-fails", None, ""),
    (rule("len(calls('refund')) < 3"), "forgets-pending", "len(calls('refund')) < 3", "pending('refund')"),
    (STEP + "      settled: Was it checked, or never mentioned?", "silence-settles", None, "established"),
    (ASK, "unused", "agreed", "name it in a rule"),
    (ASK.replace("Agreed?", "'Agreed to {amount}?'"), "unused", "agreed", "name it in a rule"),
    ("define:\n  n(tool): len(calls(tool))", "unused", "n(tool)", "remove"),
    (SHORT + "! args.amount > 5", "yaml-syntax", None, "`not`"),
    (MESSAGE + "Order # {order_id} is closed", "yaml-syntax", "# {order_id} is closed", ">-"),
    ("writes:\n  *_order:", "yaml-syntax", "*", "in quotes"),
    ("writes:\n  [refund, cancel_order]:", "yaml-syntax", "[refund, cancel_order]", "`a, b:`"),
    ("writes: [refund]", "invalid-value", "[refund]", "`name: ...`"),
    ("questions: {agreed: Agreed?}", "invalid-value", "Agreed?", "ask, bad_if"),
    ("questions: {q: {ask: A?, bad_if: no, dropped: ''}}", "invalid-value", "''", ""),
    ("context: {id: string | null}", "invalid-shape", "string | null", "`str`"),
    ("context: {id: int | None}", "invalid-shape", "int | None", "`null`"),
    ("context: {id: string | integer}", "invalid-shape", "string | integer", "`any`"),
    ("writes:\n  refund:\n    derive:\n      kind: 'urgent'", "unknown-name", "urgent", "outer quotes"),
    ("writes:\n  refund:\n    derive: {days: 3}\n    rules: {a: days > 1}", "name-clash", "days", "rename"),
    ("writes:\n  refund:\n    derive: {order: 3}\n    rules: {a: order.x > 1}", "name-clash", "order", "rename"),
    ("results: {get_*: {unwrap: data}}", "unknown-name", "data", "result.data"),
    (rule("agreed or args.amount < 5", ASK.replace("}", ", message: '{amont}'}")), "unknown-name", "amont", "`amount`"),
    (rule("str(args.amount) == '1'"), "unknown-name", "str", "text(x)"),
    (rule("date(args.due) > today"), "unknown-name", "today", "date(now)"),
    (rule("called(get_ordr)"), "unknown-name", "get_ordr", "'get_ordr'"),
    (rule("args.extra != 2025-10-01"), "syntax", "2025-10-01", "date('2025-10-01')"),
    (rule("date(now) in ['2025-01-01', 'soon']"), "always-unknown", "'soon'", ""),
    (rule("args.amount > 1 AND true"), "syntax", "AND", "lower case"),
    (rule("args.note in ('admin')"), "type-mismatch", "'admin'", "['admin']"),
    (rule("args.note not in 'a, b'"), "type-mismatch", "'a, b'", "['a', 'b']"),
    (rule("args.reason in {'late', 'damagd'}"), "unknown-value", "'damagd'", "`damaged`"),
    (rule("lower(args.note) != 'Urgent'"), "unknown-value", "'Urgent'", "`urgent`"),
    (rule("'DROP' not in lower(args.note)"), "unknown-value", "'DROP'", "`drop`"),
    (rule("all(v > 0 for k, v in {'a': 1})"), "type-mismatch", "k, v", "zip(keys("),
    (rule("sum(i == 'a' for i in args.items) < 2"), "type-mismatch", None, "count("),
    (rule("mentioned(args.items)"), "type-mismatch", None, "each element"),
    (rule("known(args.note)"), "never-fails", "known(args.note)", "args.note != null"),
    ("writes:\n  refund: {read_if: true}", "never-fails", "true", ""),
    (QUOTA + "{max: -1}", "invalid-value", "-1", "zero or more"),
    (QUOTA + "{max: 5, amount: 1 - 2}", "invalid-value", "1 - 2", "zero or more"),
    (QUOTA + "{max: 5, amount: args.note}", "type-mismatch", "args.note", "number(x)"),
    (QUOTA + "{max: '[1, null][:][1]'}", "type-mismatch", "[1, null][:][1]", "a number"),
    (QUOTA + "{max: true}", "type-mismatch", "true", "a number"),
    (QUOTA + "{max: 5, within: 30}", "type-mismatch", "30", "days(n)"),
    (QUOTA + "{max: 5, within: 30d}", "syntax", "d", ""),
    (QUOTA + "{max: 5, within: days(0)}", "invalid-value", "days(0)", "for ever"),
    (QUOTA + "{max: 5, per: order(args.order_id)}", "type-mismatch", "order(args.order_id)", "its id"),
    (QUOTA + "{max: 5, per: [args.note, args.items]}", "type-mismatch", "[args.note, args.items]", "its id"),
    (QUOTA + "{max: 5, per: [args.note, args.ordr_id]}", "unknown-field", "ordr_id", "`order_id`"),
    (QUOTA + "{amount: 5}", "missing-key", "q", "max"),
    (QUOTA + "{max: 5, on_unknown: allow}", "unknown-key", "on_unknown", ""),
    (QUOTA + "{max: 5}\n    rules: {q: args.amount > 0}", "name-clash", "q", "rename"),
    (QUOTA + "{max: 5}\n  refund, cancel_order: {quotas: {q: {max: 9}}}", "name-clash", "q", "rename"),
    (ASK + QUOTA + "{max: 5 if agreed else 1}", "question-misplaced", "agreed", "in a rule"),
    ("quotas: {q: {max: 5}}", "unknown-key", "quotas", "`writes`"),
    ("replies: {quotas: {q: {max: 5}}}", "unknown-key", "quotas", "`writes`"),
    ("handoff: {tools: transfer, quotas: {q: {max: 5}}}", "unknown-key", "quotas", "`writes`"),
    (SHORT + "{require: args.amount < 5, on_fail: held}", "invalid-value", "held", "`hold`"),
    ("questions: {q: {ask: Sure?, bad_if: no, on_fail: hold}}", "unknown-key", "on_fail", "in a rule"),
    ("replies: {rules: {a: {require: len(reply) < 9, on_fail: hold}}}", "invalid-value", "hold", "blocks"),
    ("replies: {rules: {a: args.amount < 5}}", "unknown-name", "args", "pending("),
    ("replies: {derive: {reply: 1}}", "name-clash", "reply", "rename"),
    ("define: {reply: 1}\nreplies: {rules: {a: len(reply) < 9}}", "name-clash", "reply", "rename"),
    (rule("len(reply) < 9"), "unknown-name", "reply", "move the rule"),
    ("refusal: No {args.amont}.\nwrites: {refund: }", "unknown-field", "amont", "`amount`"),
    ("refusal: Quote {hold_id}.", "unknown-name", "hold_id", "`holding`"),
    ("holding: Wait, as {reson}", "unknown-name", "reson", "`reason`"),
    ("refusal: No, as {reson}", "plain-braces", "{reson", "`reason`"),
    ("refusal: No, {context.name}", "plain-braces", "{context", "add `context:"),
    ("refusal: >-\n  {\"error\": \"{reason}\"}", "plain-braces", "{reason", "`{{`"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "code", "underlined", "help"), CASES, ids=[f"{c[1]}-{c[2]}" for c in CASES])
def test_a_mistake_is_reported_once_at_its_place(text, code, underlined, help):
    [found] = [d for d in diagnostics_of(text) if "the record `order`" not in d.message]
    assert found.code == code
    assert help in found.help
    line = (HEAD + RECORDS + text).split("\n")[found.line - 1]
    assert underlined in (None, line[found.column - 1 :][: found.width])


@pytest.mark.parametrize(
    ("expression", "warns"),
    [
        ("not called('refund')", True),
        ("times() < 2", True),
        ("not len(calls('refund')) > 1", True),
        ("all(c.args.order_id != args.order_id for c in calls('refund'))", True),
        ("not any(c.args.order_id == args.order_id for c in calls('ref*'))", True),
        ("args.order_id not in [c.args.order_id for c in calls('refund')]", True),
        ("sum(c.result.amount for c in calls('refund')) + args.amount < 50", True),
        ("len(calls('refund') + pending('refund')) < 2", False),
        ("called(['refund', 'get_order'])", False),
        ("args.amount < 5 or len(calls('refund')) > 0", False),
        ("any(c.args.order_id == args.order_id for c in calls('refund'))", False),
        ("args.note in [c.result.code for c in calls('refund')]", False),
        ("all(c.result.status != 'held' for c in calls('refund'))", False),
        ("calls('refund')[-1].result.left >= args.amount", False),
    ],
)
def test_only_a_limit_is_said_to_forget_pending(expression, warns):
    found = diagnostics_of(rule(expression, "define:\n  times(): len(calls('refund'))"))
    assert [d.code for d in found if d.code != "unused"] == ["forgets-pending"] * warns


@pytest.mark.parametrize(
    "text",
    [
        rule("order('A') != null"),
        rule("known(date(args.due)) and known(args.extra.code)"),
        rule("args.order_id[0] in 'ABC'"),
        rule("agreed", ASK.replace("no", "No")),
        rule("context.kind == 'none'", "context: {kind: none | None | text, one: only | null}"),
    ],
)
def test_what_only_resembles_a_mistake_loads(text):
    assert [d.message for d in diagnostics_of(text) if d.code != "unused"] == []


def test_a_missing_argument_names_its_tool():
    [found] = diagnostics_of("writes:\n  refund, cancel_order: {rules: {a: args.amount > 0}}", records="")
    assert found.message == "there is no field `amount` in the arguments of cancel_order"
    by_argument = "records:\n  o: {from: [get_order, transfer], key: args.order_id, shape: {id: str}}\n"
    [found] = diagnostics_of(rule("known(o('A'))"), records=by_argument)
    assert found.message.startswith("transfer has no argument `order_id`")


def test_tools_that_arrive_at_run_time_may_be_named():
    policy = policy_of(rule("any(c.tool == 'get_order' for c in calls('get_*'))"), records="", tools=None)
    assert policy.needs_tools and not policy.warnings


def test_every_code_is_tested_and_documented():
    page = (Path(__file__).parents[2] / "docs/diagnostics.md").read_text()
    of_tools = {"unlisted-tool", "bad-schema"}  # These are tested with the gate.
    assert (
        {case[1] for case in CASES} | of_tools
        == set(Code)
        == set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE))
    )


def write(folder, text, encoding="utf-8", newline=None):
    (folder / "tools.json").write_text(json.dumps(TOOLS), encoding=encoding)
    (folder / "policy.yaml").write_text(dedent(text), encoding=encoding, newline=newline)
    return folder


FAULTY = """\
    version: 1
    tools: tools.json
    reads: [get_*, search_*]
    unlistd: allow
    writes:
      cancel_order, transfer:
      refund:
        rules:
          small:
            require: >-
              args.amount > 0
              and args.amout < 5
          kind: args.reason == 'broken'
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_all_mistakes_are_reported_in_one_run(jevact, tmp_path, encoding, newline):
    result = jevact("validate", write(tmp_path, FAULTY, encoding, newline), "--format", "json")
    found = json.loads(result.stdout)["diagnostics"]
    assert result.exit_code == 1
    assert [(d["code"], d["line"], d["column"]) for d in found] == [
        ("unknown-key", 4, 1),
        ("unknown-field", 12, 20),
        ("unknown-value", 13, 28),
    ]
    assert set(found[0]) == {"code", "severity", "file", "line", "column", "message", "help"}


def test_the_text_form_has_the_line_and_a_caret(jevact, tmp_path):
    shown = jevact("validate", write(tmp_path, FAULTY)).stdout
    assert (
        " 12 |           and args.amout < 5\n    |                    ^^^^^\n    = help: did you mean `amount`?"
        in shown
    )


def test_a_tool_of_no_kind_is_an_error(jevact, tmp_path):
    result = jevact("validate", write(tmp_path, "version: 1\ntools: tools.json\nreads: [get_*, search_*, transfer]\n"))
    assert result.exit_code == 1
    assert re.findall(r"(\w+) is not a read", result.stdout) == ["refund", "cancel_order"]


def test_exit_codes(jevact, tmp_path):
    folder = write(tmp_path, "version: 1\ntools: tools.json\nwrites: {'*': {rules: {a: true}}}\n")
    assert [jevact("validate", *more).exit_code for more in ([folder], [folder, "--strict"], ["airlin"])] == [0, 1, 2]
    assert "there is no policy" in jevact("validate", "~no-such-user/policy.yaml").stderr
    assert "did you mean airline?" in jevact("validate", "airlin").stderr
    assert jevact("check", write(tmp_path, FAULTY), "-", stdin="[]").exit_code == 2


def test_anchors_and_merge_keys_read_as_if_written_out():
    text = """
        writes:
          refund:
            rules:
              a: &base {require: args.order_id != '', message: Give an id}
              b: {<<: *base, require: args.amout > 0}
    """
    assert [d.code for d in diagnostics_of(text, records="")] == ["unknown-field"]


def test_an_alias_bomb_and_a_define_bomb_are_refused():
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    defines = "define:\n  f0(x): x\n" + "".join(f"  f{n + 1}(x): f{n}(x) + f{n}(x)\n" for n in range(40))
    chain = "writes:\n  refund:\n    derive:\n" + "".join(f"      d{n}: d{n + 1}\n" for n in range(2000))
    for text in (aliases, rule("f40(args.amount) > 0", defines), chain):
        assert "too-large" in [d.code for d in diagnostics_of(text)]


def test_reporting_stops_at_200_errors():
    assert (
        len(diagnostics_of("writes:\n  refund:\n    derive:\n" + "".join(f"      d{n}: x\n" for n in range(900))))
        == 200
    )


def test_a_chain_of_defines_is_too_long_even_if_each_link_is_used_in_turn():
    links = range(1, 250)
    defines = "define:\n  f0(x): x\n" + "".join(f"  f{n}(x): f{n - 1}(x)\n" for n in links)
    rules = "writes:\n  refund:\n    rules:\n" + "".join(f"      r{n}: f{n}(args.amount) > 0\n" for n in links)
    assert [d.code for d in diagnostics_of(defines + rules, records="")] == ["too-large"]
