"""Loading users' own attacks, defenses, models and data sets, and telling when they change."""

import ast
import hashlib
import inspect
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from fl.errors import InputError
from fl.settings.imports import own_modules
from fl.streams import global_generators

ENTRY_POINTS = "fl.plugins"
_EMPTY = ("None", "[]")

_loaded: dict[Path, tuple[str, bool]] = {}
"""For each file given to `load_plugins`: its latest digest, and whether it ran without error."""
_earlier: set[Path] = set()
"""Those that only an earlier `fl.run` or `fl.sweep` named. They give up their names on demand."""
_code_digests: dict[str, str] = {}
"""The digest of a file's code, by the digest of its text."""
_imported: dict[Path, dict[Path, int | None]] = {}
"""For each of the `_loaded` files, the `_stamp` of each of the user's modules that it imports."""
user_files: set[Path] = set()
"""The files that have registered something, and the user's own modules that they import."""
_STARTED = time.time_ns()
_refusing = False
call = 0
"""Counts the calls that plan or train. Between two, a file that a plugin reads may have changed."""


class PluginError(InputError):
    """A file in `plugins` is absent or does not run."""


class CannotPlan(Exception):
    """A command that only reads results cannot plan this study again. The study is not at fault."""


class Module(NamedTuple):
    name: str
    file: Path
    digest: str
    """Of its code."""


@dataclass(frozen=True)
class Origin:
    file: Path | None
    """None in a notebook or at the prompt."""
    digest: str
    """Of the text, so that any edit is loaded."""
    definition: str
    """The name of the class or function."""
    modules: tuple[Module, ...] = ()
    """The user's own that the file imports, as they were when it ran."""

    @property
    def name(self) -> str:
        return self.file.name if self.file else "__main__"

    def yields_to(self, other: "Origin | None") -> bool:
        """Whether `other` is this definition again: a rerun notebook cell or a reloaded file."""
        if other is None or other.file != self.file:
            return False
        return other.definition == self.definition or other.digest != self.digest


def origin_of(value: Any, module: dict[str, Any]) -> Origin:
    """The origin of `value`, which the module with these globals is registering."""
    definition = getattr(value, "__qualname__", type(value).__name__)
    file = Path(module.get("__file__", "")).resolve()
    if file.is_file():
        modules = [Module(name, at, code_digest(at)) for name, at in own_modules(file).items()]
        user_files.update([file], (one.file for one in modules))
        return Origin(file, _note_code(file.read_bytes()), definition, tuple(modules))
    return Origin(None, _digest("\n".join(_behaviour(value)).encode()), definition)


def code_digest(file: Path) -> str:
    """A digest of what the file does: comments, docstrings and layout are no part of it."""
    return digest_of_code(file.read_bytes())


def digest_of_code(source: bytes) -> str:
    return _code_digests[_note_code(source)]


def by_code(version: str) -> str:
    """A plugin's version, `1+digest`, with the digest of its code in place of that of its text.

    Release 0.1.0 stored the latter. It can be translated once that very text has been read.
    """
    number, plus, digest = version.partition("+")
    return number + plus + _code_digests.get(digest, digest)


def is_named(origin: Origin) -> bool:
    """Whether it comes from a file in `plugins`, and not from an import."""
    return origin.file in _loaded


def begin_call() -> None:
    """Let the plugins that are named from now on take the names of those loaded so far."""
    _earlier.update(_loaded)
    read_afresh()


def read_afresh() -> None:
    """Forget what plugins' data sets and models were, since only running them tells."""
    global call
    call += 1


def give_way(origin: Origin) -> bool:
    """Unload the origin's file if only an earlier call named it."""
    if origin.file not in _earlier or origin.file not in _loaded:
        return False
    _loaded[origin.file] = (origin.digest, False)
    return True


@contextmanager
def unloaded() -> Iterator[None]:
    """Set the loaded files aside for a while, and afterwards forget those loaded meanwhile."""
    before = dict(_loaded)
    _loaded.update({path: (digest, False) for path, (digest, _) in before.items()})
    try:
        yield
    finally:
        _loaded.clear()
        _loaded.update(before)


@contextmanager
def refusing() -> Iterator[None]:
    """Inside, naming a plugin raises `CannotPlan`."""
    global _refusing
    _refusing = True
    try:
        yield
    finally:
        _refusing = False


def is_current(origin: Origin) -> bool:
    """False once the file has been edited and loaded again, or has failed to load."""
    return origin.file not in _loaded or _loaded[origin.file] == (origin.digest, True)


def load_plugins(paths: Iterable[str | Path]) -> None:
    """Run each file, unless it has run with its present content and that of its own modules."""
    for given in paths:
        if _refusing:
            raise CannotPlan("Only running it can tell what its file asks for now: it has plugins.")
        path = Path(given).resolve()
        try:
            source = path.read_bytes()
        except OSError as error:
            raise PluginError(f"Cannot read the plugin {given}: {error.strerror}.") from None
        digest = _digest(source)
        _earlier.discard(path)
        edited = any(_stamp(file) != was for file, was in _imported.get(path, {}).items())
        if _loaded.get(path) == (digest, True) and not edited:
            continue
        _forget_edited(own_modules(path), _imported.get(path, {}))
        # Not through import: its bytecode cache misses an edit within one second of the last.
        module = ModuleType(f"fl_plugin_{_digest(bytes(path))}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        _loaded[path] = (digest, True)
        try:
            with global_generators(seed=0):  # Every process must get the same from what it draws.
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            _loaded[path] = (digest, False)
            if isinstance(error, KeyboardInterrupt):
                raise
            raise PluginError(f"Plugin {given}: {described(error, path.name)}") from error
        finally:
            _imported[path] = {file: _stamp(file) for file in own_modules(path).values()}


def _stamp(file: Path) -> int | None:
    return file.stat().st_ctime_ns if file.exists() else None


def _forget_edited(modules: dict[str, Path], seen: dict[Path, int | None]) -> None:
    """If one of a plugin's modules may be newer than Python's copy, all are imported afresh."""
    stamps = {file: _stamp(file) or 0 for file in modules.values()}
    edited = any(now != seen[f] if f in seen else now > _STARTED for f, now in stamps.items())
    for name, file in modules.items():
        if edited:
            sys.modules.pop(name, None)
        # The bytecode cache knows a file by its size and the second of its last change.
        cached = Path(cache_from_source(str(file)))
        with suppress(OSError):
            if cached.stat().st_mtime_ns <= stamps[file]:
                cached.unlink()


@cache
def load_installed() -> None:
    """Import the modules that installed packages name under the entry point `fl.plugins`."""
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS):
        try:
            point.load()
        except Exception as error:
            problem = described(error, f"{point.module.rpartition('.')[2]}.py")
            raise InputError(f"Installed plugin {point.name} ({point.value}): {problem}") from error


def described(error: BaseException, file: str) -> str:
    """What went wrong in a plugin, and on which line of the file of that name."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == file]
    return f"line {lines[-1]}: {text}" if lines else text


def _digest(content: bytes) -> str:
    """The same whichever line endings git checks a file out with."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _note_code(source: bytes) -> str:
    """Returns the digest of the text, and keeps that of the code."""
    text = _digest(source)
    if text not in _code_digests:
        try:
            _code_digests[text] = _digest(_syntax(ast.parse(source)).encode())
        except (SyntaxError, ValueError, RecursionError):
            _code_digests[text] = text
    return text


def _syntax(node: Any) -> str:
    """Like `ast.dump`, but without the empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return f"[{','.join(_syntax(item) for item in node if not _does_nothing(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: _syntax(value) for name, value in ast.iter_fields(node) if name != "kind"}
    filled = (f"{name}={text}" for name, text in sorted(fields.items()) if text not in _EMPTY)
    return f"{type(node).__name__}({','.join(filled)})"


def _does_nothing(node: Any) -> bool:
    """A docstring, or a statement that only holds a place."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _behaviour(value: Any) -> Iterator[str]:
    """Text that changes with a definition that has no file: its bytecode and constants."""
    if isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        for constant in value.co_consts:
            yield from _behaviour(constant)
    elif inspect.isfunction(value):
        yield from _behaviour(value.__code__)
        yield from _behaviour(value.__defaults__)
    elif isinstance(value, classmethod | staticmethod):
        yield from _behaviour(value.__func__)
    elif isinstance(value, type):
        for part in (part for part in value.__mro__ if part.__module__ == value.__module__):
            for name, member in vars(part).items():
                if inspect.isfunction(member) or not name.startswith("__"):
                    yield from _behaviour(member)
        for field in getattr(value, "model_fields", {}).values():
            yield from _behaviour(field.default)
    elif isinstance(value, frozenset):
        yield str(sorted(map(repr, value)))
    elif isinstance(value, str | bytes | int | float | tuple | list):
        yield repr(value)
