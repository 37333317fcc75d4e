"""Tells when a call that ran without an error answered no, as `verify_pin` does with `{"verified": false}`."""

from typing import Any

from jevact_dsl.language.history import wordings
from jevact_dsl.language.history.failures import start_of
from jevact_dsl.language.history.verbs import CHANGES, is_named_for_a_lookup, words_of
from jevact_dsl.language.policy.tool_names import without_server
from jevact_dsl.language.runtime.envelopes import by_plain_key, is_bare, is_id, payload_of, plain_key

# A tool with one of these in its name tests a claim, so a rule that requires its call means that the test passed.
_TESTS = {"verify", "authenticate", "authorize", "authorise", "validate", "confirm", "login"}
# So does one with one of these, unless it has another job, as `send_otp` and `revoke_access` have.
_TESTED = {"pin", "password", "passcode", "otp", "identity", "credentials", "access", "permission"}
_OTHER_JOBS = {"get", *CHANGES}
_PROOFS = {"verified", "authenticated", "authorized", "authorised"}
_PERMITS = {"allowed", "granted", "permitted"}
_PASSES = {
    *_PROOFS,
    *_PERMITS,
    *("valid", "confirmed", "approved"),
    *("match", "matched", "matches", "correct", "passed", "loggedin"),
}
_VERDICTS = ("status", "result", "outcome", "decision", "verdict")
_IRREGULAR = {"send": "sent", "pay": "paid", "buy": "bought", "sell": "sold"}


def answers_no(tool: str, data: Any, *, is_read: bool) -> bool:
    """A false in a record, such as a user's `verified`, is no answer. Nor is that of a read such as `is_blocked`."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    payload = payload_of(data)
    return _is_a_refusal(tool, data, is_read) or (payload is not None and answers_no(tool, payload, is_read=is_read))


def _is_a_refusal(tool: str, data: Any, is_read: bool) -> bool:
    words = words_of(tool)
    # The verb comes first in `refund.create`, and after the server in `mcp__shop__refund`.
    verbs = [*words[:1], *words_of(without_server(tool))[:1]]
    fields = by_plain_key(data) if isinstance(data, dict) else {}
    denied = {name for name, value in fields.items() if _is_no(name, value)}
    denied |= {name.removeprefix("is") for name in denied}
    gives_a_record = is_named_for_a_lookup(tool) and _is_a_record(data, denied)
    may_be_a_test = "check" in words or (_OTHER_JOBS.isdisjoint(words) and not gives_a_record)
    is_a_test = not _TESTS.isdisjoint(words) or (may_be_a_test and not _TESTED.isdisjoint(words))
    if not isinstance(data, dict):
        return _fails_a_test(data) if is_a_test else data is False and not is_read
    verdicts = [fields.get(name) for name in _VERDICTS]
    if fields.get("confirmed") is True:
        verdicts = [verdict for verdict in verdicts if verdict != "locked"]  # A price is locked, and not an account.
    if is_a_test and (denied & _PASSES or any(map(_fails_a_test, verdicts))):
        return True
    if may_be_a_test and denied & _PROOFS and _says_only_no(data):
        return True
    return not is_read and any(denied.intersection(_past_forms(verb)) for verb in verbs)


def _says_only_no(data: dict[str, Any]) -> bool:
    return is_bare({key: value for key, value in data.items() if not _is_no(plain_key(key), value)})


def _is_a_record(data: Any, denied: set[str]) -> bool:
    """`{"id": 7, "verified": false}` is a record, but `{"id": 7, "allowed": false}` is an answer."""
    if not isinstance(data, dict) or denied & _PERMITS:
        return False
    return any(map(is_id, data)) or not _says_only_no(data)


def _is_no(name: str, value: Any) -> bool:
    """Most zeros are counts, as in `{"deleted": 0}`."""
    if isinstance(value, str):
        return value.lower() in ("no", "false")
    return value is False or (value == 0 and name.removeprefix("is") in (*_PROOFS, "valid"))


def _fails_a_test(answer: Any) -> bool:
    if isinstance(answer, str):
        return wordings.TEST_NOT_PASSED.match(start_of(answer).replace("_", " ")) is not None
    return answer is False


def _past_forms(verb: str) -> list[str]:
    return [_IRREGULAR.get(verb, f"{verb}ed"), f"{verb}d", f"{verb}{verb[-1]}ed", f"{verb[:-1]}ied"]
