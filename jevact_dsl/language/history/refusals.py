"""Tells when a call that ran without an error answered no, as `verify_pin` does with `{"verified": false}`."""

import re
from typing import Any

from jevact_dsl.language.runtime.envelopes import is_bare, payload_of, plain_key

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# A tool with one of these in its name tests a claim, so a rule that requires its call means that the test passed.
_TESTS = {
    *("verify", "authenticate", "authorize", "authorise", "validate", "confirm", "login"),
    *("pin", "password", "passcode", "otp", "identity", "credentials"),
}
_PROOFS = {"verified", "authenticated", "authorized", "authorised"}
_PASSES = {*_PROOFS, "valid", "confirmed", "approved", "match", "matched", "matches", "correct", "passed", "loggedin"}
_IRREGULAR = {"send": "sent", "pay": "paid", "buy": "bought", "sell": "sold"}


def answers_no(tool: str, data: Any, *, is_read: bool) -> bool:
    """A false in a record, such as a user's `verified`, is no answer. Nor is that of a read such as `is_blocked`."""
    words = [word.lower() for word in _WORD.findall(tool)]
    is_a_test = not _TESTS.isdisjoint(words)
    if (payload := payload_of(data)) is not None:
        data = payload
    if not isinstance(data, dict):
        return data is False and (is_a_test or not is_read)
    denied = {plain_key(key).removeprefix("is") for key, value in data.items() if value is False}
    if is_a_test and denied & _PASSES:
        return True
    if denied & _PROOFS and is_bare({key: value for key, value in data.items() if value is not False}):
        return True
    return bool(words) and not is_read and not denied.isdisjoint(_past_forms(words[0]))


def _past_forms(verb: str) -> list[str]:
    return [_IRREGULAR.get(verb, f"{verb}ed"), f"{verb}d", f"{verb}{verb[-1]}ed", f"{verb[:-1]}ied"]
