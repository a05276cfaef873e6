"""Reads a description and its parameters' from a docstring in the Google, NumPy or Sphinx style."""

from __future__ import annotations

import inspect
import re

_PARAMETERS = "args|arguments|parameters|params|keyword args|keyword arguments|attributes"
_OTHERS = "returns|return|yields|raises|examples?|notes?"
_HEADING = re.compile(rf"^(?:({_PARAMETERS})|{_OTHERS})(?::|\n-{{3,}})[ \t]*$", re.I | re.M)
_SPHINX = re.compile(r"^:(\w+)(?: +(?:[^:\n]* )?(\w+))?:(.*(?:\n[ \t]+.*)*)", re.M)
_ENTRY = re.compile(r"(\w+) *(?:\([^)]*\))? *(?::(.*))?")


def parse(doc: str | None) -> tuple[str, dict[str, str]]:
    """Return the text without its list of parameters, and what that list says of each."""
    doc = inspect.cleandoc(doc or "")
    parameters = {m[2]: " ".join(m[3].split()) for m in _SPHINX.finditer(doc) if m[1] == "param" and m[2]}
    doc = _SPHINX.sub("", doc)
    headings = list(_HEADING.finditer(doc))
    ends = [*(h.start() for h in headings), len(doc)]
    kept = [doc[: ends[0]]]
    for heading, end in zip(headings, ends[1:], strict=True):
        if heading[1]:
            kept.append(_read_entries(doc[heading.end() : end], heading[0].rstrip()[-1] == "-", parameters))
        else:
            kept.append(doc[heading.start() : end])
    return "".join(kept).strip(), parameters


def _read_entries(section: str, numpy: bool, parameters: dict[str, str]) -> str:
    """Add a section's entries to `parameters`, and return the prose that follows them."""
    lines = section.splitlines(keepends=True)
    margin, name = None, ""
    for i, line in enumerate(lines):
        if not line.strip():
            continue
        indent = len(line) - len(line.lstrip())
        margin = indent if margin is None else margin
        if indent < margin:
            return "".join(lines[i:])
        if indent == margin and (entry := _ENTRY.fullmatch(line.strip())):
            name = entry[1]
            parameters[name] = "" if numpy else (entry[2] or "").strip()
        elif name:
            parameters[name] = f"{parameters[name]} {line.strip()}".strip()
    return ""
