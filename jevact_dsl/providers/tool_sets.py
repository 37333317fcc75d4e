"""The gate for a request's own tools, which a policy with no tool schemas takes."""

import hashlib
from collections.abc import Hashable
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from jevact_dsl.gate import Gate
from jevact_dsl.providers.wire import json_bytes

_GATES: LRUCache[Hashable, Gate] = LRUCache(128)
_LOCK = Lock()


def _key(gate: Gate, tools: Any) -> Hashable:
    return gate, hashlib.sha256(json_bytes(tools)).digest()


@cached(_GATES, _key, _LOCK)
def gate_for_tools(gate: Gate, tools: Any) -> Gate:
    """Checks the policy against the tools, unless that was done for a recent request."""
    return gate.with_policy(gate.policy.with_tools(tools, subset=True))


def cached_gate(gate: Gate, tools: Any) -> Gate | None:
    """What `gate_for_tools` gives, if it has no work to do."""
    key = _key(gate, tools)
    with _LOCK:
        return _GATES.get(key)
