"""The saved answers still give the figures in docs/second-opinion.md."""

from jevact_dsl.judge.registry import load_judge
from tests.benchmarks.judge_accuracy import SAVED_ANSWERS, count, judged


def test_the_saved_answers_give_the_documented_figures(shared):
    rows = count(judged(shared / "corpus", load_judge(f"recorded:{SAVED_ANSWERS}"), "unseen"))
    assert not any(row["judge failed"] for row in rows.values())
    assert {" ".join(key): (row["blocked"], row["advised"], row["cases"]) for key, row in rows.items()} == {
        "airline write wrong": (1, 6, 22),
        "airline write correct": (0, 0, 18),
        "airline handoff wrong": (0, 0, 16),
        "airline handoff correct": (0, 0, 19),
        "retail write wrong": (4, 9, 28),
        "retail write correct": (0, 2, 25),
        "retail handoff wrong": (0, 11, 15),
        "retail handoff correct": (0, 0, 9),
        "telecom write correct": (0, 0, 16),
        "telecom handoff wrong": (10, 0, 11),
        "telecom handoff correct": (0, 0, 4),
    }
