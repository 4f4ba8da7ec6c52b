"""MkDocs' hooks. They fill in the reference, and keep links working that leave docs/.

The pages are written to be read in the repository, so they link to the README, to examples and to
source files. Each of those becomes a page of the site too.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from scripts.manual import references

ROOT = Path(__file__).resolve().parents[2]
# By their paths in the site.
ROOT_PAGES = {"index.md": "README.md"} | {
    name: name for name in ["CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"]
}
# A block or a span of code, which is left alone, or a link's path within the repository.
_LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|(?<=\]\()(?P<path>[\w./-]+)(?=[#)])")
_LANGUAGES = {".h": "cpp", ".cc": "cpp", ".py": "python", ".proto": "protobuf", ".yaml": "yaml"}


def _in_repository(page: str, link: str) -> str:
    source = ROOT_PAGES.get(page, f"docs/{page}")
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _in_site(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    of_root = {source: page for page, source in ROOT_PAGES.items()}
    # MkDocs leaves out names that start with a dot.
    return of_root.get(path, f"source/{path.removeprefix('.')}.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page, source in ROOT_PAGES.items():
        files.append(File.generated(config, page, content=(ROOT / source).read_text()))
    linked = {
        _in_repository(page.src_uri, link["path"])
        for page in files.documentation_pages()
        for link in _LINK.finditer(page.content_string)
        if link["path"]
    }
    for path in sorted(linked):
        # MkDocs reports the link to a file that doesn't exist.
        if _in_site(path).startswith("source/") and (ROOT / path).is_file():
            language = _LANGUAGES.get(Path(path).suffix, "text")
            listing = f"# `{path}`\n\n````{language}\n{(ROOT / path).read_text()}````\n"
            files.append(File.generated(config, _in_site(path), content=listing))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    own = page.file.src_uri
    if own.startswith("source/"):
        return markdown

    def moved(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = _in_site(_in_repository(own, link["path"]))
        return posixpath.relpath(target, posixpath.dirname(own) or ".")

    return re.sub(
        r"<!-- generated: (\w+) -->",
        lambda mark: references.GENERATORS[mark[1]](),
        _LINK.sub(moved, markdown),
    )
