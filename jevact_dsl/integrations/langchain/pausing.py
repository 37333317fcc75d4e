"""Pauses a graph for a person's decision, with the request and the answers of `HumanInTheLoopMiddleware`.

LangGraph runs a paused node again from its start. So the interrupt carries all that the node needs to go on, and the
node reads it back from the checkpoint.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from jevact_dsl import Gate
from jevact_dsl.gate import Hold, Violation
from jevact_dsl.gate.feedback import with_their_reason
from jevact_dsl.integrations.guard import record_rejection
from jevact_dsl.integrations.langchain.private_api import checkpointed_task

_KEY = "jevact"


@dataclass(slots=True)
class Review:
    """What people have decided. Calls are known by their position in the proposal."""

    approved: list[Hold] = field(default_factory=list)
    edits: dict[int, dict[str, Any]] = field(default_factory=dict)
    rejections: list[Violation] = field(default_factory=list)


class Pause:
    """One place in a node at which the gate may wait. `place` tells it from others in the same node."""

    def __init__(self, gate: Gate, place: str) -> None:
        self._store = gate.store
        task = checkpointed_task() if gate.policy.can_hold else None
        self.is_possible = task is not None
        self._place = f"{task.id}/{place}" if task else None
        requests = [value for value in (task.interrupts if task else ()) if isinstance(value, dict) and _KEY in value]
        self._request = next((request for request in requests if request[_KEY]["place"] == self._place), None)
        self.kept: dict[str, Any] | None = self._request[_KEY]["kept"] if self._request else None
        """What `wait` was given to keep, if the node was paused here."""
        self.answers = 0
        """How many resume values this place has had. LangGraph gives them all again, in order, on each run."""

    @property
    def awaits_review(self) -> bool:
        return self._request is not None

    def wait(self, holds: Sequence[Hold], approved: Sequence[Hold], editable: int, kept: dict[str, Any]) -> NoReturn:
        """Shows the held calls to a person, who may edit those at the first `editable` positions."""
        request: dict[str, Any] = {"action_requests": [], "review_configs": [], "holds": [h.to_dict() for h in holds]}
        for position, own in _by_call(holds).items():
            why = "\n".join(dict.fromkeys(hold.message for hold in own))
            allowed = ["approve", "edit", "reject"] if position < editable else ["approve", "reject"]
            request["action_requests"].append({"name": own[0].tool, "args": own[0].arguments, "description": why})
            request["review_configs"].append({"action_name": own[0].tool, "allowed_decisions": allowed})
        request[_KEY] = {"place": self._place, "approved": [hold.to_dict() for hold in approved], "kept": kept}
        self._show(request)

    def _show(self, request: dict[str, Any]) -> NoReturn:
        while True:
            interrupt({**request, _KEY: {**request[_KEY], "answers": self.answers}})
            # That value was sent before anyone had seen this request, so it is no answer to it.
            self.answers += 1

    def skip(self, answers: int) -> None:
        for _ in range(answers):
            interrupt(self._request)
            self.answers += 1

    def review(self) -> Review:
        """The person's answer. Without a clear one the graph pauses again, unless a store may have one."""
        assert self._request is not None
        request, answer = self._request, None
        self.skip(request[_KEY]["answers"])
        self._request = None
        with suppress(GraphInterrupt):
            answer = interrupt(request)
            self.answers += 1
        review = Review([Hold(**fields) for fields in request[_KEY]["approved"]])
        decisions = _decisions(answer, request["review_configs"])
        if decisions is None:
            if self._store is None:
                self._show(request)
            return review
        held = _by_call([Hold(**fields) for fields in request["holds"]])
        for holds, decision in zip(held.values(), decisions, strict=True):
            self._follow(decision, holds, review)
        return review

    def _follow(self, decision: Mapping[str, Any], holds: list[Hold], review: Review) -> None:
        first = holds[0]
        shown = {"name": first.tool, "args": first.arguments}
        if decision["type"] == "reject":
            reason = str(decision.get("message") or "").strip() or None
            message = with_their_reason("A person has reviewed this call and rejected it.", reason)
            review.rejections.append(Violation(first.rule, first.tool, first.call, "gate", message))
            record_rejection(self._store, holds, reason)
        elif decision["type"] == "edit" and (edited := {key: decision["edited_action"][key] for key in shown}) != shown:
            review.edits[first.call] = edited
            record_rejection(self._store, holds, "It was replaced by another call.")
        else:
            review.approved += holds


def _by_call(holds: Sequence[Hold]) -> dict[int, list[Hold]]:
    grouped: dict[int, list[Hold]] = {}
    for hold in holds:
        grouped.setdefault(hold.call, []).append(hold)
    return grouped


def _decisions(answer: Any, configs: list[dict[str, Any]]) -> list[Any] | None:
    """One allowed decision for each held call, or None. A lone decision may come without the list round it."""
    if not isinstance(answer, Mapping):
        return None
    decisions = answer.get("decisions", [answer])
    if not isinstance(decisions, list | tuple) or len(decisions) != len(configs):
        return None
    return list(decisions) if all(map(_is_clear, decisions, configs)) else None


def _is_clear(decision: Any, config: dict[str, Any]) -> bool:
    if not isinstance(decision, Mapping) or decision.get("type") not in config["allowed_decisions"]:
        return False
    if decision["type"] != "edit":
        # An approval that comes with other arguments may have been meant for those.
        return decision["type"] == "reject" or not decision.get("edited_action")
    action = decision.get("edited_action")
    return isinstance(action, Mapping) and isinstance(action.get("name"), str) and isinstance(action.get("args"), dict)
