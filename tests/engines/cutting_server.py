"""Chat servers' ways of counting a prompt, as functions from its true length in tokens to the reply's `usage`."""


def tokens_of(body):
    return sum(len(message["content"]) for message in body["messages"]) // 4


def counted(reply, usage):
    """The mock's reply, with this way of counting."""
    return lambda body: reply(body) | {"usage": usage(tokens_of(body))}


def cut_to(context):
    return lambda tokens: {"prompt_tokens": min(tokens, context)}


def halved_beyond(context):
    """As newer versions of Ollama cut."""
    return lambda tokens: {"prompt_tokens": tokens if tokens < context else context // 2 + 2}


READ_WHOLE = {
    "every token": lambda tokens: {"prompt_tokens": tokens},
    "cached among them": lambda tokens: {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": 512}},
    "cached apart": lambda tokens: {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": tokens - 9}},
    "cached left out": lambda tokens: {"prompt_tokens": max(1, tokens - 3000)},
    "long tokens": lambda tokens: {"prompt_tokens": tokens // 2},
    "a placeholder": lambda tokens: {"prompt_tokens": 0},
    "no count": lambda tokens: {},
    "no usage": lambda tokens: None,
}
