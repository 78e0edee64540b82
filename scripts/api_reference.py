"""Print the API reference, from the docstrings of the public names."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import bmc_pymc


def signature(function: Any) -> str:
    """Without annotations, which would double its length."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    # A module's repr holds its path.
    return re.sub(r"<module '(\w+)'[^>]*>", r"\1", str(inspect.Signature(plain)))


def entry(name: str, member: Any) -> Iterator[str]:
    is_class = inspect.isclass(member)
    yield f"### `{name}`"
    if not is_class or member.__module__.startswith("bmc_pymc.cosmology"):
        yield f"```py\n{name}{signature(member)}\n```"
    yield (inspect.getdoc(member) or "").replace("``", "`")
    if not is_class or issubclass(member, Exception):
        return
    if dataclasses.is_dataclass(member):
        yield (
            "Fields: "
            + ", ".join(f"`{f.name}`" for f in dataclasses.fields(member) if f.name[0] != "_")
            + "."
        )
    lines = []
    for key, value in inspect.getmembers(member):
        if key[0] != "_" and (inspect.isroutine(value) or isinstance(value, property | cached_property)):
            call = "" if isinstance(value, property | cached_property) else signature(value)
            summary = " ".join((inspect.getdoc(value) or "").replace("``", "`").split())
            lines.append(f"- `{key}{call}`" + (f": {summary}" if summary else ""))
    if lines:
        yield "\n".join(lines)


def section(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        if callable(member := getattr(module, name)):
            yield from entry(name, member)


if __name__ == "__main__":
    heading = ["# API reference", "Made from the docstrings by `make docs`."]
    print("\n\n".join([*heading, *section(bmc_pymc), *section(bmc_pymc.cosmology)]))
