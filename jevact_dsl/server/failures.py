"""The server's log, and what a client is told of any error."""

import logging
import traceback

from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.providers.failures import Failure

log = logging.getLogger("jevact.server")


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, JudgeError):
        return Failure(502, "judge_failed", str(error))
    if isinstance(error, InputError):
        return Failure(400, "invalid_request", str(error))
    if isinstance(error, JevactError):
        log.error("%s", error)
        return Failure(500, "gate_failed", "the gate failed; the server's log has the cause")
    # An unforeseen error's own text may quote a header or the conversation.
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("internal error: %s at %s:%s", type(error).__name__, place.filename, place.lineno)
    return Failure(500, "internal_error", "the gate failed; the server's log has the place")
