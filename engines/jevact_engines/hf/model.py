"""A language model and its tokenizer, asked which of a few answers it would begin with."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from os.path import commonprefix
from typing import Any

import torch

from jevact_dsl.judge import JudgeError
from jevact_engines.hf import t5

# Attention's memory grows with the square of the length: T5 takes over 2 GB here.
_LONGEST_PROMPT = 4096
_CAUSAL_WINDOW = 2048
_T5_WINDOW = 512
_TEMPLATE_TOKENS = 64


class Model:
    """A transformers model with its tokenizer. It is not safe under threads."""

    def __init__(self, network: Any, tokenizer: Any, pack: Callable[[], None] = lambda: None) -> None:
        self._network = network
        self.pack = pack
        """Lays the weights out for faster products, where that can be done. It takes as long as several questions."""
        self._tokenizer = tokenizer
        self._seq2seq: bool = network.config.is_encoder_decoder
        positions = getattr(network.config.get_text_config(), "max_position_embeddings", None) or _LONGEST_PROMPT
        self.longest: int = min(positions, _LONGEST_PROMPT)
        """The most tokens that a prompt may have."""
        self.window: int = min(_T5_WINDOW if self._seq2seq else _CAUSAL_WINDOW, self.longest - _TEMPLATE_TOKENS)
        """The length to which a prompt is shortened, where it can be."""
        added = [re.escape(token) for token in tokenizer.get_added_vocab() if len(token.strip()) > 1]
        self._control_token = re.compile(f"(?={'|'.join(added) or '(?!)'})(.)")

    def without_control_tokens(self, text: str) -> str:
        return self._control_token.sub(r"\1 ", text)

    def token_starts(self, text: str) -> list[int]:
        """Where in the text each of its tokens begins."""
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [start for start, _end in encoded["offset_mapping"]]

    def lost_characters(self, text: str) -> str:
        """Those for which the tokenizer has no token."""
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        tokens = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return "".join(text[start:end] for token, (start, end) in tokens if token == self._tokenizer.unk_token_id)

    def encode(self, prompt: str, lettered: bool) -> tuple[int, ...]:
        if self._seq2seq:
            return tuple(self._tokenizer(prompt, verbose=False)["input_ids"])
        prompt += "\n\nAnswer with the letter alone." if lettered else "\n\nAnswer yes or no."
        if not self._tokenizer.chat_template:
            return tuple(self._tokenizer(f"{prompt}\nAnswer:", verbose=False)["input_ids"])
        turn = [{"role": "user", "content": prompt}]
        chat = self._tokenizer.apply_chat_template(
            turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self._plain_ids(chat)

    def choose(self, prompt: Sequence[int], labels: Sequence[str]) -> tuple[float, ...]:
        """The probability of each label, given that the answer is one of them."""
        forced, tokens = self._answer_tokens(labels)
        with torch.inference_mode():
            logits = self._next_logits(prompt, forced, [token for spellings in tokens for token in spellings])
        by_label = torch.split(logits.cpu().double(), [len(spellings) for spellings in tokens])
        scores = torch.stack([spellings.logsumexp(0) for spellings in by_label])
        return tuple(scores.softmax(0).tolist())

    def _answer_tokens(self, labels: Sequence[str]) -> tuple[Sequence[int], list[list[int]]]:
        """The tokens with which every answer starts, and for each label the next tokens that only it could have."""
        spelt = [[self._plain_ids(spelling) for spelling in self._spellings(label)] for label in labels]
        forced = commonprefix([ids for spellings in spelt for ids in spellings])  # noqa: RUF071 (not paths)
        firsts = [{ids[len(forced)] for ids in spellings if len(ids) > len(forced)} for spellings in spelt]
        owners = Counter(token for tokens in firsts for token in tokens)
        own = [sorted(token for token in tokens if owners[token] == 1) for tokens in firsts]
        if not all(own):
            raise JudgeError(f"this model's tokenizer does not tell the answers {', '.join(labels)} apart")
        return forced, own

    def _spellings(self, label: str) -> list[str]:
        if self._seq2seq:
            # Flan taught lettered answers in brackets.
            return [f"({label})"] if len(label) == 1 else [label, label.capitalize()]
        return [space + word for word in {label, label.capitalize()} for space in ("", " ")]

    def _plain_ids(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _next_logits(self, prompt: Sequence[int], forced: Sequence[int], candidates: list[int]) -> torch.Tensor:
        def row(*ids: int) -> torch.Tensor:
            return torch.tensor([ids], device=self._network.device)

        if self._seq2seq:
            answer = (self._network.config.decoder_start_token_id, *forced)
            if t5.applies(self._network):
                return t5.next_logits(self._network, prompt, answer, candidates)
            output = self._network(input_ids=row(*prompt), decoder_input_ids=row(*answer), use_cache=False)
        else:
            output = self._network(input_ids=row(*prompt, *forced), logits_to_keep=1, use_cache=False)
        logits: torch.Tensor = output.logits[0, -1, candidates]
        return logits
