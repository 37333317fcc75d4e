import shutil

import pytest

from jevact_dsl import Gate, load_policy
from tests.server.harness import DESK, GOOD, eventually

STRICTER = "      small: args.amount <= 10\n"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DESK, tmp_path / "desk")


def following(serve, path):
    return serve(Gate(load_policy(path), "none"), lambda: load_policy(path), reload_seconds=0.01)


def broken_rules(served):
    return [violation["rule"] for violation in served.check(GOOD)["violations"]]


def test_a_change_is_taken_only_once_it_validates(serve, folder, caplog):
    served, file = following(serve, folder), folder / "policy.yaml"
    original, before = file.read_text(), served.http.get("/healthz").json()
    file.write_text(original + STRICTER.replace("amount", "amuont"))
    eventually(lambda: served.metric("jevact_policy_stale"))
    assert (broken_rules(served), served.http.get("/healthz").json()) == ([], {**before, "stale": True})
    assert "amuont" in caplog.text
    file.write_text(original + STRICTER)
    eventually(lambda: broken_rules(served) == ["small"])
    after = served.http.get("/healthz").json()
    assert (after["stale"], after["digest"] == before["digest"]) == (False, False)


def test_a_change_that_checks_text_is_not_taken_while_text_is_streamed(serve, folder, caplog):
    gate, file = Gate(load_policy(folder), "none"), folder / "policy.yaml"
    served = serve(gate, lambda: load_policy(folder), reload_seconds=0.01, stream_text=True)
    file.write_text(file.read_text() + STRICTER + "generic: {end_of_turn: true}\n")
    eventually(lambda: served.metric("jevact_policy_stale"))
    assert (broken_rules(served), "end_of_turn" in caplog.text) == ([], True)


def test_the_tools_file_is_followed_too(serve, folder):
    served, file = following(serve, folder), folder / "tools.json"
    file.write_text(file.read_text().replace('"type": "number"', '"type": "number", "maximum": 10'))
    eventually(lambda: broken_rules(served) == ["arguments"])


def test_a_missing_file_keeps_the_policy_until_it_comes(serve, folder):
    served, file = following(serve, folder), folder / "policy.yaml"
    file.write_text(file.read_text() + STRICTER + "text: prose.md\n")
    eventually(lambda: served.metric("jevact_policy_stale"))
    (folder / "prose.md").write_text("Refunds are small.")
    eventually(lambda: broken_rules(served) == ["small"])


def test_a_link_that_is_pointed_at_a_new_release_is_followed(serve, folder, tmp_path):
    release = shutil.copytree(folder, tmp_path / "next")
    (release / "policy.yaml").write_text((folder / "policy.yaml").read_text() + STRICTER)
    (tmp_path / "current").symlink_to(folder)
    served = following(serve, tmp_path / "current")
    (tmp_path / "new").symlink_to(release)
    (tmp_path / "new").replace(tmp_path / "current")
    eventually(lambda: broken_rules(served) == ["small"])
