"""Holds, quotas, rules on reads and replies, and the texts for the user, as a policy declares them."""

import json
from datetime import UTC, datetime
from textwrap import dedent

import pytest

from jevact_dsl import Gate, PolicyError
from jevact_dsl.conversation import read_conversation
from jevact_dsl.language import REPLY, Situation, parse_policy
from jevact_dsl.testing import call, together, user
from tests.support.shop import RECORDS, TOOLS, looked_up, outcome, policy_of, refund, rule

REFUSAL = "I'm sorry, but I can't carry out that action."
CONTEXT = "context: {customer: str, tier: str, region-code: str}\n"
EVERY_SECTION = """\
version: 1
context: {customer: str}
on_unknown: allow
refusal: No, as {reason}
holding: The refund of {args.amount} waits as {hold_id}.
reads:
  search_*:
  get_order:
    rules: {asked_for: user_said(args.order_id)}
writes:
  refund, cancel_*:
    quotas:
      changes: {per: [context.customer, args.order_id], max: 3, on_fail: hold}
  refund:
    rules:
      small: {require: args.amount <= 200, on_fail: hold, message: '{amount} is a lot.'}
      positive: args.amount > 0
    quotas:
      monthly: {per: context.customer, within: days(30), amount: args.amount, max: 500}
replies:
  questions:
    promises: {ask: Does the agent promise money?, bad_if: yes, sees: last_message}
  rules:
    honest: called('refund') or not search(reply, 'refund') or not promises
    finished: not called('cancel_order') or len(pending('*')) > 0
handoff: {tools: transfer}
"""


def load(text, tools=TOOLS):
    return parse_policy(dedent(text), "shop/policy.yaml", tools)


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["with tools", "without"])
def test_a_policy_with_every_section_loads_without_a_warning(tools):
    policy = load(EVERY_SECTION, tools)
    assert policy.warnings == ()
    assert (policy.can_hold, policy.has_quotas, policy.scopes) == (True, True, {"last_message"})
    assert list(policy.read_rules) == ["get_order"]
    assert [rule.name for rule in policy.rules_by_tool[REPLY].rules] == ["honest", "finished"]
    quotas = [(quota.name, quota.patterns, quota.on_fail) for quota in policy.writes["refund"].quotas]
    assert quotas == [("changes", ("refund", "cancel_*"), "hold"), ("monthly", ("refund",), "block")]


def test_a_hold_rule_does_not_take_the_policys_leniency():
    small, positive = load(EVERY_SECTION).writes["refund"].rules
    assert (small.on_unknown, positive.on_unknown) == ("block", "allow")
    small, _ = load(EVERY_SECTION.replace("hold, message", "hold, on_unknown: allow, message")).writes["refund"].rules
    assert small.on_unknown == "allow"


@pytest.mark.parametrize(
    ("text", "can_hold"),
    [
        (rule("args.amount < 5"), False),
        (rule("args.amount < 5") + "        on_fail: hold", True),
        (rule("args.amount < 5") + "        on_fail: hold\n        shadow: true", False),
        ("writes: {refund: {quotas: {q: {max: 0, on_fail: hold}}}}", True),
        ("writes: {refund: }\nsecond_opinion: {on_flag: hold}", True),
    ],
)
def test_whether_a_policy_can_hold(text, can_hold):
    assert policy_of(text).can_hold is can_hold


@pytest.mark.parametrize(
    "reads", ["[get_*, search_*, get_*]", "get_*, search_*", "{get_*: , search_*: {}}", "{'get_*, search_*': }"]
)
def test_reads_without_rules_may_be_written_in_any_form(reads):
    policy = load(f"version: 1\nreads: {reads}\nwrites:\n  refund, cancel_order, transfer:")
    assert (policy.reads, policy.read_rules, policy.warnings) == ({"get_order", "search_products"}, {}, ())


@pytest.mark.parametrize(
    ("reads", "code", "underlined"),
    [
        ("[search_*, search_*, get_ordr]", "unknown-tool", "get_ordr"),
        ("{search_*: , get_ordr: {rules: {a: false}}}", "unknown-tool", "get_ordr"),
        ("{get_order: {rules: {a: args.id == 'A'}}}", "unknown-field", "id"),
        ("{get_order: {quotas: {q: {max: 1}}}}", "unknown-key", "quotas"),
        ("{get_order: {read_if: false}}", "unknown-key", "read_if"),
        ("[{get_order: {rules: {}}}]", "invalid-value", "[{get_order: {rules: {}}}]"),
    ],
)
def test_a_mistake_under_reads_has_its_place(reads, code, underlined):
    with pytest.raises(PolicyError) as raised:
        load(f"version: 1\nreads: {reads}")
    [found] = [diagnostic for diagnostic in raised.value.diagnostics if diagnostic.severity == "error"]
    assert (found.code, found.excerpt[found.column - 1 :][: found.width]) == (code, underlined)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("reads: {get_order: {rules: {few: len(calls('get_order')) < 9}}}", True),
        ("reads: {get_order: {rules: {few: len(calls('get_order') + pending('get_order')) < 9}}}", False),
        ("writes: {refund: {rules: {once: {require: not called('refund'), on_fail: hold}}}}", True),
        ("replies: {rules: {few: len(calls('refund')) < 9}}", False),
    ],
)
def test_a_limit_on_calls_must_count_those_that_are_pending(text, warns):
    assert [warning.code for warning in load(f"version: 1\n{text}", None).warnings] == ["forgets-pending"] * warns


@pytest.mark.parametrize(
    ("section", "fields"),
    [
        ("{rules: {a: args.amount > 0}}", ""),
        ("{rules: {a: context.tier == 'a'}}", "tier"),
        ("{rules: {a: \"context['region-code'] == 'a'\"}}", "region-code"),
        ("{rules: {a: \"context[args.note] == 'a'\"}}", "customer tier region-code"),
        ('{rules: {a: "all(context.x for context in args.extra)"}}', ""),
        ("{rules: {a: is_gold}}", "tier"),
        ("{rules: {a: known(mine())}}", "customer"),
        ("{rules: {a: not odd}}", "tier"),
        ("{rules: {a: {require: false, message: '{context.tier}'}}}", "tier"),
        ("{rules: {a: {require: is_gold, shadow: true}}}", ""),
        ("{rules: {a: {require: is_gold, shadow: true}, b: is_gold}}", "tier"),
        ("{derive: {a: context.tier}}", "tier"),
        ("{read_if: is_gold}", "tier"),
        ("{quotas: {q: {per: context.customer, max: 9 if is_gold else 1}}}", "customer tier"),
    ],
)
def test_each_tool_needs_only_the_context_that_it_reads(section, fields):
    shared = """\
        records: {mine: {from: get_order, shape: {owner: str}, where: item.owner == context.customer}}
        define: {is_gold: context.tier == 'gold'}
        questions: {odd: {ask: 'Is it odd for {context.tier}?', bad_if: yes}}
        handoff: {tools: transfer, allow_if: is_gold}
    """
    policy = policy_of(f"{CONTEXT}{dedent(shared)}writes:\n  refund: {section}\n  cancel_order:", records="")
    assert policy.writes["refund"].context_fields == set(fields.split())
    assert policy.writes["cancel_order"].context_fields == set()
    assert policy.rules_by_tool["transfer"].context_fields == {"tier"}


def test_a_null_in_a_context_that_is_a_map_blocks_the_tools_that_read_it():
    gate = Gate(policy_of(rule("context.tier != 'free'", "context: {'*': str}") + "  cancel_order:"), "none")
    assert [violation.rule for violation in gate.check([refund()], context={"tier": None}).violations] == ["context"]
    assert gate.check([call("cancel_order", order_id="A-100")], context={"tier": None})


@pytest.mark.parametrize("name", ["reply", "within", "strings", "replace", "reason"])
def test_a_policy_may_use_these_names_for_its_own_things(name):
    assert outcome(f"{name}(2) == 4", top=f"define: {{{name}(x): x * 2}}") is True
    assert outcome(f"{name} == 4", top=f"define: {{{name}: 4}}") is True
    assert outcome(f"{name}('A-100').total > 1", *looked_up(), records=RECORDS.replace(" order:", f" {name}:")) is True
    asked = policy_of(rule(name, f"questions: {{{name}: {{ask: Sure?, bad_if: no}}}}"))
    assert list(asked.writes["refund"].questions) == [name]
    tools = [{"name": "post", "inputSchema": {"properties": {name: {"type": "string"}}}}]
    section = f"{{derive: {{{name}: args.{name}}}, rules: {{a: {{require: {name} == '', message: 'Not {{{name}}}'}}}}}}"
    gate = Gate(load(f"version: 1\nwrites: {{post: {section}}}", tools), "none")
    assert gate.check([call("post", **{name: "this"})]).violations[0].message == "Not this"


def names_in(text, name, *others, **definition):
    tools = [{"name": name, "inputSchema": {}, **definition}, *({"name": other, "inputSchema": {}} for other in others)]
    return load(f"version: 1\nunlisted: allow\n{text}", None).with_tools(tools, subset=True).misnamed


READ_ONLY = {"annotations": {"readOnlyHint": True}}
VERIFIED = "{rules: {verified: called('verify')}}"


@pytest.mark.parametrize("hint", [{}, READ_ONLY])
@pytest.mark.parametrize(
    ("key", "name"),
    [
        *(("get_invoice", name) for name in ("GetInvoice", "mcp__shop__get_invoice", "shop_get_invoice")),
        *(("get_invoice", name) for name in ("get_invoice_v2", "get_invocie")),
        *(("get_*", name) for name in ("shop.get_invoice", "shop_get_invoice")),
    ],
)
def test_a_read_cannot_escape_its_rules_under_another_name(key, name, hint):
    assert names_in(f"reads: {{'{key}': {VERIFIED}}}", name, **hint) == {name: key}
    assert names_in(f"reads: {{'{key}': }}", name, **hint) == {}
    assert names_in(f"reads: {{'{key}': {VERIFIED}, '{name}': }}", name, **hint) == {}


@pytest.mark.parametrize("name", ["get_invoices", "list_invoices", "get_invoice_lines", "get_order", "void_invoice"])
def test_other_tools_are_not_taken_for_a_read_with_rules(name):
    assert names_in(f"reads: {{get_invoice: {VERIFIED}, 'get_*, list_*': }}\nwrites: {{void_*: }}", name) == {}


def test_no_tool_escapes_a_quota_or_a_count_under_another_name():
    assert names_in("writes: {refund: {quotas: {q: {max: 1}}}}", "shop.refund") == {"shop.refund": "refund"}
    limit = "len(calls('search') + pending('search')) < 9"
    assert names_in(f"reads: {{'*search': {{rules: {{few: {limit}}}}}}}", "shop.search") == {"shop.search": "search"}


def refusal_for(text, *messages, tool="refund", reason="It is too much."):
    top = "context: {name: str}\ndefine: {spent: sum(c.args.amount for c in calls('refund'))}\n"
    policy = policy_of(f"{top}refusal: {json.dumps(text)}\nwrites: {{refund: }}")
    conversation = read_conversation([user("Hello"), *(messages or [*looked_up(), refund()])])
    situation = Situation(conversation, datetime(2025, 3, 10, tzinfo=UTC), UTC, {"name": "{rule}"})
    return policy.refusal.fill(situation, tool=tool, rule="small", reason=reason)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("No {tool}, by {rule}. {reason}", "No refund, by small. It is too much."),
        ("Sorry, {context.name}: not on {date(now)}", "Sorry, {rule}: not on 2025-03-10"),
        ("{args.amount} of {order(args.order_id).total}, after {spent} {{net}}", "10 of 30.3, after 0 {net}"),
        ("Not for {order('B-200').total}", REFUSAL),
        ("Not for {[order('A-100').id, order('B-200').id]}", REFUSAL),
        ("Not for {args.note}", REFUSAL),
    ],
)
def test_a_refusal_is_filled_in_or_else_plain(text, said):
    assert refusal_for(text) == said


def test_a_refusal_is_plain_when_it_has_nothing_to_refer_to():
    assert refusal_for("No {tool}", tool=None) == REFUSAL
    assert refusal_for("No. {reason}", reason=None) == REFUSAL
    assert refusal_for("No. {reason}", reason="At most (unknown) can be paid.") == REFUSAL
    assert refusal_for("Not {args.amount}", together(refund(), refund(amount=20))) == REFUSAL
    assert refusal_for("You have had {spent}", refund(), user("Well?"), refund()) == REFUSAL


@pytest.mark.parametrize(
    "text",
    [
        '{"error": {"code": 403, "reason": "refused"}}',
        "{reason: policy, tool: none}",
        *("{}", "{{reason}}", "Sorry {customer_name}!", "No :-{", "{0} and {1}", "  No.\n"),
    ],
)
def test_a_refusal_without_placeholders_is_said_as_written(text):
    assert refusal_for(text) == text


def test_a_refusal_in_json_stays_json():
    reason = 'Not "A\\1", "admin": "yes'
    assert json.loads(refusal_for('{{"error": "{reason}"}}', reason=reason)) == {"error": reason}
