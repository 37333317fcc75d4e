"""Servers under test, in a thread or as the real command, and a refund desk's conversations for them."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families

from jevact_dsl.server.app import create_app
from jevact_dsl.server.listening import address_of, bind, http_server
from jevact_dsl.testing import call, ran, user

DESK = Path(__file__).parent / "desk"
TOOLS = json.loads((DESK / "tools.json").read_bytes())
NOW = "2026-03-10T12:00"
REFUSAL = "That refund cannot be made."
CHAT = "/v1/chat/completions"
WORDY = {"PYTHONPATH": str(Path(__file__).parent / "plugin")}
"""The environment that installs the engine `wordy`."""


def history(words="Please refund order A1.", total=50):
    return [user(words), *ran(call("get_order", id="A1"), {"total": total, "placed": "2026-03-01T09:00"})]


HISTORY = history()
GOOD = call("refund", id="A1", amount=50)
REFUND = ("refund", {"id": "A1", "amount": 50})
BAD = {**call("refund", id="A1", amount=987654), "content": "DRAFT"}


def holds_the_draft(response):
    return any(
        mark in f"{response.headers} {response.text}"
        for mark in ("DRAF", "9876", "tool_calls", "function_call", "tool_use")
    )


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


@dataclass
class Served:
    url: str
    http: httpx2.Client
    process: subprocess.Popen | None = None
    log_file: Path | None = None
    stop: Callable[[], None] | None = None
    """For a server in a thread: does what SIGTERM does, and waits for the end."""

    @property
    def log(self):
        return self.log_file.read_text()

    def client(self, api_key="client-secret", **settings):
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=api_key, max_retries=0, http_client=self.http, **settings
        )

    def chat(self, headers=None, **fields):
        return self.http.post(CHAT, json={"model": "m", "messages": HISTORY, "tools": TOOLS, **fields}, headers=headers)

    def ask(self, stream, messages=HISTORY, **fields):
        """The completion that the official client makes of the reply."""
        completions = self.client().chat.completions
        if not stream:
            return completions.create(model="m", messages=messages, **fields)
        with completions.stream(model="m", messages=messages, **fields) as events:
            return events.get_final_completion()

    def post(self, api, headers=None, **fields):
        return self.http.post(api.path, json=api.request(HISTORY) | fields, headers=headers)

    def said(self, api, stream, key="client-secret"):
        """What the API's official client makes of the reply."""
        return api.ask(api.client(self.url, self.http, key), stream, HISTORY)

    def check(self, proposal, messages=HISTORY, **fields):
        return self.http.post("/v1/check", json={"messages": [*messages, proposal], **fields}).json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def calls_of(completion):
    calls = completion.choices[0].message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def _http(url):
    return httpx2.Client(base_url=url, timeout=60, trust_env=False, verify=False)


_stopping = []


def wait_for_stopping_servers():
    while _stopping:
        _stopping.pop().join(60)


@contextmanager
def in_thread(gate, settings, reload=None, audit=None):
    server = http_server(create_app(gate, settings, reload, audit))
    listener = bind("127.0.0.1", 0)
    url = address_of(listener)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()

    def stop():
        server.should_exit = True
        thread.join(60)

    eventually(lambda: server.started)
    try:
        with _http(url) as http:
            yield Served(url, http, stop=stop)
    finally:
        # It takes a fifth of a second to stop, which most tests need not wait for.
        server.should_exit = True
        _stopping.append(thread)
        gate.close()


@contextmanager
def as_command(*arguments, **environment):
    command = [Path(sys.executable).with_name("jevact"), "serve", *map(str, arguments), "--port", "0"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JEVACT_", "RAY_"))}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=inherited | environment) as process,
    ):
        log_file = Path(log.name)

        def address():
            assert process.poll() is None, log_file.read_text()
            return re.search(r"(?<= at )http://127\.0\.0\.1:\d+", log_file.read_text())

        try:
            url = eventually(address, 120)[0]
            with _http(url) as http:
                yield Served(url, http, process, log_file)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
