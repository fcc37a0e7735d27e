"""Finds the agent that `FILE.py[:name]` or `module[:name]` stands for."""

import importlib
import importlib.util
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from depute import Agent

T = TypeVar("T")


class Target(NamedTuple):
    """A file or module, and the name of the agent in it if one was given."""

    source: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Target":
        source, _, name = text.rpartition(":")
        # A colon may also belong to the path, as in C:\agents\hello.py.
        target = cls(source, name) if source and name.isidentifier() else cls(text, "")
        if target.is_file and not Path(target.source).is_file():
            raise SetupError(f"There is no file {target.source}; give FILE.py or a module's name.")
        return target

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py") or not all(map(str.isidentifier, self.source.split(".")))

    @property
    def folder(self) -> Path:
        """Where the target's own imports are looked for."""
        return Path(self.source).resolve().parent if self.is_file else Path.cwd()

    def load(self) -> "Agent":
        """Runs the user's code. An exception in it passes through, with its traceback."""
        from depute import Agent

        return self.find(Agent, "agent", "name, description")

    def find(self, kind: type[T], noun: str, arguments: str = "") -> T:
        """Runs the user's code, and gives the one object of a class in it."""
        sys.path.insert(0, str(self.folder))
        module = _run_file(Path(self.source).resolve()) if self.is_file else _import(self.source)
        found = {name: each for name, each in vars(module).items() if isinstance(each, kind)}
        if not found:
            raise SetupError(
                f"There is no {noun} in {self.source}; "
                f"add `{noun} = {kind.__name__}({arguments})` at its top level."
            )
        names = ", ".join(found)
        if self.name and self.name not in found:
            raise SetupError(f"There is no {noun} `{self.name}` in {self.source}, only {names}.")
        first = next(iter(found))
        if not self.name and any(each is not found[first] for each in found.values()):
            raise SetupError(
                f"There are several {re.sub('y$', 'ie', noun)}s in {self.source} ({names}); "
                f"choose one, as in {self.source}:{first}."
            )
        return found[self.name or first]


def _run_file(path: Path) -> ModuleType:
    # A file called email.py must not take the place of the module that the server uses.
    name = f"_served_{path.stem}" if path.stem in sys.modules else path.stem
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise SetupError(
            f"There is no module {name} in this folder or environment; give FILE.py or install it."
        ) from None
