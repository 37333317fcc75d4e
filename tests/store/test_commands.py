"""`jevact approvals` and `jevact forget`."""

import json
from pathlib import Path

import pytest

from tests.store.helpers import add_hold, save


def test_a_person_lists_approves_and_denies(jevact, store, location, monkeypatch):
    add_hold(store, "h1")
    add_hold(store, "h2", arguments={"amount": 900})
    listed = jevact("approvals", "list", "--store", location).stdout
    for part in ("h1  pending", "A refund of 250 needs a supervisor.", "small_refund", '"amount": 900'):
        assert part in listed

    monkeypatch.setenv("JEVACT_STORE", location)
    monkeypatch.setenv("LOGNAME", "ann")
    assert '"amount": 250' in jevact("approvals", "approve", "h1").stdout
    denied = jevact("approvals", "deny", "h2", "--reason", "Too much.", "--by", "bo", "--format", "json")
    assert json.loads(denied.stdout) == store.hold("h2").to_dict()
    assert jevact("approvals", "list").stdout == "No call is waiting for a decision.\n"
    everything = json.loads(jevact("approvals", "list", "--all", "--json").stdout)
    assert [(hold["status"], hold["decided_by"], hold["reason"]) for hold in everything] == [
        ("approved", "ann", None),
        ("denied", "bo", "Too much."),
    ]
    for id, complaint in [("h2", "has already been denied"), ("h3", "has no hold 'h3'")]:
        result = jevact("approvals", "approve", id)
        assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_the_call_is_shown_whole_and_as_text(jevact, open_store, tmp_path):
    trick = "[red]café\x1b[2K\r\nh9  approved\u202e\u200b\u2028\x85\x7f\ufe0f\U000e0041\ud800"
    arguments = {trick: trick, "note": "x" * 20_000 + " the end"}
    fields = dict.fromkeys(["message", "tool", "conversation"], trick)
    add_hold(open_store(tmp_path / "jevact.db"), arguments=arguments, **fields)
    shown = jevact("approvals", "list", "--store", tmp_path / "jevact.db").stdout
    assert json.loads(shown.partition("\n  arguments:\n")[2]) == arguments
    assert shown.count("[red]café") == 5
    assert all(line.isprintable() for line in shown.split("\n"))
    assert "\ufe0f" not in shown
    assert [line for line in shown.splitlines() if not line.startswith("  ")] == ["h1  pending"]


def test_forget(jevact, store, location):
    save(store, "c1", "a")
    assert jevact("forget", "c1", "--store", location).stdout == "Forgot the conversation c1.\n"
    assert store.head("c1") is None
    again = jevact("forget", "c1", "--store", location, "--format", "json")
    assert (again.exit_code, json.loads(again.stdout)) == (0, {"conversation_id": "c1", "forgotten": False})


def test_a_mistyped_location_makes_no_store(jevact, location, sql):
    for command in (["approvals", "list"], ["approvals", "approve", "h1"], ["forget", "c1"]):
        result = jevact(*command, "--store", location)
        assert result.exit_code == 2
        assert "no such file" in result.stderr or "does not exist" in result.stderr
    if location.startswith("postgresql://"):
        assert sql("SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    else:
        assert not Path(location).exists()


@pytest.mark.parametrize("command", [["approvals", "list"], ["forget", "c1"]])
def test_the_store_must_be_named(command, jevact, monkeypatch):
    monkeypatch.delenv("JEVACT_STORE", raising=False)
    result = jevact(*command)
    assert (result.exit_code, result.stderr) == (2, "error: name the store with --store or JEVACT_STORE\n")
