"""A refund desk's tools and policy, whose rules each depend on another part of the history."""

import json

SESSION = "ticket-7"
POLICY = """
version: 1
name: desk
tools: tools.json
reads: [get_order]
records:
  order: {from: get_order, key: item.id, shape: {id: str, total: number}}
writes:
  refund:
    rules:
      asked: user_said(args.id)
      amount: args.amount <= order(args.id).total
      once: not called('refund')
"""
SCHEMAS = {
    "get_order": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "refund": {
        "type": "object",
        "properties": {"id": {"type": "string"}, "amount": {"type": "number"}},
        "required": ["id", "amount"],
    },
}
TOOLS = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]


def write_policy(folder, text=POLICY):
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    (folder / "policy.yaml").write_text(text)
    return folder / "policy.yaml"
