"""The gate in the OpenAI Agents SDK, as a run configuration that covers every agent of the run."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import isawaitable
from typing import Any, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.integrations.extras import needs_extra

with needs_extra("openai-agents"):
    from agents import Agent, Model, ModelResponse, ModelSettings, RunConfig
    from agents.run_config import CallModelData, ModelInputData

    from jevact_dsl.integrations.openai_agents import private_api
    from jevact_dsl.integrations.openai_agents.approvals import holds_of
    from jevact_dsl.integrations.openai_agents.history import without_outcomes
    from jevact_dsl.integrations.openai_agents.run import GatedRun
    from jevact_dsl.integrations.openai_agents.step import ModelCall, Step

__all__ = ["gated_config", "holds_of"]


def gated_config(gate: Gate, run_config: RunConfig | None = None, **options: Unpack[Options]) -> RunConfig:
    """`run_config`, with the gate before each agent's own model. A `context` function gets the run's context."""
    base = run_config or RunConfig()
    if isinstance(base.model, _GatedModels):
        raise InputError("this run configuration is gated already")
    private_api.install()
    model = _GatedModels(Binding(gate, **options), base)
    return replace(base, model=model, call_model_input_filter=model.begin_turn)


@dataclass(frozen=True, slots=True)
class _Turn:
    owner: Model
    run: GatedRun
    agent: Agent[Any]
    model: Model
    context: Any
    history: list[Any]


_TURN: ContextVar[_Turn] = ContextVar("jevact_turn")


class _GatedModels(private_api.ObservedModel):
    """A run's `model` is the one seam that hand-off targets and agents as tools all pass through.

    The SDK does not tell a model which agent is calling. It tells the input filter, just before and in the same task.
    """

    def __init__(self, binding: Binding, base: RunConfig) -> None:
        self.binding = binding
        self._base = base

    async def begin_turn(self, data: CallModelData[Any]) -> ModelInputData:
        run = private_api.RUN.get()
        if run is None:
            raise InputError("the gate cannot see this run's tools; give the gated configuration to the SDK's Runner")
        history = await run.begin_turn(data.model_data.input, data.context)
        _TURN.set(_Turn(self, run, data.agent, self._model_of(data.agent), data.context, history))
        data.model_data.input = without_outcomes(data.model_data.input)
        filtered = self._base.call_model_input_filter(data) if self._base.call_model_input_filter else data.model_data
        return await filtered if isawaitable(filtered) else filtered

    async def get_response(self, *arguments: Any, **keywords: Any) -> ModelResponse:
        return await self._step(ModelCall(*arguments, **keywords)).response()

    async def stream_response(self, *arguments: Any, **keywords: Any) -> AsyncIterator[Any]:
        async for event in self._step(ModelCall(*arguments, **keywords)).events():
            yield event

    def get_retry_advice(self, request: Any) -> Any:
        return self.real_model().get_retry_advice(request)

    def real_model(self) -> Model:
        return self._current().model

    def _model_of(self, agent: Agent[Any]) -> Model:
        chosen = agent.model if self._base.model is None else self._base.model
        return chosen if isinstance(chosen, Model) else self._base.model_provider.get_model(chosen)

    def _current(self) -> _Turn:
        turn = _TURN.get(None)
        if turn is None or turn.owner is not self:
            raise InputError("the gated run configuration was changed; make changes first, and pass it to gated_config")
        return turn

    def _step(self, call: ModelCall) -> Step:
        turn = self._current()
        call = replace(call, model_settings=self._settings(turn, call))
        return Step(turn.run, turn.model, call, turn.context, turn.history)

    def _settings(self, turn: _Turn, call: ModelCall) -> ModelSettings:
        """The runner could not give the defaults that go with the real model's name."""
        tools = bool(call.tools or call.handoffs)
        own = private_api.get_model_settings(turn.agent, self._base, turn.model, prompt=call.prompt, has_tools=tools)
        # The runner clears a forced `tool_choice` once a tool has been used.
        return replace(own.resolve(call.model_settings), tool_choice=call.model_settings.tool_choice)
