"""An OpenTelemetry span for each check. It holds what the plain audit record does: no conversation text."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

from jevact_dsl.gate.decision import Decision
from jevact_dsl.language import Policy

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


@cache
def _tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("jevact")


def check_span() -> "AbstractContextManager[Span | None]":
    # Whoever configures tracing has imported the API, which is too slow to import for nothing.
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return nullcontext()
    return _tracer().start_as_current_span("jevact.check", record_exception=False, set_status_on_exception=False)


def describe(span: "Span | None", decision: Decision, policy: Policy, engine: str) -> None:
    if span is None or not span.is_recording():
        return
    from opentelemetry.trace import StatusCode

    attributes = {
        "policy": policy.name,
        "policy_hash": policy.digest,
        "engine": engine,
        "verdict": decision.verdict,
        "check": decision.check,
        "violations": [violation.rule for violation in decision.violations],
        "shadow": [violation.rule for violation in decision.shadow],
        "advised": [flag.rule for flag in decision.advised],
        "holds": [hold.rule for hold in decision.holds],
        "unknown": [rule.rule for rule in decision.unknown],
        **decision.usage,
    }
    span.set_attributes({f"jevact.{name}": value for name, value in attributes.items() if value is not None})
    if decision.judge_error:
        span.set_status(StatusCode.ERROR, "the judge failed")
