"""Whether a tuning keeps its budget: made-up judges are tuned on one log, and then judge a large new one."""

import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from jevact_dsl import Gate, load_policy
from jevact_dsl.evaluation.replay.replaying import replay
from jevact_dsl.evaluation.tuning import BUDGET, tune
from tests.evaluation.shop import CANCEL, Dictated, refund, run, write_policy, write_runs

TRIALS = 30
CORRECT, WRONG = 300, 100
# The mean log odds of the harmful answer where it is false, and where it is true; the share of wild answers to one
# question; and what is added to the log odds of every yes.
JUDGES = {
    "leans to yes": (-2, 2, 0, 4),
    "too quick to find fault": (1, 5, 0, 0),
    "one noisy question": (-3, 4, 0.08, 0),
    "too slow to find fault": (-6, -2, 0, 0),
}


def made_up(draws, is_wrong, judge):
    false, true, wild, lean = judge
    call, faults = draws.choice(
        [(refund(), [["agreed"], ["damaged", "lost"]]), (CANCEL, [["agreed"], ["rude"], ["wish"]])]
    )
    fault = draws.choice(faults) if is_wrong else []
    answers = {}
    for name in ("agreed", "damaged", "lost", "rude", "wish"):
        mean = 9 if name == "rude" and draws.random() < wild else true if name in fault else false
        mean += {"rude": lean, "wish": 0}.get(name, -lean)
        harm = 1 / (1 + math.exp(-draws.gauss(mean, 1)))
        answers[name] = harm if name in ("rude", "wish") else 1 - harm
    return run(call, label="wrong" if is_wrong else "correct", answers=answers, task=draws.randrange(40))


def rates(gate, log):
    found = [(judged.label, judged.verdict == "block") for judged in replay(gate, [log])]
    return [statistics.fmean(blocked for its, blocked in found if its == label) for label in ("wrong", "correct")]


def main():
    print(f"{CORRECT} correct and {WRONG} wrong writes, a budget of {BUDGET:.0%}, {TRIALS} trials")
    print(f"{'judge':<24}{'caught':>8}{'false':>8}{'tuned: caught':>15}{'false':>8}{'worst':>8}")
    with tempfile.TemporaryDirectory() as name:
        folder, draws = Path(name), random.Random(0)
        gate = Gate(load_policy(write_policy(folder)), engine=Dictated())
        for title, judge in JUDGES.items():

            def log(correct, wrong, judge=judge):
                return write_runs(folder, [made_up(draws, n < wrong, judge) for n in range(correct + wrong)])

            before, after = rates(gate, log(3000, 1000)), []
            for _ in range(TRIALS):
                tuned = gate.with_policy(gate.policy, tuning=tune(gate, [log(CORRECT, WRONG)]).tuning)
                after.append(rates(tuned, log(1000, 200)))
            caught, false = zip(*after, strict=True)
            means = f"{statistics.fmean(caught):>15.1%}{statistics.fmean(false):>8.1%}"
            print(f"{title:<24}{before[0]:>8.1%}{before[1]:>8.1%}{means}{max(false):>8.1%}")


if __name__ == "__main__":
    main()
