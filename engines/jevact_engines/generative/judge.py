"""A judge that reads a chat model's logprobs where the server gives them, and else a constrained label."""

import asyncio
from collections.abc import Mapping
from typing import Any

from openai import AsyncOpenAI

from jevact_dsl.judge import JudgeError, Question, Reply, State, Usage
from jevact_engines.generative import prompt
from jevact_engines.generative.chat import Completion, RequestRefusedError, Server
from jevact_engines.labels import LETTERS
from jevact_engines.remote import RemoteJudge

BY_LABEL = "an answer is the model's label (sure, or unsure) and not a probability"

_TOP_LOGPROBS = 20
# About the 1,024 tokens from which OpenAI caches a prefix.
_CACHEABLE_CHARACTERS = 4096


class GenerativeJudge(RemoteJudge[AsyncOpenAI]):
    def __init__(self, server: Server, context_tokens: int, logprobs: bool | None, concurrency: int) -> None:
        super().__init__(concurrency)
        self.name = f"openai:{server.model}"
        self.context_tokens = context_tokens
        self._server = server
        self._gives_logprobs = logprobs
        """None until a reply has shown it."""
        self._refused_parameters: set[str] = set()

    def _connect(self) -> AsyncOpenAI:
        return self._server.connect()

    async def _disconnect(self, client: AsyncOpenAI) -> None:
        await client.close()

    async def _answer(self, client: AsyncOpenAI, state: State, questions: Mapping[str, Question]) -> Reply:
        names, replies = list(questions), []
        if names and (self._gives_logprobs is None or len(state.text) >= _CACHEABLE_CHARACTERS):
            # One question goes ahead, to learn what the server can do and to put the state in its cache.
            first = names.pop(0)
            replies.append(await self._ask(client, state, first, questions[first]))
        tasks = [asyncio.create_task(self._ask(client, state, name, questions[name])) for name in names]
        try:
            replies += await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return Reply(
            {name: p for reply in replies for name, p in reply.probabilities.items()},
            sum((reply.usage for reply in replies), Usage()),
            tuple({note for reply in replies for note in reply.notes}),
        )

    async def _ask(self, client: AsyncOpenAI, state: State, name: str, question: Question) -> Reply:
        if len(question.options) == 1:
            return Reply({name: (1.0,)})
        usage, probed = Usage(), self._gives_logprobs is not False and len(question.options) <= LETTERS
        async with self._slots:
            if probed and (completion := await self._first_token(client, state, question)):
                usage = completion.tokens
                if probabilities := prompt.read_first_token(completion.first_tokens, question):
                    return Reply({name: probabilities}, usage)
            completion = await self._label(client, state, question)
        if probed and self._gives_logprobs is None:
            # Only now is it clear that the fault was not in the state, such as its length.
            self._gives_logprobs = False
        return Reply({name: prompt.read_label(completion.text, question)}, usage + completion.tokens, (BY_LABEL,))

    async def _first_token(self, client: AsyncOpenAI, state: State, question: Question) -> Completion | None:
        messages = prompt.for_first_token(state, question)
        # Ollama reads only the older name, and OpenAI's reasoning models refuse it.
        limit = "max_completion_tokens" if "max_tokens" in self._refused_parameters else "max_tokens"
        try:
            completion = await self._server.complete(
                client, messages, logprobs=True, top_logprobs=_TOP_LOGPROBS, **{limit: 1}
            )
        except RequestRefusedError as error:
            if limit == "max_tokens" and limit in str(error):
                self._refused_parameters.add(limit)
                return await self._first_token(client, state, question)
            if self._gives_logprobs:
                raise
            return None
        if completion.first_tokens:
            self._gives_logprobs = True
        elif self._gives_logprobs:
            raise JudgeError(f"{self._server.url} gave no logprobs")
        return completion

    async def _label(self, client: AsyncOpenAI, state: State, question: Question) -> Completion:
        """Reasoning models refuse a temperature, and some servers a schema. Their errors name the parameter."""
        wanted: dict[str, Any] = {"temperature": 0, "response_format": prompt.label_format(question)}
        while True:
            sent = {name: value for name, value in wanted.items() if name not in self._refused_parameters}
            try:
                return await self._server.complete(client, prompt.for_label(state, question), **sent)
            except RequestRefusedError as error:
                named = {name for name in sent if name in str(error)}
                if not named:
                    raise
                self._refused_parameters |= named
