import asyncio
import json
import random
import threading

import aiohttp

from jevact_dsl import Gate, load_policy
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.judge import Judge, Reply
from jevact_dsl.testing import call, say
from tests.server.harness import CHAT, DESK, history
from tests.server.scripted_upstream import Held

CONVERSATIONS = 200


class Unhurried(Judge):
    def answer(self, state, questions):
        return Reply(dict.fromkeys(questions, (1, 0) if "Don't" in state.text else (0, 1)))

    async def aanswer(self, state, questions):
        await asyncio.sleep(random.random() / 500)
        return self.answer(state, questions)


def agent(body):
    """Asks for the refund that the request names. After feedback it gives up, or if stubborn asks again."""
    amount, stubborn = body["metadata"]["amount"], body["metadata"]["stubborn"]
    gives_up = FEEDBACK_HEADER in body["messages"][-1]["content"] and not stubborn
    return say(f"I cannot refund {amount}.") if gives_up else call("refund", id="A1", amount=amount)


def requests():
    chance = random.Random(0)
    for number in range(CONVERSATIONS):
        words = chance.choice(["Refund order A1.", "Refund order A1.", "Don't refund order A1."])
        metadata = {"amount": number, "stubborn": chance.random() < 0.3}
        yield {"messages": history(words, chance.randrange(300)), "metadata": metadata, "stream": number % 2 == 0}


async def outcomes(url, at_once):
    places = asyncio.Semaphore(at_once)

    async def outcome(body):
        async with places, session.post(url + CHAT, json=body) as response:
            text = await response.text()
        [report] = [json.loads(line.removeprefix("data: "))["jevact"] for line in text.splitlines() if "jevact" in line]
        own_call = json.dumps(f'"amount": {body["metadata"]["amount"]}}}')[1:-1] in text
        assert own_call == (report["outcome"] == "passed") == ('refund",' in text)
        return report["outcome"], report["attempts"], report["rules"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await asyncio.gather(*map(outcome, requests()))


def test_concurrent_conversations_get_the_verdicts_that_they_get_alone(serve, upstream):
    def all_together(body):
        held = Held(agent(body))
        held.release = everyone
        if len(upstream.seen) == CONVERSATIONS:
            everyone.set()
        return held.handler

    everyone = threading.Event()
    upstream.script = all_together
    together = asyncio.run(outcomes(serve(Gate(load_policy(DESK), Unhurried())).url, CONVERSATIONS))
    upstream.script = agent
    alone = asyncio.run(outcomes(serve(Gate(load_policy(DESK), Unhurried())).url, 1))
    assert together == alone
    assert {outcome for outcome, _, _ in alone} == {"passed", "revised", "refused"}
    assert {rule for _, _, rules in alone for rule in rules} == {"within_total", "agreed"}
