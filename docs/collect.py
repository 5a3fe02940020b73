"""Collects the manual's pages and the generated reference in the folder that Zensical builds."""

import re
import shutil

import reference
from reference import ROOT

FOLDER = ROOT / "build/manual"


def main():
    pages = {path: path.name for path in ROOT.glob("docs/*.md")}
    pages[ROOT / "README.md"] = "index.md"
    pages[ROOT / "CONTRIBUTING.md"] = "CONTRIBUTING.md"
    # A link to a source file leads to that file's docstring in the reference.
    targets = {path: f"reference/{target}" for path, target in reference.link_targets().items()}
    targets |= pages | {ROOT / "LICENSE": "licence.md"}
    targets |= {path: f"pictures/{path.name}" for path in ROOT.glob("docs/pictures/*")}

    shutil.rmtree(FOLDER, ignore_errors=True)
    shutil.copytree(ROOT / "docs/pictures", FOLDER / "pictures")
    shutil.copy(ROOT / "docs/style.css", FOLDER)
    (FOLDER / "reference").mkdir()
    texts = {name: with_site_links(path, targets) for path, name in pages.items()}
    texts["licence.md"] = "# Licence\n\n" + (ROOT / "LICENSE").read_text("utf-8")
    texts |= {f"reference/{name}": text for name, text in reference.pages().items()}
    for name, text in texts.items():
        (FOLDER / name).write_text(text, "utf-8")


def with_site_links(page, targets):
    """Returns a page's text, with its links to the repository's files replaced by `targets`."""

    def replace(link):
        path = (page.parent / link[0]).resolve()
        if path not in targets:
            raise SystemExit(f"{page.name} links to {link[0]}, which is not on the site.")
        return targets[path]

    text = re.sub(r"<!-- .*? -->", "", page.read_text("utf-8"))  # These are for publish.py.
    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", replace, text)


if __name__ == "__main__":
    main()
