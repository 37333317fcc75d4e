"""A chat model as a judge: it states its probabilities in one request, or they are read from its logprobs."""

import asyncio
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from jevact_dsl.judge import JudgeError, Question, Reply, State, Usage, defuse
from jevact_dsl.judge.llm.client import (
    ChatClient,
    ChatRequest,
    Completion,
    PromptCutError,
    RequestRefusedError,
    UnusableReplyError,
)
from jevact_dsl.judge.llm.servers import Server, may_pass
from jevact_dsl.judge.protocol import partial_reply
from jevact_engines.generative import first_token, stated
from jevact_engines.labels import LETTERS
from jevact_engines.remote import RemoteJudge, cache_groups, joined

# The `owned_by` in the model lists of llama.cpp, vLLM, SGLang and Ollama. They give logprobs and cache a prompt's
# start, so a further question costs a few tokens. A gateway to a hosted model names another owner, wherever it runs.
_INFERENCE_SERVERS = ("llamacpp", "vllm", "sglang", "library")
_LISTING_SECONDS = 5
_REASON_CHARACTERS = 1000
# About the 1,024 tokens from which OpenAI caches a prefix.
_CACHEABLE_CHARACTERS = 4096


class GenerativeJudge(RemoteJudge[ChatClient]):
    """Puts a check's questions to a chat model. `logprobs` is None to use them only where they are cheap."""

    def __init__(
        self,
        server: Server,
        model: str,
        extra_body: Mapping[str, Any] | None,
        context_tokens: int,
        concurrency: int,
        logprobs: bool | None,
    ) -> None:
        super().__init__(concurrency)
        self.name = f"{server.provider.name}:{model}"
        self.context_tokens = context_tokens
        self.one_request = not logprobs
        self._server, self._model, self._extra_body = server, model, extra_body
        self._runs_the_model = None if server.provider.name == "openai" and not server.is_the_makers else False
        """Whether it is one of the inference servers. None until it has said."""
        self._may_try_logprobs = logprobs is None
        self._owes_logprobs = bool(logprobs)
        """Whether they were demanded or have been given. Going without would then change what thresholds mean."""
        self._start()

    def _connect(self) -> ChatClient:
        return ChatClient(self._server, self._model, self._extra_body)

    async def _disconnect(self, client: ChatClient) -> None:
        await client.close()

    async def _answer(self, client: ChatClient, state: State, questions: Mapping[str, Question]) -> Reply:
        if self._runs_the_model is None:
            self._runs_the_model = await _is_an_inference_server(client)
        replies = [Reply({name: (1.0,) for name, question in questions.items() if len(question.options) == 1})]
        narrow = {name: q for name, q in questions.items() if not q.guidance and 1 < len(q.options) <= LETTERS}
        tried = narrow and (self._owes_logprobs or (self._runs_the_model and self._may_try_logprobs))
        if tried:
            replies += await self._by_logprobs(client, state, narrow)
        answered = joined(replies).probabilities
        if rest := {name: question for name, question in questions.items() if name not in answered}:
            try:
                replies.append(await self._stated(client, state, rest))
            except JudgeError as error:
                return partial_reply(joined(replies), questions, error)
        if tried and not self._owes_logprobs:
            # Only now is it clear that the fault was not in the state, such as its length.
            self._may_try_logprobs = False
        return joined(replies)

    async def _stated(self, client: ChatClient, state: State, questions: Mapping[str, Question]) -> Reply:
        prompt = stated.write_prompt(state, questions)
        schema = _exact_schema(questions) if self._runs_the_model else stated.REPLY_SCHEMA
        request = ChatRequest(prompt.changing, prompt.instructions, cache_groups(prompt.stable), schema, steady=True)
        usage, may_retry, reply = Usage(), True, Reply({})
        while True:
            try:
                completion = await self._complete(client, request)
                usage += _usage(completion)
                reply = _read_stated(completion, questions)
                if reply.failure:
                    raise UnusableReplyError(reply.failure)
                return replace(reply, usage=usage)
            except UnusableReplyError as error:
                if not may_retry:
                    twice = JudgeError(f"{self.name} failed twice: {error}")
                    return partial_reply(replace(reply, usage=usage), questions, twice)
                # The note joins the one message, since Ollama would drop an earlier message to make room.
                text = f"{prompt.changing}\n\nYou have replied to this once. {stated.retry_note(error)}"
                request, may_retry = replace(request, text=text), False
            except JudgeError as error:
                return partial_reply(replace(reply, usage=usage), questions, error)

    async def _by_logprobs(self, client: ChatClient, state: State, questions: Mapping[str, Question]) -> list[Reply]:
        """Leaves out the questions that the model did not answer with its first token."""
        waiting, replies = list(questions.items()), []
        if not self._owes_logprobs or len(state.text) >= _CACHEABLE_CHARACTERS:
            # One question goes ahead, to learn what the model does and to put the state in the server's cache.
            replies.append(await self._first_token(client, state, *waiting.pop(0)))
            if not self._owes_logprobs:
                return replies
        tasks = [asyncio.create_task(self._first_token(client, state, *asked)) for asked in waiting]
        try:
            return replies + await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _first_token(self, client: ChatClient, state: State, name: str, question: Question) -> Reply:
        try:
            completion = await self._complete(client, first_token.write_request(state, question))
        except RequestRefusedError:
            if self._owes_logprobs:
                raise
            return Reply({})
        if self._owes_logprobs and not completion.first_tokens:
            raise JudgeError(f"{client.origin} gave no logprobs")
        probabilities = first_token.read_answer(completion.first_tokens, question)
        if probabilities is None:
            return Reply({}, _usage(completion))
        self._owes_logprobs = True
        return Reply({name: probabilities}, _usage(completion))

    async def _complete(self, client: ChatClient, request: ChatRequest) -> Completion:
        try:
            async with self._slots:
                return await client.complete(request)
        except PromptCutError as cut:
            raise JudgeError(f"{cut}, or set `context_tokens` in the engine's profile to {cut.kept * 3 // 4}") from cut


def _exact_schema(questions: Mapping[str, Question]) -> dict[str, Any]:
    """One entry for each question, in order: left free, a small model may add entries until its time is up.

    An inference server enforces this while it decodes, so a schema that varies costs its cache nothing.
    """
    entries = []
    for number, question in enumerate(questions.values(), 1):
        entry = deepcopy(stated.REPLY_SCHEMA["properties"]["answers"]["items"])
        options = ["yes"] if question.is_yes_no else [defuse(option.name) for option in question.options]
        entry["properties"]["question"]["enum"] = [number]
        entry["properties"]["option"]["enum"] = options
        entry["properties"]["reason"]["maxLength"] = _REASON_CHARACTERS if question.guidance else 0
        entries.append(entry)
    answers = {"type": "array", "prefixItems": entries, "minItems": len(entries), "maxItems": len(entries)}
    return {**stated.REPLY_SCHEMA, "properties": {"answers": answers}}


def _read_stated(completion: Completion, questions: Mapping[str, Question]) -> Reply:
    if completion.cut_off:
        raise UnusableReplyError("the model's reply was cut off at its limit")
    if completion.refused:
        raise UnusableReplyError("the model refused to answer")
    try:
        return stated.read_reply(completion.text, questions)
    except JudgeError as error:
        raise UnusableReplyError(str(error)) from error


def _usage(completion: Completion) -> Usage:
    return Usage(max(0, completion.tokens_in - completion.tokens_cached), completion.tokens_cached)


async def _is_an_inference_server(client: ChatClient) -> bool | None:
    """None while the server cannot say."""
    import openai

    assert client.model.provider
    sdk: openai.AsyncOpenAI = client.model.provider.client
    try:
        listing = await sdk.get("/models", cast_to=object, options={"max_retries": 0, "timeout": _LISTING_SECONDS})
    except openai.APIStatusError as error:
        return None if may_pass(error.status_code) else False
    except openai.APIConnectionError:
        return None
    except ValueError:
        return False
    match listing:
        case {"data": [*models]}:
            return any(isinstance(model, dict) and model.get("owned_by") in _INFERENCE_SERVERS for model in models)
    return False
