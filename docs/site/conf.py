"""Sphinx's settings for ./dev docs. The source folder is the repository, and README.md is home."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

sys.path.insert(0, str(Path(__file__).parent))
# The site must not need PyTorch's 5 GB. faro.torch reads the version, so autodoc's mock cannot do.
sys.modules["torch"] = MagicMock(__version__="99.0")
sys.modules["torch.distributed"] = sys.modules["faro.torch._backend"] = MagicMock()

project = "faro"
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference"]
root_doc = "README"
include_patterns = ["README.md", "docs/**", "examples/README.md"]
# So that Sphinx does not walk through the builds.
exclude_patterns = ["build*", ".*"]
# The same anchors as on GitHub, which also makes MyST check the links to them.
myst_heading_anchors = 4
highlight_language = "none"
smartquotes = False

breathe_default_project = "faro"
breathe_default_members = ("members", "undoc-members")
breathe_domain_by_extension = {"h": "c"}
breathe_show_include = False
breathe_show_enumvalue_initializer = True

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "special-members": "__iter__, __len__",
}
autodoc_member_order = "bysource"
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 140
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "faro"
html_copy_source = False
html_show_copyright = False
# Summaries need a web server, and the site must also work from its folder.
html_show_search_summary = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]


def add_contents(_app: Any, name: str, source: list[str]) -> None:
    """Makes the sidebar from the README's list of pages. Sphinx warns of a page that it lacks."""
    if name != root_doc:
        return
    for group in source[0].partition("\n## Manual\n")[2].split("\n\n"):
        if pages := re.findall(r"^\| \[(.+?)\]\((.+?)\)", group, re.MULTILINE):
            caption = group.split("|")[1].strip()
            entries = "".join(f"{title} <{path}>\n" for title, path in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def add_index(app: Any, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Any) -> None:
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
