"""Settings as people write them: YAML files, and KEY=VALUE on the command line."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.tokens import ScalarToken

from fl.errors import InputError
from fl.settings.decoding import decode

MAX_YAML_BYTES = 2**20
_MAX_EXPANDED = 4 * MAX_YAML_BYTES
"""The most values and characters that aliases may make of a file."""
_MAX_DEPTH = 50

_TAG = "tag:yaml.org,2002:"

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_AROUND_KEY = re.compile(
    rf"^ *(- +)*(-|[\w.-]+:|[\w.-]+(?=.:))?{_ODD_SPACE}"
    rf"|^[^#\n{{]*\{{([^#\n]*[{{,])? *[\w.-]+:{_ODD_SPACE}",
    re.MULTILINE,
)
"""Finds an unusual space in the indentation, after a list's dash, or beside a key's colon."""


class _Constructor(SafeConstructor):
    """ruamel.yaml's safe YAML 1.2, with our checks before any alias is expanded."""

    def construct_document(self, node: Node) -> Any:
        _check(node, {}, 0)
        return super().construct_document(node)

    def construct_text(self, node: Node) -> str:
        # JSON, which is YAML too, escapes a character such as an emoji as two halves.
        return self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


# No setting is a date, so a name such as 2024-05-01 stays text. So does the "value" tag, `=`.
for _tag in ("str", "timestamp", "value"):
    _Constructor.add_constructor(_TAG + _tag, _Constructor.construct_text)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def _check(node: Node, known: dict[Node, tuple[int, int] | None], depth: int) -> tuple[int, int]:
    """Refuse missing values, and aliases that expand without end or beyond the limits.

    Return the node's size and height with its aliases written out. `known` has these for the
    nodes that are done, and None for those that are being checked.
    """
    if isinstance(node, ScalarNode):
        return 1 + len(node.value), 0
    if node not in known and depth <= _MAX_DEPTH:
        known[node] = None
        measures = [_check(part, known, depth + 1) for part in _children(node)]
        known[node] = (
            1 + sum(size for size, _ in measures),
            1 + max((height for _, height in measures), default=0),
        )
    measured = known.get(node, (0, 0))
    if measured is None:
        raise _fault("this value holds an alias of itself", node)
    size, height = measured
    if depth + height > _MAX_DEPTH:
        raise _fault(f"values are nested more than {_MAX_DEPTH} deep", node)
    if size > _MAX_EXPANDED:
        raise _fault("with its aliases written out, this value is above the limit of 4 MiB", node)
    return measured


def _children(node: Node) -> list[Node]:
    """Return the items of a list, or the keys and values of a mapping, if none is faulty."""
    if not isinstance(node, MappingNode):
        for item in filter(_is_blank, node.value):
            raise _fault("a list item has no value", item)
        return node.value
    # ruamel.yaml refuses a repeated key too, but not in a mapping that has a merge key (<<).
    lines: dict[str, int] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise _fault("a key must be a name", key)
        if key.value in lines:
            raise _fault(f"'{key.value}' is given twice (first on line {lines[key.value]})", key)
        if _is_blank(value):
            raise _fault(f"'{key.value}' has no value", key)
        lines[key.value] = key.start_mark.line + 1
    return [part for pair in node.value for part in pair]


def _is_blank(node: Node) -> bool:
    return node.tag == _TAG + "null" and node.value == ""


def _fault(problem: str, node: Node) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Return a file's top-level mapping. A repeated key or a missing value is an error."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{path} is too large for settings: the limit is 1 MiB.")
    text, _ = decode(content)
    _check_spaces(text, path)
    values = _parse(text, str(path))
    if values is None:
        raise InputError(f"{path} is empty.")
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold `key: value` lines, with a space after the colon.")
    return values


def _check_spaces(text: str, path: Path) -> None:
    """Text pasted from a web page often has no-break spaces, which YAML reads as letters.

    In a comment or a sentence they do no harm, so only those around a key are refused.
    """
    if not re.search(_ODD_SPACE, text):
        return
    sentences = []
    with suppress(YAMLError):
        for token in _yaml().scan(text):
            if isinstance(token, ScalarToken) and not token.plain:
                sentences.append(range(token.start_mark.index, token.end_mark.index))
    for found in _AROUND_KEY.finditer(text):
        at = found.end() - 1
        if not any(at in sentence for sentence in sentences):
            line = text.count("\n", 0, at) + 1
            raise InputError(
                f"{path}, line {line}: there is a non-breaking or other unusual space "
                f"(U+{ord(text[at]):04X}) where YAML takes only a plain one. Type it again."
            )


def _parse(text: str, source: str) -> Any:
    try:
        return _yaml().load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "YAML takes spaces here, not a tab"
        raise InputError(f"{source}, line {line}: {problem}.") from None
    except (YAMLError, ValueError, KeyError, RecursionError) as error:
        raise InputError(f"{source} is not YAML: {str(error).splitlines()[0]}.") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `["lr=1e-3", "defense=[a, b]"]` into a mapping. Values are read as in a file."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"Expected KEY=VALUE, not '{assignment}'.")
        if not text:
            raise InputError(f"The setting '{key}' has no value.")
        if key in values:
            raise InputError(f"The setting '{key}' is given twice.")
        # Anything else, such as a path with a colon or a hash in it, is text as it stands.
        typed = text[0] in "[{'\"" or re.fullmatch(r"[\w.+~-]*[\w~.]", text)
        values[key] = _parse(text, f"'{assignment}'") if typed else text
    return values


def plain(value: Any) -> Any:
    """Replace the arrays and numbers of NumPy, pandas and PyTorch by Python's own."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def read_arguments(words: Iterable[str]) -> dict[str, Any]:
    """Read a command's `[CELL.yaml] [KEY=VALUE]...`. The assignments override the file."""
    rest = list(words)
    # Unlike Path.is_file, this takes an assignment that is too long for a file name.
    if not rest or ("=" in rest[0] and not os.path.isfile(rest[0])):  # noqa: PTH113
        return parse_assignments(rest)
    given = read_yaml(rest[0])
    if given.keys() & {"settings", "grid", "grids"}:
        raise InputError(
            f"{rest[0]} is a study, not one cell. Run it with "
            f"`snakemake --cores all --config study={rest[0]}`."
        )
    return given | parse_assignments(rest[1:])
