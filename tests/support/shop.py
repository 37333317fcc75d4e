"""A small shop, with policies written inline, for the tests of the language and the gate."""

from textwrap import dedent

from jevact_dsl import Gate, PolicyError
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, call, ran

NOW = "2025-03-10T12:00"


def _tool(name, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
TOOLS = [
    _tool("get_order", ["order_id"], order_id=_TEXT),
    _tool("search_products", [], query=_TEXT),
    _tool(
        "refund",
        ["order_id", "amount"],
        order_id=_TEXT,
        amount=_NUMBER,
        reason={"type": "string", "enum": ["damaged", "late"]},
        note={"type": ["string", "null"]},
        due=_TEXT,
        copies={"type": "integer", "default": 1},
        items={"type": "array", "items": _TEXT},
        extra={},
    ),
    _tool("cancel_order", ["order_id"], order_id=_TEXT),
    _tool("transfer", [], summary=_TEXT),
]

HEAD = """\
version: 1
reads: [get_*, search_*]
"""
RECORDS = """\
records:
  order:
    from: [get_order, cancel_order]
    key: item.id
    shape:
      id: str
      status: open | shipped | cancelled
      total: number
      gift: yes | no
      placed: time
      lines: [{sku: str, price: number}]
"""
ORDER = {
    "id": "A-100",
    "status": "open",
    "total": "30.30",
    "gift": "no",
    "placed": "2025-03-09T18:00:00",
    "lines": [{"sku": "pen", "price": 10.1}, {"sku": "ink", "price": 20.2}],
}


def policy_of(text, records=RECORDS, tools=TOOLS):
    return parse_policy(HEAD + records + dedent(text), "shop/policy.yaml", tools)


def gate_of(text, answers=None, records=RECORDS, **settings):
    """The gate, and its scripted judge."""
    judge = ScriptedJudge(answers)
    return Gate(policy_of(text, records), judge, **settings), judge


def rule(expression, top=""):
    """A policy with this one rule on `refund`."""
    return f"{top}\nwrites:\n  refund:\n    rules:\n      it:\n        require: >-\n          {expression}\n"


def diagnostics_of(text, records=RECORDS):
    """Those of the text, which need not name every tool of the shop."""
    try:
        found = policy_of(text, records).warnings
    except PolicyError as error:
        found = error.diagnostics
    return tuple(diagnostic for diagnostic in found if diagnostic.code != "unlisted-tool")


def looked_up(**changes):
    order = {name: value for name, value in (ORDER | changes).items() if value is not ...}
    return ran(call("get_order", order_id=order.get("id", "A-100")), order)


def refund(**arguments):
    return call("refund", **{"order_id": "A-100", "amount": 10, **arguments})


def outcome(expression, *history, top="", records=RECORDS, **arguments):
    """What a rule comes to under `on_unknown: allow`: true, false, unknown, or blocked although unknown."""
    gate, _ = gate_of(rule(expression, f"on_unknown: allow\n{dedent(top)}"), records=records)
    decision = gate.check([*history, refund(**arguments)], now=NOW)
    assert all(violation.by == "code" for violation in decision.violations), decision.violations
    if decision.violations:
        return "unknown, and blocked" if "cannot be checked" in decision.violations[0].message else False
    return "unknown" if decision.unknown else True
