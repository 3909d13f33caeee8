"""A Sphinx extension that makes the reference, and warns of each public name with no comment."""

import inspect
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging

log = logging.getLogger(__name__)

# The headers that the C++ page starts with. The others follow by name.
FIRST_HEADERS = ["<faro/communicator.hpp>", "<faro/shuffle.hpp>", "<faro/table.hpp>"]


def run_doxygen(app: Any, config: Any) -> None:
    app.doctreedir.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"DOXYGEN_OUTPUT": str(app.doctreedir)}
    subprocess.run(
        ["doxygen", app.confdir / "Doxyfile"], cwd=app.srcdir, env=environment, check=True
    )
    config.breathe_projects = {"faro": str(app.doctreedir / "xml")}


def compounds(app: Any) -> Iterator[Element]:
    """Doxygen's files, groups, namespaces and public classes."""
    for file in sorted((app.doctreedir / "xml").glob("*.xml")):
        for compound in ElementTree.parse(file).findall("compounddef"):
            if compound.get("prot", "public") == "public":
                yield compound


def place(element: Element) -> tuple[str, int]:
    location = element.findall("location")[0]
    return location.attrib["file"], int(location.get("line", 0))


def has_comment(element: Element) -> bool:
    parts = element.findall("briefdescription") + element.findall("detaileddescription")
    return any(text.strip() for part in parts for text in part.itertext())


def report(name: str | None, location: str | None = None) -> None:
    log.warning(f"the public name {name} has no documentation", location=location)


def check_headers(app: Any) -> None:
    """An overload may share the comment above it. Destructors and assignments need none."""
    for compound in compounds(app):
        if compound.get("kind") in ("class", "struct", "union") and not has_comment(compound):
            report(compound.findtext("compoundname"), "{}:{}".format(*place(compound)))
        previous = None
        for member in sorted(compound.findall("*/memberdef[@prot='public']"), key=place):
            name, location = member.findtext("name", ""), "{}:{}".format(*place(member))
            if compound.get("kind") == "file":
                if not member.attrib["id"].startswith("group_"):
                    log.warning(f"{name} is in no namespace and no @defgroup", location=location)
                continue
            exempt = name in (previous, "operator=") or name.startswith("~")
            if not (exempt or member.get("kind") == "friend" or has_comment(member)):
                report(name, location)
            for value in member.findall("enumvalue"):
                if not has_comment(value):
                    report(value.findtext("name"), location)
            previous = name


def check_docstring(_app: Any, domain: str, _kind: str, content: Any) -> None:
    signature = content.parent[0]
    # The content of a class also holds its members.
    has_text = any(child.tagname == "paragraph" for child in content)
    if domain == "py" and not has_text and not signature["fullname"].endswith("__"):
        report(f"{signature['module']}.{signature['fullname']}")


def cpp_sections(app: Any) -> dict[str, str]:
    """A section for each header, with its names in their order there."""
    public = {compound.get("id"): compound for compound in compounds(app)}
    entries = []
    for namespace in (one for one in public.values() if one.get("kind") == "namespace"):
        for inner in namespace.findall("innerclass[@prot='public']"):
            compound = public[inner.get("refid")]
            entries.append((place(compound), f"{compound.get('kind')}:: {inner.text}"))
        for member in namespace.findall("*/memberdef"):
            name = f"{namespace.findtext('compoundname')}::{member.findtext('name')}"
            arguments = member.findtext("argsstring", "")
            entries.append((place(member), f"{member.get('kind')}:: {name}{arguments}"))
    sections = defaultdict(str, dict.fromkeys(FIRST_HEADERS, ""))
    for (file, _), directive in sorted(entries):
        sections[f"<faro/{Path(file).name}>"] += f".. doxygen{directive}\n"
    return sections


def c_sections(app: Any) -> dict[str, str]:
    """A section for each @defgroup of the header."""
    groups = [one for one in compounds(app) if one.get("kind") == "group"]
    groups.sort(key=lambda group: place(group.findall("*/memberdef")[0]))
    return {
        group.findtext("title", ""): "".join(
            f".. doxygengroup:: {group.findtext('compoundname')}\n   :{part}-only:\n   :no-title:\n"
            for part in ("desc", "content")
        )
        for group in groups
    }


def python_sections(_app: Any) -> dict[str, str]:
    import faro

    # The classes claim "faro" as their module, so autodoc seeks their attributes' docstrings there.
    package = ModuleAnalyzer.for_module("faro").find_attr_docs()
    for file in Path(faro.__file__).parent.glob("_[a-z]*.py"):
        package.update(ModuleAnalyzer.for_file(file, f"faro.{file.stem}").find_attr_docs())
    sections = dict.fromkeys(["Functions", "Classes", "Exceptions"], "")
    for name in sorted(faro.__all__, key=lambda name: name != "Error"):
        value = getattr(faro, name)
        if not inspect.isclass(value):
            sections["Functions"] += f".. autofunction:: {name}\n"
        elif issubclass(value, Exception):
            sections["Exceptions"] += f".. autoexception:: {name}\n"
        else:
            sections["Classes"] += f".. autoclass:: {name}\n   :inherited-members:\n"
    return sections | {name: f".. automodule:: {name}\n" for name in ("faro.dask", "faro.torch")}


def add_sections(app: Any, page: str, source: list[str]) -> None:
    """Fills the pages of the reference, so that no list of names is kept by hand."""
    makers = {"cpp": cpp_sections, "c": c_sections, "python": python_sections}
    if make := makers.get(page.removeprefix("docs/reference/")):
        for title, text in make(app).items():
            source[0] += f"\n{title}\n{'-' * len(title)}\n\n{text}"


def hide_private_constructor(_app: Any, kind: str, *rest: Any) -> tuple[str, None] | None:
    """A class that takes an object of the extension module is made only by faro."""
    signature = rest[-2] or ""
    return ("", None) if kind == "class" and "_core." in signature else None


def shorten_search(app: Any) -> None:
    """Sphinx would list every overload of a C or C++ function, and every parameter of each."""
    for name in ("c", "cpp"):
        domain = app.env.domains[name]
        found = {one[1]: one for one in domain.get_objects() if not one[2].endswith("Param")}
        domain.get_objects = found.values


def setup(app: Any) -> None:
    app.connect("config-inited", run_doxygen)
    app.connect("builder-inited", check_headers)
    app.connect("source-read", add_sections)
    app.connect("object-description-transform", check_docstring)
    app.connect("autodoc-process-signature", hide_private_constructor)
    app.connect("write-started", lambda app, _builder: shorten_search(app))
