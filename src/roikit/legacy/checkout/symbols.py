"""The symbolic values of `values.Reader`: unknowns, imports, functions and classes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Unknown:
    """A value that only running the code would tell, and where it comes from."""

    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


@dataclass(frozen=True)
class Import:
    """A dotted name that a file in `folder` imports. It is looked up when it is used."""

    name: str
    folder: Path


@dataclass(eq=False)
class Scope:
    """The variables of a module, a class body or a call."""

    file: Path
    names: dict[str, Any] = field(default_factory=dict)
    parent: "Scope | None" = None
    method: "Function | None" = None  # if this is a method's call

    def chain(self) -> Iterator["Scope"]:
        yield self
        yield from self.parent.chain() if self.parent else ()


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    owner: "Class | None" = None
    instance: "Instance | None" = None  # that it is bound to

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")


@dataclass(eq=False)
class Class:
    name: str
    bases: list["Class"]
    scope: Scope

    def lineage(self) -> Iterator["Class"]:
        yield self
        for base in self.bases:
            yield from base.lineage()


@dataclass(eq=False)
class Instance:
    cls: Class
    args: list[Any] = field(default_factory=list)  # of its constructor
    kwargs: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
