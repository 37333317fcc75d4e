"""Prometheus metrics. No label holds text that a client or a model chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from jevact_dsl import Decision, Policy
from jevact_dsl.judge import Usage
from jevact_dsl.server.requests import GATED_ROUTES

_ROUTES = frozenset({*GATED_ROUTES, "/v1/check", "/v1/systemone", "/v1/models", "/v1/holds", "/metrics"})
_SECONDS = (0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    """The counters and gauges of one server."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"jevact_{name}", meaning, labels, registry=registry)

        self._requests = counter("requests", "Requests; the status 499 is a client that left.", "route", "status")
        self._steps = counter("steps", "Proxied steps.", "outcome")
        self._decisions = counter("decisions", "Checked proposals.", "check", "verdict")
        self._violations = counter("violations", "Failed rules.", "rule", "tool", "by", "mode")
        self._unknown = counter("unknown_rules", "Rules that passed only as unknown.", "rule", "tool", "missing")
        self._holds = counter(
            "holds", "Holds in held proposals; one that is proposed again counts again.", "rule", "tool"
        )
        self._advice = counter("advice", "Allowed proposals on which the agent was given advice.")
        self._judge_errors = counter("judge_errors", "Checks and judge requests in which the judge failed.")
        self._tokens = counter("judge_tokens", "Tokens that the judge read, or reused from its cache.", "kind")
        self._seconds = Histogram("jevact_check_seconds", "Time of a gated check.", buckets=_SECONDS, registry=registry)
        self.in_flight = Gauge("jevact_requests_in_flight", "Requests under way.", registry=registry)
        self.stale = Gauge("jevact_policy_stale", "1 while the policy on disk cannot be loaded.", registry=registry)
        self.audit_failing = Gauge("jevact_audit_failing", "1 while the audit log takes no record.", registry=registry)
        self.store_failing = Gauge("jevact_store_failing", "1 while the store cannot be used.", registry=registry)
        self.holds_pending = Gauge("jevact_holds_pending", "Holds that wait for a person.", registry=registry)

    def count_request(self, path: str, status: int) -> None:
        self._requests.labels(path if path in _ROUTES else "other", status).inc()

    def count_step(self, outcome: str | None) -> None:
        self._steps.labels(outcome).inc()

    def count_decision(self, decision: Decision, policy: Policy) -> None:
        """`policy` is the one on disk, whose tools are the only ones named."""
        self._decisions.labels(decision.check, decision.verdict).inc()
        if decision.check == "none":
            return
        usage = decision.usage
        self._seconds.observe(usage.get("seconds", 0))
        if usage.get("questions"):
            self.count_usage(Usage(usage["tokens_read"], usage["tokens_reused"]))
        if decision.advice:
            self._advice.inc()
        if decision.judge_error:
            self.count_judge_error()
        for mode, violations in (("enforced", decision.violations), ("shadow", decision.shadow)):
            for violation in violations:
                tool = violation.tool if violation.tool in policy.tools else ""
                self._violations.labels(violation.rule, tool, violation.by, mode).inc()
        for hold in decision.holds:
            self._holds.labels(hold.rule, hold.tool if hold.tool in policy.tools else "").inc()
        for entry in decision.unknown:
            tool = entry.tool if entry.tool in policy.tools else ""
            self._unknown.labels(entry.rule, tool, "answer" if entry.unasked else "value").inc()

    def count_usage(self, usage: Usage) -> None:
        self._tokens.labels("read").inc(usage.tokens_read)
        self._tokens.labels("reused").inc(usage.tokens_reused)

    def count_judge_error(self) -> None:
        self._judge_errors.inc()
