"""Loading by name, through the real huggingface_hub client and a stand-in for the Hub on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import constants

from jevact_dsl.judge import EngineError
from jevact_engines import kev
from jevact_engines.kev import capacity
from jevact_engines.kev.releases import RELEASES
from tests.engines.kev.samples import QUESTIONS, gap, state

COMMIT, BASE_COMMIT = "a" * 40, "b" * 40
_ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/(revision|tree|resolve)/([^/?]+)/?([^?]*))?")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        repo, action, revision, file = _ROUTE.match(self.path).groups()
        commit, folder = self.server.repos.get(repo, (None, None))
        if not folder or revision not in (None, commit, "main", "v1"):
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound" if folder else "RepoNotFound"})
        if action == "resolve":
            if self.command == "GET":
                self.server.sent.append(file)
            data = (folder / file).read_bytes()
            return self.reply(200, data, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": commit})
        listing = [
            {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": hashlib.sha1(f.read_bytes()).hexdigest()}
            for f in folder.iterdir()
        ]
        return self.reply(200, json.dumps(listing if action == "tree" else {"id": repo, "sha": commit}).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    adapter = shutil.copytree(tiny / "lora", tmp_path / "published")
    described = torch.load(adapter / "head.pt") | {"base": "maker/base", "base_revision": BASE_COMMIT}
    torch.save(described, adapter / "head.pt")
    (adapter / "unneeded.safetensors").write_bytes(b"large")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.sent = []
    server.repos = {
        "maker/base": (BASE_COMMIT, tiny / "base"),
        "team/lora": (COMMIT, adapter),
        "team/full": (COMMIT, tiny / "full"),
        "team/onnx": (COMMIT, tiny / "onnx"),
        RELEASES["kev0.8b"].repo: (RELEASES["kev0.8b"].commit, adapter),
    }
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(capacity, "free_host_memory", lambda: 24 * 10**9)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def large(hub):
    return [file for file in hub.sent if file.endswith((".safetensors", ".data")) and file != "head.safetensors"]


@pytest.mark.parametrize(
    ("engine", "name"),
    [(kev.ENGINE, ["team/lora@v1"]), (kev.ENGINE, ["team/full"]), (kev.ONNX, ["team/onnx"]), (kev.KEV_0_8B, [])],
    ids=["adapter", "full", "onnx", "release"],
)
def test_by_name_and_then_offline(hub, upstream, monkeypatch, engine, name):
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        judge = engine.load(*name, device="cpu")
        assert gap(judge.answer(state(2), QUESTIONS), upstream.answer(state(2), QUESTIONS)) < 1e-5
    assert len(hub.sent) == len(set(hub.sent))
    assert "unneeded.safetensors" not in hub.sent


def test_a_release_that_cannot_fit_is_refused_with_those_that_can(hub):
    with pytest.raises(EngineError) as refusal:
        kev.KEV_27B.load(device="cpu")
    assert "24.0 GB is free. What fits: kev9b with `dtype: bfloat16`, kev4b, kev0.8b." in str(refusal.value)
    assert hub.sent == []


@pytest.mark.parametrize(("engine", "name"), [(kev.ENGINE, "team/lora"), (kev.ONNX, "team/onnx")])
@pytest.mark.parametrize("short_of", ["memory", "disk"])
def test_no_weights_are_fetched_without_room_for_them(hub, monkeypatch, engine, name, short_of):
    if short_of == "memory":
        monkeypatch.setattr(capacity, "free_host_memory", lambda: 1000)
    else:
        monkeypatch.setattr(capacity, "shutil", SimpleNamespace(disk_usage=lambda folder: SimpleNamespace(free=1000)))
    with pytest.raises(EngineError, match=f"of {short_of} .* No Kev release fits"):
        engine.load(name, device="cpu")
    assert large(hub) == []


@pytest.mark.parametrize("name", ["models/kev", "team/lora@v9"])
def test_a_name_that_is_nowhere(hub, name):
    with pytest.raises(EngineError, match=f"{name} is not a folder, and the Hugging Face Hub did not give it: .*404"):
        kev.ENGINE.load(name)
