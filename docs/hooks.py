"""Lets one link work both in the repository and on the site.

Links are written for the repository. A file outside docs/ that a page links to, such as a table in
results/ or a source file, is added to the site, and the link is pointed at that copy.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
HOME = "README.md"
# The target of a relative link, without its anchor
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
PICTURES = {".png"}


def on_files(files, config):
    waiting = [HOME, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    seen = set()
    while waiting:
        path = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        if path.endswith(".md"):
            waiting += [_target(path, link) for link in LINK.findall(_text(path))]
        if replaced := files.get_file_from_path(_on_site(path)):
            files.remove(replaced)
        files.append(File.generated(config, _on_site(path), content=_content(path)))
    return files


def _content(path):
    suffix = Path(path).suffix
    if suffix in PICTURES:
        return (ROOT / path).read_bytes()
    if suffix != ".md":
        return f"# `{path}`\n\n````{suffix.lstrip('.')}\n{_text(path)}````\n"
    folder = posixpath.dirname(_on_site(path)) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(_on_site(_target(path, link[0])), folder), _text(path)
    )


def _on_site(path):
    if path == HOME:
        return "index.md"
    is_shown_as_it_is = Path(path).suffix in {".md", *PICTURES}
    return path.removeprefix("docs/") + ("" if is_shown_as_it_is else ".md")


def _target(page, link):
    path = posixpath.normpath(posixpath.join(posixpath.dirname(page), link))
    if not (ROOT / path).is_file():
        raise PluginError(f"{page} links to {link}, which is not a file in the repository")
    return path


def _text(path):
    return (ROOT / path).read_text("utf-8")
