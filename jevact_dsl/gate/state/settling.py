"""The last part of a check: quotas, approvals and memory, which a store settles in one transaction."""

from dataclasses import replace
from typing import TYPE_CHECKING

from jevact_dsl.errors import StoreError
from jevact_dsl.gate.checks import CheckResults
from jevact_dsl.gate.checks.quotas import Claim
from jevact_dsl.gate.decision import Explanation, Violation
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.gate.state.approvals import Approvals, HoldChanged, StoredApprovals
from jevact_dsl.gate.state.digests import call_digest
from jevact_dsl.gate.state.ledger import Ledger, counter_of

if TYPE_CHECKING:
    from jevact_dsl.gate.state.memory import Memory, Recalled


def settle_without_a_store(proposal: Proposal, results: CheckResults) -> CheckResults:
    if results.held:
        _decide_holds(proposal, results, Approvals(proposal))
    return results


def settle(proposal: Proposal, found: CheckResults, memory: "Memory", recalled: "Recalled | None") -> CheckResults:
    """The results with the store's part added. Raises StoreError, and `found` is then as it was."""
    may_go_out = proposal.shadow or not found.violations
    claims = found.claims if may_go_out else []
    calls = found.calls if may_go_out and proposal.policy.can_hold and not proposal.shadow else []
    name = proposal.options.conversation_id
    if not (claims or calls or name):
        if found.needs_the_store and may_go_out:
            memory.store.ping()
        return settle_without_a_store(proposal, found)

    locks = [counter_of(claim, proposal.policy) for claim in claims] + [call_digest(call) for call in calls]
    results = replace(
        found,
        violations=list(found.violations),
        held=list(found.held),
        shadow=list(found.shadow),
        explanation=list(found.explanation),
    )
    try:
        with memory.store.transaction([*locks, name] if name else locks) as transaction:
            if name and recalled:
                recalled = memory.refreshed(transaction, name, recalled)
            ledger, approvals = Ledger(proposal, transaction, recalled), StoredApprovals(proposal, transaction)
            ledger.give_back_failed()
            for claim in claims:
                _test(proposal, claim, ledger, results)
            results.violations += approvals.denials(calls)
            _decide_holds(proposal, results, approvals)
            if goes_out := _goes_out(proposal, results):
                results.reservations = ledger.reserve()
                approvals.use_up(calls)
            if name and recalled:
                memory.remember(transaction, name, recalled, is_allowed=goes_out)
    except HoldChanged:
        raise StoreError("the call's hold was denied or expired while it was being used") from None
    return results


def _test(proposal: Proposal, claim: Claim, ledger: Ledger, results: CheckResults) -> None:
    quota, failure = claim.quota, None
    if claim.problem:
        # An approval could not make up for this, since the call would run without being counted.
        failure, failures = claim.uncountable(), results.violations
    elif (used := ledger.excess(claim)) is not None:
        failure, failures = claim.exceeded(used), results.held if quota.on_fail == "hold" else results.violations
    if failure:
        (results.shadow if quota.shadow else failures).append(failure)
    if proposal.options.explain:
        outcome = Explanation(quota.name, claim.call.name, claim.call.index, "failed" if failure else "passed")
        results.explanation.append(outcome)


def _decide_holds(proposal: Proposal, results: CheckResults, approvals: Approvals) -> None:
    if proposal.shadow:
        results.shadow += results.held
    elif not results.violations:
        waiting: list[Violation] = [failure for failure in results.held if not approvals.lifts(failure)]
        if waiting and results.waived:
            # Nobody should be asked to approve a call that the rules block.
            results.violations += results.waived
        else:
            results.holds = [approvals.hold(failure) for failure in waiting]
            results.new_holds = approvals.new


def _goes_out(proposal: Proposal, results: CheckResults) -> bool:
    if proposal.shadow:
        return True
    is_discarded = bool(results.advised) and proposal.options.retries_on_advice and not results.waived
    return not (results.violations or results.holds or is_discarded)
