"""Finding the user's own modules that a file imports, without running any of them."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

_IMPORTERS = ("import_module", "__import__")


def own_modules(file: Path) -> dict[str, Path]:
    """By name, those that it imports anywhere in its code, and those that they import."""
    found: dict[str, Path] = {}
    waiting = [(file, "")]
    while waiting:
        path, package = waiting.pop()
        for level, name in _imports(path.read_bytes()):
            if level:
                above = package.split(".")[: max(0, package.count(".") + 2 - level)]
                modules = _along(name, [str(path.parents[level - 1])], ".".join(above))
            else:
                modules = _along(name, None, "")
            for full, module in modules:
                if module != file and module not in found.values():
                    found[full] = module
                    is_package = module.name == "__init__.py"
                    waiting.append((module, full if is_package else full.rpartition(".")[0]))
    return found


@lru_cache(maxsize=1024)
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each with its number of leading dots. In `from a import b`, b may be a module."""
    found = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names):
                    found += [(0, alias.name) for alias in names]
                case ast.ImportFrom(module, names, level):
                    found += [(level, f"{module or ''}.{a.name}".lstrip(".")) for a in names]
                case ast.Call(
                    ast.Name(called) | ast.Attribute(_, called), [ast.Constant(name), *_]
                ):
                    found += [(0, name)] if called in _IMPORTERS and isinstance(name, str) else []
    return found


def _along(name: str, folders: list[str] | None, package: str) -> Iterator[tuple[str, Path]]:
    """The user's files that importing the dotted name runs."""
    for part in name.split("."):
        if folders is not None:
            spec = PathFinder.find_spec(part, folders)
        elif part == "fl" or part in sys.stdlib_module_names or not part.isidentifier():
            return
        else:
            try:
                spec = find_spec(part)
            except ValueError:  # It is loaded, and has no file.
                return
        if spec is None or (spec.origin and _is_installed(Path(spec.origin))):
            return
        package = f"{package}.{part}".lstrip(".")
        if spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
            yield package, Path(spec.origin).resolve()
        folders = list(spec.submodule_search_locations or ())


def _is_installed(file: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or file.is_relative_to(sysconfig.get_path("stdlib"))
