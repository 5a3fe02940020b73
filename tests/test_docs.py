"""Runs the manual's Python examples, on generated features under the demo's names."""

import re

import pytest
from helpers import REPOSITORY, blobs

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"(?s)```python\n(.*?)```", page.read_text()) for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [name for name, examples in EXAMPLES.items() if examples and name != "tutorial.md"]
)
def test_examples_run(store, monkeypatch, page):
    for name in ("digits-vit", "mnist5k-vit", "generated-numbers-gpt2"):
        store.add(name, blobs(100, 768, spread=3), blobs(20, 768, 1, spread=3))
    monkeypatch.chdir(store.root.parent)
    exec("\n".join(EXAMPLES[page]), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        text = path.read_text() if anchor else ""
        headings = [
            re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-")
            for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings


def test_help_gives_the_defaults_that_a_stream_has(store):
    store.add("a", blobs(40))
    recipe, text = store.stream("a").recipe, " ".join(store.stream.__doc__.split())
    assert f"in `Stream.batches`. By default {recipe.epochs}." in text
    assert f"the task's last. By default {recipe.switch_probability}." in text
