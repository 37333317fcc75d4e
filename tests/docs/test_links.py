import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The ids that GitHub gives a page's headings. A repeated one is numbered from 1."""
    tokens, anchors = tokens_of(page), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = name = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{name}-{repeats}"
            anchors.add(anchor)
    return anchors


def links_of(page):
    """Each link or picture that stays in the repository, as it is written, with its file and its anchor."""
    for token in tokens_of(page):
        for child in token.children or []:
            link = child.attrs.get("href") or child.attrs.get("src")
            if link and not (parts := urlsplit(link)).scheme:
                file = (page.parent / unquote(parts.path)).resolve() if parts.path else page.resolve()
                yield link, file, unquote(parts.fragment)


def broken_links(page):
    return [
        link
        for link, file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_the_readme_leads_to_every_page():
    linked = {file for _, file, _ in links_of(ROOT / "README.md")}
    assert [page.name for page in MANUAL if page.resolve() not in linked] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# `small` and `hf:`\n## Speed\n## Speed\n```\n# Code\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#small-and-hf) [c](other.md#speed-1) [d](https://example.com/x#y)\n"
        "![e](gone.png)\n\n"
        "| Table |\n|---|\n| [f](other.md#code) [g](#speed) |\n"
    )
    assert broken_links(page) == ["gone.png", "other.md#code", "#speed"]
