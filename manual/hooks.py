"""MkDocs hooks, which make the site show what the plain files show."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([\w./-]+)\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for each file outside `docs/` that the manual links to, such as an example."""
    texts = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md")]
    for name in sorted({name for text in texts for name in LINK_OUT_OF_DOCS.findall(text)}):
        path = ROOT / name
        shown = sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
        content = "\n".join(["---\nsearch:\n  exclude: true\n---", f"# {name}", *map(_listing, shown)])
        files.append(File.generated(config, _page_for(name), content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if "/" in page.file.src_uri:
        return markdown
    return LINK_OUT_OF_DOCS.sub(lambda link: f"]({_page_for(link[1])})", markdown)


def on_page_content(html: str, **_: object) -> str:
    """Drop the backslash that a table needs before a `|` in code. GitHub does so, and Python-Markdown does not."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)


def _page_for(name: str) -> str:
    return f"source/{name.rstrip('/')}.md"


def _listing(path: Path) -> str:
    return f'````{path.suffix[1:] or "text"} title="{path.name}"\n{path.read_text(encoding="utf-8")}\n````'
