"""Copies the README and all that it leads to into build/pages, so that links work in the site too.

A git host shows any file or folder, but a site only pages. So each linked file gets a page with
its text, and each linked folder one with its listing.
"""

import os
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build/pages"
IMAGES = {".png", ".svg"}
# Code comes first, so that what looks like a link in it is passed over.
LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:|#)([^)#\s]+)", re.DOTALL | re.MULTILINE)
UNLISTED = "---\nsearch:\n  exclude: true\n---\n\n"


def page_of(source: Path) -> Path:
    if source.is_dir():
        return source / "README.md"
    return source if source.suffix in {".md", *IMAGES} else source.with_name(f"{source.name}.md")


def listing(folder: Path) -> str:
    names = sorted(each.name for each in folder.iterdir() if each.suffix in {".py", ".yaml"})
    return "".join(f"- [`{name}`]({name})\n" for name in names)


def markdown_of(source: Path) -> str:
    if source.suffix == ".md":
        return source.read_text("utf-8")
    head = f"{UNLISTED}# `{source.relative_to(ROOT).as_posix()}`\n\n"
    if source.is_dir():
        return head + listing(source)
    return f"{head}````{source.suffix[1:]}\n{source.read_text('utf-8')}````\n"


def gather(source: Path) -> None:
    if page_of(source).exists():
        source = page_of(source)
    page = page_of(source)
    copy = PAGES / page.relative_to(ROOT)
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix in IMAGES:
        shutil.copy(source, copy)
        return

    def follow(link: re.Match[str]) -> str:
        if link[1] is None:
            return link[0]
        target = (page.parent / link[1]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            sys.exit(f"{page.relative_to(ROOT)} links to {link[1]}, which is not in the project.")
        gather(target)
        return f"]({Path(os.path.relpath(page_of(target), page.parent)).as_posix()}"

    copy.touch()  # pages link to each other in circles
    copy.write_text(LINK.sub(follow, markdown_of(source)), "utf-8")


if __name__ == "__main__":
    shutil.rmtree(PAGES, ignore_errors=True)
    for each in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        gather(each)
