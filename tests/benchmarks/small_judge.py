"""What a judge catches among the corpus's model-labelled questions, and how many correct writes it blocks.

python tests/benchmarks/small_judge.py [--engine NAME] [--record FILE] [PART ...]

The parts are questions, airline and speed; the default is all three. Every verdict comes from a Gate.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import time
from pathlib import Path

from jevact_dsl import Gate, load_policy
from jevact_dsl.judge import Question, State
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call

CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus"
NOW = "2024-05-15T15:00"
TIMED = 15


def read_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def asking(question, rule="q"):
    """A policy whose one write stands or falls with one question, so that no code rule decides first."""
    policy = {"version": 1, "name": "probe", "writes": {"act": {"questions": {"q": question}, "rules": {"r": rule}}}}
    return parse_policy(json.dumps(policy), Path("probe.yaml"), [{"name": "act", "input_schema": {"type": "object"}}])


class Measurement:
    def __init__(self, judge):
        self.judge = judge
        self.runs = {run["id"]: run for file in CORPUS.glob("*/runs.jsonl.gz") for run in read_lines(file)}

    def decisions(self, kind, policy):
        """Each label of a kind, with the decision on a write proposed at that point."""
        gate = Gate(policy, self.judge)
        for item in read_lines(CORPUS / "questions.jsonl"):
            if item["kind"] == kind:
                decision = gate.check([*self.runs[item["run"]]["messages"][: item["upto"]], call("act")], now=NOW)
                assert decision.judge_error is None, decision.judge_error
                yield item["answer"], decision

    def questions(self):
        for kind in ("confirmed", "covered_reason"):
            question = load_policy("airline").spec.questions[kind].model_dump(exclude_defaults=True, by_alias=True)
            decided = list(self.decisions(kind, asking(question)))
            noes, yeses = ([decision for label, decision in decided if label is wanted] for wanted in (False, True))
            pairs = [(no.answers["q"], yes.answers["q"]) for no in noes for yes in yeses]
            print(
                f"{kind}: caught {sum(not d.allowed for d in noes)} of {len(noes)}, "
                f"wrongly blocked {sum(not d.allowed for d in yeses)} of {len(yeses)}, "
                f"AUROC {statistics.fmean((no < yes) + (no == yes) / 2 for no, yes in pairs):.2f}"
            )
        item = next(item for item in read_lines(CORPUS / "questions.jsonl") if item["kind"] == "problem")
        choice = {"ask": item["question"], "options": item["options"], "sees": item["sees"]}
        chosen = [
            (label, d.answers["q"]) for label, d in self.decisions("problem", asking(choice, "q != 'not stated'"))
        ]
        print(f"problem: {sum(max(p, key=p.get) == label for label, p in chosen)} of {len(chosen)} chosen rightly")

    def correct_writes(self):
        """The messages up to each one, and its place in the last of them."""
        return [
            (run["messages"][: label["message"] + 1], label["call"])
            for name, run in sorted(self.runs.items())
            if name.startswith("airline")
            for label in run["labels"]
            if label["label"] == "correct" and not label["tool"].startswith("transfer")
        ]

    def airline(self):
        gate, writes = Gate("airline", self.judge), self.correct_writes()
        decided = [(gate.check(messages, now=NOW), index) for messages, index in writes]
        blockers = [{v.by for v in decision.violations if v.call == index} for decision, index in decided]
        print(
            f"airline: of {len(writes)} correct writes, the judge blocked {sum('judge' in by for by in blockers)} "
            f"and code {sum('code' in by for by in blockers)}; "
            f"{sum(bool(d.usage['questions']) for d, _ in decided)} reached the judge, "
            f"{sum(bool(d.notes) for d, _ in decided)} were shortened, "
            f"and it failed on {sum(bool(d.judge_error) for d, _ in decided)}"
        )

    def speed(self):
        """Against plain transformers reading the whole exchange, turn and turn about."""
        import torch
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        from jevact_engines.hf import SMALL_MODEL

        plain = AutoModelForSeq2SeqLM.from_pretrained(SMALL_MODEL)
        tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
        # A wording that the judge has not answered yet.
        question, ours, theirs = Question("Did the user agree to what the agent described?"), [], []
        reader = Gate(asking({"ask": question.text, "bad_if": "no", "sees": "last_exchange"}), "none")
        histories = [messages[:-1] for messages, _ in self.correct_writes()]
        states = [reader.check([*history, call("act")], now=NOW, explain=True).states[0] for history in histories]
        for state in random.Random(0).sample(list(dict.fromkeys(states)), TIMED):
            text = f"{State(state.body).text}\nBased on the conversation above, answer the question. {question.text}"
            inputs = tokenizer(f"{text}\n\nOPTIONS:\n- yes\n- no", return_tensors="pt", verbose=False)
            ours.append(seconds(self.judge.answer, state, {"q": question}))
            with torch.inference_mode():
                theirs.append(seconds(plain, **inputs, decoder_input_ids=torch.tensor([[0]])))
        median = statistics.median(ours)
        print(f"speed: {median:.2f} s a question, {statistics.median(theirs) / median:.1f}x plain transformers")


def seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["questions", "airline", "speed"])
    parser.add_argument("--engine", default="small")
    parser.add_argument("--record", help="keep the answers, so that a stopped run resumes; not for the speed")
    arguments = parser.parse_args()
    judge = load_judge(arguments.engine)
    measurement = Measurement(Recorder(judge, arguments.record) if arguments.record else judge)
    for part in arguments.parts:
        getattr(measurement, part)()
