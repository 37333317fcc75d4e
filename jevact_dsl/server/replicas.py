"""One judge as several Ray Serve replicas. Each conversation goes to the replica that has read it so far."""

import asyncio
import hashlib
import math
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayActorError, RayError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import RayServeException, ReplicaUnavailableError
from ray.serve.handle import DeploymentHandle

from jevact_dsl.errors import EngineError, JevactError, JudgeError
from jevact_dsl.judge import Judge, Question, Reply, State
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.judge.traits import Traits
from jevact_dsl.judge.wrappers import DEFAULT_TIMEOUT, JudgeWrapper, Timeout
from jevact_dsl.server.cluster import joins_cluster, keep_replica_on_loopback
from jevact_dsl.server.failures import log

_ROUTER: dict[str, Any] = {"request_router_class": "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"}
# With this many waiting, reading the conversation again on the next replica is the quicker way.
_QUEUE = 32
_TELLING_CHARACTERS = 40
# On top of the judge's own timeout: for Serve to notice a lost replica, or to load the model in a new one.
_RECOVERY_SECONDS = 300


@dataclass(frozen=True)
class _Description:
    traits: Traits
    prefetches: bool
    tuning_file: Path | None
    reviewer: str | None
    timeout: float


class _Replica:
    """The judge in one Ray process. Its errors are returned, since Ray would wrap a raised one in a traceback."""

    def __init__(self, engine: str, folder: Path, profiles: str | None, local: bool) -> None:
        if local:
            keep_replica_on_loopback()
        if folder.is_dir():
            os.chdir(folder)
        if profiles:
            os.environ["JEVACT_CONFIG"] = profiles
        self._judge = load_judge(engine)
        self._judge.warm()

    async def describe(self) -> _Description:
        judge = layer = self._judge
        while isinstance(layer, JudgeWrapper) and not isinstance(layer, Timeout):
            layer = layer.inner
        timeout = layer.seconds if isinstance(layer, Timeout) else DEFAULT_TIMEOUT
        return _Description(Traits.of(judge), judge.prefetches, judge.tuning_file, judge.reviewer, timeout)

    async def answer(self, state: State, questions: Mapping[str, Question]) -> Reply | JevactError:
        try:
            return await self._judge.aanswer(state, questions)
        except JevactError as error:
            return error

    async def prefetch(self, state: State) -> None:
        await asyncio.to_thread(self._judge.prefetch, state)

    async def count_tokens(self, text: str) -> int:
        return self._judge.count_tokens(text)


class ReplicatedJudge(Judge):
    """A judge that asks the replicas. It has its own event loop, so that threads and coroutines can use it alike."""

    def __init__(self, handle: DeploymentHandle[Any], replicas: int) -> None:
        self._handle, self._tries = handle, replicas + 1
        self.seconds: float = _RECOVERY_SECONDS
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="jevact-replicas", daemon=True).start()
        described: _Description = self._submit("describe", "").result()
        described.traits.give_to(self)
        self.seconds += described.timeout
        self.name = described.traits.name
        self.prefetches, self.tuning_file = described.prefetches, described.tuning_file
        self.reviewer = described.reviewer

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        reply: Reply = self._submit("answer", _session(state), state, dict(questions)).result()
        return reply

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        reply: Reply = await asyncio.wrap_future(self._submit("answer", _session(state), state, dict(questions)))
        return reply

    def prefetch(self, state: State) -> None:
        self._submit("prefetch", _session(state), state).result()

    def count_tokens(self, text: str) -> int:
        return int(self._submit("count_tokens", "", text).result())

    def _submit(self, method: str, session: str, *arguments: Any) -> Future[Any]:
        async def in_time() -> Any:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._call(method, session, *arguments), self.seconds)
            raise JudgeError(f"no replica answered in {self.seconds:g} s")

        return asyncio.run_coroutine_threadsafe(in_time(), self._loop)

    async def _call(self, method: str, session: str, *arguments: Any) -> Any:
        for _ in range(self._tries):
            response = self._handle.options(method_name=method, session_id=session).remote(*arguments)
            try:
                result = await response
            except asyncio.CancelledError:
                response.cancel()  # type: ignore[no-untyped-call]
                raise
            except (RayActorError, ReplicaUnavailableError):
                log.warning("a replica was lost; its request goes to another")
                continue
            except (RayError, RayServeException) as error:
                raise JudgeError(f"Ray could not reach the judge ({type(error).__name__})") from error
            if isinstance(result, JevactError):
                raise result
            return result
        raise JudgeError(f"{self._tries} replicas were lost over one request")


def _session(state: State) -> str:
    """The user's opening words, which every scope that grows begins with. A bare greeting would crowd one replica."""
    opening = ""
    for part in state.body:
        if part.speaker == "User" and len(opening) < _TELLING_CHARACTERS:
            opening += part.text
    return hashlib.sha256((opening or State(state.body).text).encode(errors="replace")).hexdigest()


@contextmanager
def replicated_judge(
    engine: str, replicas: int, name: str, cpus: float | None = None, gpus: float | None = None
) -> Iterator[Judge]:
    """Inside `ray_cluster`. The application `name` replaces any of that name, and is removed at the end."""
    deployment = serve.deployment(
        name="judge",
        num_replicas=replicas,
        ray_actor_options=_shares(replicas, cpus, gpus),
        max_ongoing_requests=_QUEUE,
        max_constructor_retry_count=1,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.1,
        request_router_config=RequestRouterConfig(**_ROUTER),
        logging_config={"enable_access_log": False},
    )(_Replica)
    application = deployment.bind(engine, Path.cwd(), os.environ.get("JEVACT_CONFIG"), not joins_cluster())
    try:
        try:
            # With no route, Serve's own HTTP port is not a way round the key.
            handle = serve.run(application, name=name, route_prefix=None)
        except RuntimeError as error:
            raise EngineError(f"the replicas did not start: {_cause(name)}") from error
        judge = ReplicatedJudge(handle, replicas)
        yield Timeout(judge, judge.seconds)
    finally:
        if joins_cluster():
            serve.delete(name)


def _shares(replicas: int, cpus: float | None, gpus: float | None) -> dict[str, Any]:
    """What each replica reserves. Ray gives it as many threads as CPUs, and shows it only its own GPUs."""
    resources = ray.cluster_resources()
    all_cpus, all_gpus = resources.get("CPU", 0), resources.get("GPU", 0)
    if gpus is None:
        gpus = math.floor(100 / math.ceil(replicas / all_gpus)) / 100 if all_gpus else 0
    if cpus is None and joins_cluster():
        cpus = 1
    elif cpus is None:
        cpus = all_cpus // replicas or math.floor(100 * all_cpus / replicas) / 100
    if not joins_cluster() and (cpus * replicas > all_cpus or gpus * replicas > all_gpus):
        raise EngineError(
            f"{replicas} replicas need {cpus * replicas:g} CPUs and {gpus * replicas:g} GPUs, "
            f"and this machine has {all_cpus:g} and {all_gpus:g}"
        )
    return {"num_cpus": cpus, "num_gpus": gpus}


def _cause(name: str) -> str:
    """Serve keeps a replica's failure, with its traceback, in the application's status."""
    application = serve.status().applications[name]
    report = "".join(deployment.message for deployment in application.deployments.values()) or application.message
    return str(report).rpartition("Error: ")[2].strip()
