"""Lays the site out like the repository, so that a relative link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "examples/*.md", "agents/*/*/README.md")
RELATIVE_LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the pages, and every file that a page links to."""
    pages = [page for pattern in PAGES for page in ROOT.glob(pattern)]
    paths = set(pages)
    for page in pages:
        targets = [(page.parent / link).resolve() for link in RELATIVE_LINK.findall(page.read_text("utf-8"))]
        paths.update(target for target in targets if target.is_file())
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(paths)
    ]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files(theme + ours)
