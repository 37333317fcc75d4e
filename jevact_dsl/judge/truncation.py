"""Finding out that a chat server cut a prompt to fit its context, which Ollama does without an error.

The only sign is the count of prompt tokens in the reply. The model's tokenizer is not at hand, so a count can only
raise a suspicion. The proof is a second request with a longer prompt: a server that cuts gives the same count again.
"""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel, NonNegativeInt

RAISE_THE_CONTEXT = "raise the server's context length (for Ollama, set OLLAMA_CONTEXT_LENGTH)"

_PADDING = " x" * 32
# Tokenizers average three to five.
_MOST_CHARACTERS_PER_TOKEN = 6
# Up to here, a low count is a placeholder or leaves out cached tokens.
_LOW_COUNT = 1024
# A server may keep a few tokens of its context free, or add a few to what it kept.
_SLACK = 4


class _Cached(BaseModel):
    cached_tokens: NonNegativeInt | None = None


class TokenCounts(BaseModel):
    """The `usage` of a chat completion."""

    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _Cached | None = None

    @property
    def cached(self) -> int:
        return (self.prompt_tokens_details or _Cached()).cached_tokens or 0

    @property
    def prompt(self) -> int:
        """With the cached tokens, which some gateways count apart."""
        counted = self.prompt_tokens or 0
        return counted + self.cached if self.cached > counted else counted


async def was_cut(text: str, counts: TokenCounts, recount: Callable[[str], Awaitable[TokenCounts]]) -> bool:
    """Whether the server that gave `counts` read only part of `text`. `recount` sends it another text instead."""
    return _is_suspect(text, counts.prompt) and (await recount(text + _PADDING)).prompt == counts.prompt


def _is_suspect(text: str, count: int) -> bool:
    """The count is a usual length for a context, or too low for the text."""
    if _is_near_a_multiple(count, 512):
        return True
    return count > _LOW_COUNT and (_is_near_a_multiple(count, 1000) or count * _MOST_CHARACTERS_PER_TOKEN < len(text))


def _is_near_a_multiple(count: int, step: int) -> bool:
    multiple = round(count / step) * step
    return multiple > 0 and abs(count - multiple) <= _SLACK
