"""What a judge catches among the corpus's model-labelled questions, and how many correct writes it blocks.

python tests/benchmarks/small_judge.py [--engine NAME] [--record FILE] [--sample N] [PART ...]

The parts are memory, speed, questions and airline; the default is all four. A judge remembers its answers, so memory
and speed must come first.
"""

import argparse
import gzip
import json
import os
import random
import resource
import statistics
import time
from dataclasses import astuple
from pathlib import Path

from jevact_dsl import Gate, load_policy
from jevact_dsl.judge import YES_NO, Option, Part, Question, State
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call

CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus"
NOW = "2024-05-15T15:00"


def read_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def asking(question, rule="q"):
    """A policy whose one write stands or falls with one question, so that no code rule decides first."""
    policy = {"version": 1, "name": "probe", "writes": {"act": {"questions": {"q": question}, "rules": {"r": rule}}}}
    return parse_policy(json.dumps(policy), Path("probe.yaml"), [{"name": "act", "input_schema": {"type": "object"}}])


class Measurement:
    def __init__(self, judge, sample):
        self.judge, self.sample = judge, sample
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

    def requests(self):
        """Every question of the corpus, with the state that it sees."""
        for item in read_lines(CORPUS / "questions.jsonl"):
            messages = self.runs[item["run"]]["messages"][: item["upto"]]
            if item["sees"] == "last_message":
                speaker = "User" if messages[-1]["role"] == "user" else "Agent"
                state = State((Part(speaker, messages[-1]["content"] or ""),), scope="last_message")
            else:
                reader = Gate(asking({"ask": item["question"], "bad_if": "no", "sees": item["sees"]}), "none")
                state = reader.check([*messages, call("act")], now=NOW, explain=True).states[0]
            options = tuple(Option(*option) for option in (item["options"] or {}).items())
            yield state, {"q": Question(item["question"], options or YES_NO)}

    def memory(self):
        """The process's peak, once the longest state has been read, with a wording that `speed` does not use."""
        longest = max((state for state, _ in self.requests()), key=lambda state: len(state.text))
        self.judge.answer(longest, {"q": Question("What does the user want?", (Option("this"), Option("that")))})
        print(f"memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB at the peak")

    def speed(self):
        """Against plain transformers on the same tokens, turn and turn about, in CPU time on one thread."""
        import torch

        torch.set_num_threads(1)
        judges = self.judge, plain_judge()
        for judge in judges:
            judge.warm()
        requests = list(self.requests())
        seconds, differences, same = [], [], 0
        for request in random.Random(0).sample(requests, self.sample or len(requests)):
            (ours, our_seconds), (theirs, their_seconds) = (timed_answer(judge, *request) for judge in judges)
            differences += [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
            same += verdicts(ours, self.judge.thresholds) == verdicts(theirs, self.judge.thresholds)
            seconds.append((our_seconds, their_seconds))
        ours, theirs = (statistics.fmean(side) for side in zip(*seconds, strict=True))
        print(
            f"speed: {ours:.2f} s a question against {theirs:.2f} s, {theirs / ours:.2f}x; the same verdicts on {same} "
            f"of {len(seconds)}, and probabilities differ by at most {max(differences):.0e}"
        )


def plain_judge():
    """The same prompts and labels, with the logits of transformers' own forward pass."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    from jevact_engines.hf import SMALL, SMALL_MODEL
    from jevact_engines.hf.judge import InstructionJudge
    from jevact_engines.hf.model import Model

    network = AutoModelForSeq2SeqLM.from_pretrained(SMALL_MODEL)

    class Plain(Model):
        def _next_logits(self, prompt, forced, candidates):
            output = network(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *forced]]), use_cache=False)
            return output.logits[0, -1, candidates]

    return InstructionJudge("plain", Plain(network, AutoTokenizer.from_pretrained(SMALL_MODEL)), SMALL.thresholds)


def timed_answer(judge, state, questions):
    started = time.process_time()
    return judge.answer(state, questions).probabilities["q"], time.process_time() - started


def verdicts(probabilities, thresholds):
    """The likeliest option, and which options reach each threshold."""
    reached = [p >= threshold for p in probabilities for threshold in astuple(thresholds)]
    return probabilities.index(max(probabilities)), reached


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "speed", "questions", "airline"])
    parser.add_argument("--engine", default="small")
    parser.add_argument("--record", help="keep the answers, so that a stopped run resumes; not for the speed")
    parser.add_argument("--sample", type=int, help="time only so many of the questions")
    arguments = parser.parse_args()
    judge = load_judge(arguments.engine)
    measurement = Measurement(Recorder(judge, arguments.record) if arguments.record else judge, arguments.sample)
    for part in arguments.parts:
        getattr(measurement, part)()
