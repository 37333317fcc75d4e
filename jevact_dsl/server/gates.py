"""The gate in force: replaced when its policy's files change, and fitted to a request's tools where it has none."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from jevact_dsl import Gate, Policy
from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.providers.tool_sets import cached_gate, gate_for_tools
from jevact_dsl.providers.ungateable import refuse_streamed_text
from jevact_dsl.server.failures import as_failure, log
from jevact_dsl.server.settings import Settings

# A broken policy may be mended by a file that the one in force does not name, and that is not watched.
_LOOKS_BETWEEN_TRIES = 5
_GIVE_A_STORE = "start the server with --store FILE, or --store postgresql://..."


def require_servable(policy: Policy, settings: Settings, *, has_store: bool, shadow: bool) -> None:
    """Raises `InputError` for a policy that a server with these settings could not enforce."""
    if settings.stream_text:
        refuse_streamed_text(policy)
    if has_store:
        return
    if policy.has_quotas:
        raise InputError(f"the policy {policy.name} has quotas, which are counted in a store: {_GIVE_A_STORE}")
    if policy.can_hold and settings.upstream and not shadow:
        raise InputError(
            f"the policy {policy.name} can hold a call for a person, and a proxy with no store could never "
            f"approve it: {_GIVE_A_STORE}"
        )


class Gates:
    """A request keeps the gate that it began with. Use it from one event loop."""

    def __init__(self, gate: Gate, settings: Settings) -> None:
        self._require_servable = partial(
            require_servable, settings=settings, has_store=gate.store is not None, shadow=gate.shadow
        )
        self._require_servable(gate.policy)
        self.current = gate
        self.problem: str | None = None
        """Why the files on disk are not the policy in force."""

    def _gate_with(self, policy: Policy) -> Gate:
        self._require_servable(policy)
        return self.current.with_policy(policy)

    async def for_tools(self, tools: Any) -> Gate:
        """A policy's own tools stand, since its rules were checked against them."""
        gate = self.current
        if not gate.policy.needs_tools:
            return gate
        return cached_gate(gate, tools) or await asyncio.to_thread(gate_for_tools, gate, tools)

    async def follow(self, load: Callable[[], Policy], seconds: float) -> None:
        """Polls, which also sees the link swaps of a Kubernetes ConfigMap and changes on a network drive."""
        # The files may have changed while the judge was loading, so nothing counts as tried yet.
        tried = previous = None
        for look in itertools.count():
            await asyncio.sleep(seconds)
            files = self.current.policy.files
            seen = _stamps(files)
            # Half of a policy may validate, so a file must be at rest before and after it is read.
            if seen == previous and (seen != tried or (self.problem and look % _LOOKS_BETWEEN_TRIES == 0)):
                try:
                    gate = await asyncio.to_thread(lambda: self._gate_with(load()))
                except Exception as error:
                    self._keep(error)
                else:
                    if _stamps(files) == seen:
                        self._take(gate)
                tried = seen
            previous = seen

    def _take(self, gate: Gate) -> None:
        if self.problem or gate.policy.digest != self.current.policy.digest:
            log.info("reloaded the policy %s (%s)", gate.policy.name, gate.policy.digest)
            self.current, self.problem = gate, None

    def _keep(self, error: Exception) -> None:
        problem = str(error if isinstance(error, JevactError) else as_failure(error))
        if problem != self.problem:
            log.error("the policy was not reloaded, and the earlier one stays in force: %s", problem)
        self.problem = problem


def _stamps(files: Iterable[str | Path]) -> list[tuple[int, ...] | None]:
    return [_stamp(Path(file)) for file in files]


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
