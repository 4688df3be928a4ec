"""Reading the words of `fl audit` and `fl tune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.settings import registry
from fl.settings.reading import parse_assignments, read_arguments
from fl.settings.schema import affecting


def split_words(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Split the words into defenses and settings.

    The defenses come first, then optionally a cell's file, then assignments.
    """
    count = next((i for i, word in enumerate(words) if not _is_defense(word, i)), len(words))
    return [method_of("defense", word) for word in words[:count]], read_arguments(words[count:])


def method_of(role: str, word: str) -> Any:
    """Read a name, or a method with parameters such as `{name: lie, z: 2}`."""
    return parse_assignments([f"{role}={word}"])[role]


def changes_task(given: Mapping[str, Any]) -> bool:
    """Whether a setting is about more than the defense, or where and how cells run."""
    return any(k not in affecting("runtime") and not str(k).startswith("defense.") for k in given)


def names_built_in_attack(names: Sequence[str]) -> bool:
    return any((entry := registry.find("attack", name)) and not entry.plugin for name in names)


def no_defense(command: str, words: Sequence[str]) -> InputError:
    example = " ".join(["fl", command, "fedgram", *words[:1]])
    return InputError(f"Name the defense before the settings, as in: {example}")


def _is_defense(word: str, place: int) -> bool:
    if word.startswith(("[", "{")):
        return True
    path = Path(word)
    return "=" not in word and (place == 0 or not (path.suffix or "/" in word or path.is_file()))
