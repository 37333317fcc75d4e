"""A payments desk whose policy each test writes in part."""

from pathlib import Path

from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, user

NOW = "2026-03-10T12:00"


def _tool(name, **arguments):
    properties = {argument: {"type": kind} for argument, kind in arguments.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


TOOLS = [
    _tool("verify", pin="string"),
    _tool("get_invoice", id="string"),
    _tool("search_help", query="string"),
    _tool("refund", amount="number", note="string"),
    _tool("credit", amount="number"),
    _tool("close_account"),
    _tool("send_confirmation"),
    _tool("transfer"),
]
HISTORY = [user("Please refund me."), *ran(call("verify", pin="1234"), {"ok": True})]


def policy(text):
    return parse_policy(f"version: 1\n{text}", Path("payments/policy.yaml"), TOOLS)


def rules_of(decision):
    return [entry.rule for entry in (*decision.violations, *decision.holds)]
