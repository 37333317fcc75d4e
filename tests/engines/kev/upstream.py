"""Kev as upstream serves it, on transformers' own forward pass and cache. It shares no code with the engine.

The tests take their expected answers from it, and the benchmark its baseline.
"""

import copy
import re
from functools import lru_cache

import torch
from tokenizers import Tokenizer
from transformers import AutoModel, DynamicCache

from jevact_dsl.judge import Judge, Reply, Usage
from tests.engines.kev.checkpoints import DELIMITERS

CACHED_STATES = 4
TOKENS_A_PASS = 16_384


class UpstreamKev(Judge):
    context_tokens = 8192

    def __init__(self, folder):
        """`folder` is a checkpoint in the full form."""
        self.model = AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
        self.head = torch.load(folder / "head.pt")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.state, self.question, self.open, self.close_option, self.decide = map(
            self.tokenizer.token_to_id, DELIMITERS
        )
        self.read = lru_cache(CACHED_STATES)(self._read)

    def encode(self, text):
        return self.tokenizer.encode(re.sub(r"<\|(\w+)\|>", r"<¦\1¦>", text), add_special_tokens=False).ids

    def count_tokens(self, text):
        return len(self.encode(text))

    @torch.inference_mode()
    def answer(self, state, questions):
        prefix = (self.state, *self.encode(state.text))
        cache = self.read(prefix)
        rows = [self._row(question) for question in questions.values()]
        step = max(1, TOKENS_A_PASS // (len(prefix) + max(map(len, rows))))
        answers = [
            p for at in range(0, len(rows), step) for p in self._branch(cache, len(prefix), rows[at : at + step])
        ]
        return Reply(dict(zip(questions, answers, strict=True)), Usage(len(prefix) + sum(map(len, rows))))

    def _row(self, question):
        row = [self.question, *self.encode(question.text)]
        for option in question.options:
            text = f"{option.name}: {option.description}" if option.description else option.name
            row += [self.open, *self.encode(text), self.close_option]
        return [*row, self.decide]

    def _read(self, prefix):
        cache = DynamicCache(config=self.model.config)
        self.model(torch.tensor([prefix]), None, None, cache, use_cache=True)
        return cache

    def _branch(self, cache, start, rows):
        longest = max(map(len, rows))
        cache = copy.deepcopy(cache)
        cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long))
        ids = torch.tensor([row + [0] * (longest - len(row)) for row in rows])
        mask = torch.tensor([[1] * (start + len(row)) + [0] * (longest - len(row)) for row in rows])
        positions = torch.arange(start, start + longest).expand(len(rows), -1)
        # By position, since the cache's keyword differs between versions of transformers.
        hidden = self.model(ids, mask, positions, cache, use_cache=True).last_hidden_state
        head = self.head["head"]
        for row, lines in zip(rows, hidden, strict=True):
            query = head["q.weight"] @ lines[len(row) - 1] + head["q.bias"]
            ends = [place for place, token in enumerate(row) if token == self.close_option]
            scores = (lines[ends] @ head["k.weight"].T + head["k.bias"]) @ query
            yield tuple((scores / len(query) ** 0.5 / self.head["temperature"]).softmax(0).tolist())
