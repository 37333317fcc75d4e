"""An engine for servers in other processes. It says no where the user says "Don't", and notes which process it is."""

import os
import re
import time
from pathlib import Path

from jevact_dsl.judge import Engine, Judge, Reply


class Wordy(Judge):
    context_tokens = 100
    prefetches = True
    heat = "cold"

    def warm(self):
        self.heat = "warm"

    def count_tokens(self, text):
        return len(text.split()) // 2

    def answer(self, state, questions):
        if stall := re.search(r"Stall once in <(/.+?)>", state.text):
            marker = Path(stall[1])
            if not marker.exists():
                marker.write_text(str(os.getpid()))
                time.sleep(60)
        given = (1, 0) if "Don't" in state.text else (0, 1)
        return Reply(dict.fromkeys(questions, given), notes=(f"process {os.getpid()} {self.heat}",))


def load():
    return Wordy()


ENGINE = Engine("For tests", load)
