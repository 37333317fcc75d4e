"""A proposal with all that it was judged on, as a run that `replay` reads. It is users' data."""

import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.saved_turns import write_turns
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.proposal import Proposal, as_data


def is_worth_saving(decision: Decision) -> bool:
    return bool(decision.violations or decision.holds or decision.advised or decision.shadow)


def saved_run(proposal: Proposal, id: str) -> dict[str, Any]:
    policy, situation = proposal.policy, proposal.situation
    run = {
        "id": id,
        "conversation_id": proposal.options.conversation_id,
        "only_last": True,
        "now": situation.now.isoformat(),
        "messages": write_turns(situation.conversation.turns),
    }
    if declared := policy.spec.context:
        run["context"] = _declared_context(proposal.options.context, declared)
    if policy.spec.tools is None:
        run["tools"] = [tool.definition() for tool in policy.tools.values()]
    return run


def _declared_context(context: Any, declared: Mapping[str, Any]) -> Any:
    """An application may pass its whole session, secrets and all."""
    if isinstance(context, Mapping) and "*" not in declared:
        context = {name: value for name, value in context.items() if name in declared}
    return _as_json(as_data(context, limits.NESTING), limits.NESTING)


def _as_json(value: Any, depth: int) -> Any:
    """What rules cannot read is null."""
    if depth and isinstance(value, dict):
        return {str(key): _as_json(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, list):
        return [_as_json(inner, depth - 1) for inner in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal) and value.is_finite():
        return float(value) if Decimal(str(float(value))) == value else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int) else None
