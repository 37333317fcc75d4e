"""The server's log, and what a client is told of any error."""

import logging
import traceback

from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.gate import Decision
from jevact_dsl.gate.checks import STORE_FAILED
from jevact_dsl.providers.failures import Failure
from jevact_dsl.store import HoldNotPendingError, StoreError, UnknownHoldError

log = logging.getLogger("jevact.server")


def log_store_failure(decision: Decision) -> None:
    """The agent gets only the refusal, so the operator must find the cause here."""
    for violation in (*decision.violations, *decision.shadow):
        if (violation.rule, violation.by) == (STORE_FAILED, "gate"):
            log.error("%s", violation.message)
            return


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, JudgeError):
        return Failure(502, "judge_failed", str(error))
    if isinstance(error, UnknownHoldError):
        return Failure(404, "unknown_hold", "the store has no hold with this id")
    if isinstance(error, HoldNotPendingError):
        return Failure(409, "hold_not_pending", str(error))
    if isinstance(error, StoreError):
        return Failure(503, "store_failed", str(error))
    if isinstance(error, InputError):
        return Failure(400, "invalid_request", str(error))
    if isinstance(error, JevactError):
        log.error("%s", error)
        return Failure(500, "gate_failed", "the gate failed; the server's log has the cause")
    # An unforeseen error's own text may quote a header or the conversation.
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("internal error: %s at %s:%s", type(error).__name__, place.filename, place.lineno)
    return Failure(500, "internal_error", "the gate failed; the server's log has the place")
