"""An OpenTelemetry span for each check. It holds what the plain audit record does: no conversation text."""

import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from jevact_dsl.gate.decision import Decision
from jevact_dsl.language import Policy

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

# W3C Trace Context. An id of zeros is invalid, and a version after 00 may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00-.{53})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
)

_NO_SPAN = nullcontext()


class TraceIds(NamedTuple):
    """Where a check is in a trace, in hexadecimal."""

    trace_id: str | None = None
    span_id: str | None = None


def trace_ids(span: "Span | None", traceparent: str | None) -> TraceIds:
    """Those of the check's own span, or with no tracer those of the caller's."""
    if span is not None and (context := span.get_span_context()).is_valid:
        return TraceIds(f"{context.trace_id:032x}", f"{context.span_id:016x}")
    found = _TRACEPARENT.fullmatch(traceparent.strip()) if isinstance(traceparent, str) else None
    return TraceIds(found[1], found[2]) if found else TraceIds()


@cache
def _tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("jevact")


def check_span(traceparent: str | None) -> "AbstractContextManager[Span | None]":
    # Whoever configures tracing has imported the API, which is too slow to import for nothing.
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return _NO_SPAN
    parent = None if traceparent is None else _remote_parent(traceparent)
    return _tracer().start_as_current_span(
        "jevact.check", parent, record_exception=False, set_status_on_exception=False
    )


def _remote_parent(traceparent: str) -> "Context | None":
    """None if the header is invalid, or an instrumented server has already continued its trace."""
    from opentelemetry.trace import get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if trace_ids(None, traceparent).trace_id in (None, trace_ids(get_current_span(), None).trace_id):
        return None
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})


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
