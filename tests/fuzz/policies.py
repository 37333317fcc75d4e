"""Fuzzes the policy loader or the expression parser. Any exception but a diagnostic is a finding.

pip install atheris
python tests/fuzz/policies.py policy|expression -max_total_time=120
"""

import json
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[2]))
with atheris.instrument_imports(include=["jevact_dsl", "ruamel"]):
    from jevact_dsl import Gate, PolicyError
    from jevact_dsl.language import parse_policy
    from jevact_dsl.store import Store
    from jevact_dsl.testing import ScriptedJudge, call, say, together, user
    from tests.gate import test_handoffs, test_writes
    from tests.language import test_diagnostics, test_expressions, test_history, test_sections
    from tests.support.shop import HEAD, NOW, RECORDS, TOOLS, looked_up, refund

HISTORY = [user("My order A-100 is late"), *looked_up(), *test_history.found({"sku": 1, "kind": "product"})]
PROPOSALS = [
    together(refund(items=["a"], extra={"a": [1]}), refund(note="x")),
    call("transfer"),
    call("get_order", order_id="A-100"),
    say("There is nothing more I can do"),
]
JUDGE = ScriptedJudge()


def as_policy(text):
    return text


def as_expression(text):
    section = {"derive": {"fact": text}} if text.startswith(" ") else {"rules": {"it": text}}
    return HEAD + RECORDS + "writes: " + json.dumps({"refund": section})


def seeds(kind):
    if kind == "expression":
        return [*test_expressions.TRUE, *(f" {text}" for text in test_expressions.TRUE)]
    texts = [case[0] for case in test_diagnostics.CASES] + [test_history.PRODUCTS]
    indented = [module.POLICY.replace("\n    ", "\n") for module in (test_writes, test_handoffs)]
    return [HEAD + text for text in texts + indented] + [HEAD + RECORDS, test_sections.EVERY_SECTION]


def main(kind, *options):
    write = {"policy": as_policy, "expression": as_expression}[kind]

    def run(data):
        with suppress(PolicyError), closing(Store.temporary()) as store:
            policy = parse_policy(write(data.decode(errors="replace")), "shop/policy.yaml", TOOLS)
            gate = Gate(policy, JUDGE, store=store)
            for proposal in PROPOSALS:
                decision = gate.check([*HISTORY, proposal], now=NOW, context={"customer": "C-1"}, explain=True)
                json.dumps([decision.to_dict(), [entry.to_dict() for entry in decision.explanation]])
            JUDGE.requests.clear()

    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds(kind)):
            Path(folder, str(number)).write_text(seed)
        atheris.Setup([sys.argv[0], folder, "-timeout=20", *options], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
