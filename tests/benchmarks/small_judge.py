"""How well a judge answers the corpus's model-labelled questions, and how many correct writes it would block.

python tests/benchmarks/small_judge.py [--engine NAME] [--show-call] [--wording TEXT] [PART ...]

The parts are questions, airline, retail and speed; the default is all four.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import time
from pathlib import Path

from jevact_dsl.judge import YES_NO, Option, Part, Question, State
from jevact_dsl.judge.registry import load_judge

CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus"
RETAIL_SAMPLE = 250


def read_lines(file):
    with file as lines:
        return [json.loads(line) for line in lines]


def spoken(messages):
    speakers = {"user": "User", "assistant": "Agent"}
    return [Part(speakers[m["role"]], m["content"]) for m in messages if m["role"] in speakers and m["content"]]


def narrowed(parts, scope):
    users = [index for index, part in enumerate(parts) if part.speaker == "User"]
    if scope == "user_messages":
        return [parts[index] for index in users]
    if scope == "last_message":
        return parts[-1:]
    return parts[[-1, *users][-2] + 1 : users[-1] + 1]


def nearest_write(run, upto):
    """Most questions are not followed by a write, so the run's nearest one stands in for it."""
    labels = sorted(run["labels"], key=lambda label: (label["message"] < upto, abs(label["message"] - upto)))
    calls = [run["messages"][label["message"]]["tool_calls"][label["call"]]["function"] for label in labels[:1]]
    return [Part("Proposed call", f"{call['name']} {call['arguments']}") for call in calls]


class Measurement:
    def __init__(self, arguments):
        self.judge = load_judge(arguments.engine)
        self.show_call = arguments.show_call
        self.runs = {r["id"]: r for file in CORPUS.glob("*/runs.jsonl.gz") for r in read_lines(gzip.open(file))}  # noqa: SIM115
        self.labelled = read_lines((CORPUS / "questions.jsonl").open("rb"))
        self.confirmed = arguments.wording or next(q["question"] for q in self.labelled if q["kind"] == "confirmed")

    def state(self, run, upto, scope):
        body, call = narrowed(spoken(run["messages"][:upto]), scope), nearest_write(run, upto)
        return State((*body, *call), (), scope) if self.show_call else State(tuple(body), tuple(call), scope)

    def ask(self, item):
        options = tuple(Option(*option) for option in (item["options"] or {}).items()) or YES_NO
        question = Question(self.confirmed if item["kind"] == "confirmed" else item["question"], options)
        state = self.state(self.runs[item["run"]], item["upto"], item["sees"])
        p = self.judge.answer(state, {"q": question}).probabilities["q"]
        return {option.name: value for option, value in zip(options, p, strict=True)}

    def questions(self):
        limits = self.judge.thresholds
        print(f"{self.judge.name}: {limits}")
        for kind in dict.fromkeys(item["kind"] for item in self.labelled):
            answers = [(item["answer"], self.ask(item)) for item in self.labelled if item["kind"] == kind]
            if isinstance(answers[0][0], str):
                print(f"{kind}: {sum(max(p, key=p.get) == truth for truth, p in answers)} of {len(answers)} right")
                continue
            noes, yeses = ([p["no"] for truth, p in answers if truth is wanted] for wanted in (False, True))
            auroc = statistics.fmean((no > yes) + (no == yes) / 2 for no in noes for yes in yeses)
            print(
                f"{kind}: AUROC {auroc:.2f}; bad_if no catches {sum(p >= limits.no for p in noes)} of {len(noes)} "
                f"and wrongly blocks {sum(p >= limits.no for p in yeses)} of {len(yeses)}; "
                f"bad_if yes catches {sum(1 - p >= limits.yes for p in yeses)} "
                f"and wrongly blocks {sum(1 - p >= limits.yes for p in noes)}"
            )

    def correct_writes(self, domain):
        return [
            self.state(run, label["message"], "last_exchange")
            for name, run in sorted(self.runs.items())
            if name.startswith(domain)
            for label in run["labels"]
            if label["label"] == "correct" and not label["tool"].startswith("transfer")
        ]

    def flagged(self, domain, states):
        replies = [self.judge.answer(state, {"q": Question(self.confirmed)}) for state in states]
        noes = sorted(reply.probabilities["q"][0] for reply in replies)
        print(
            f"{domain}: {sum(p >= self.judge.thresholds.no for p in noes)} of {len(noes)} correct writes flagged, "
            f"{sum(bool(reply.notes) for reply in replies)} shortened; highest P(no) {[round(p, 2) for p in noes[-8:]]}"
        )

    def airline(self):
        self.flagged("airline", self.correct_writes("airline"))

    def retail(self):
        self.flagged("retail", random.Random(0).sample(self.correct_writes("retail"), RETAIL_SAMPLE))

    def speed(self):
        """Against plain transformers reading the whole exchange, turn and turn about."""
        import torch
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        from jevact_engines.hf import SMALL_MODEL

        plain, tokenizer = (
            AutoModelForSeq2SeqLM.from_pretrained(SMALL_MODEL),
            AutoTokenizer.from_pretrained(SMALL_MODEL),
        )
        question, ours, theirs = Question("Did the user agree to what the agent described?"), [], []
        states = list({state.body: state for state in self.correct_writes("airline")}.values())
        for state in random.Random(0).sample(states, 15):
            text = f"{State(state.body).text}\nBased on the conversation above, answer the question. {question.text}"
            inputs = tokenizer(f"{text}\n\nOPTIONS:\n- yes\n- no", return_tensors="pt", verbose=False)
            ours.append(seconds(self.judge.answer, state, {"q": question}))
            with torch.inference_mode():
                theirs.append(seconds(plain, **inputs, decoder_input_ids=torch.tensor([[0]])))
        median = statistics.median(ours)
        print(
            f"speed: {median:.2f} s a question (median), {statistics.median(theirs) / median:.1f}x plain transformers"
        )


def seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["questions", "airline", "retail", "speed"])
    parser.add_argument("--engine", default="small")
    parser.add_argument("--show-call", action="store_true", help="put the call where the judge always reads it")
    parser.add_argument("--wording", help="another wording of the question `confirmed`")
    arguments = parser.parse_args()
    measurement = Measurement(arguments)
    for part in arguments.parts:
        getattr(measurement, part)()
