"""Names such as `hf:OWNER/NAME@REVISION`, `timm:NAME` and `hf:./FOLDER`, and their folders."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from fl.errors import InputError

Role = Literal["model", "dataset"]

_PREFIXES = ("hf:", "timm:")
_FOLDER_STARTS = ("./", "../", "/", "~")
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*){0,2}(@\w[\w./-]*)?")
_LIBRARIES = ("transformers", "peft", "timm", "datasets")
MEAN_POOLED = ("sentence-transformers/all-", "sentence-transformers/paraphrase-")
"""How the names of two families of sentence encoders begin. Both pool their tokens by the mean."""


def is_prefixed(name: str) -> bool:
    return name.startswith(_PREFIXES)


def parts(name: str) -> tuple[str, str]:
    """The prefix, with its colon, and what follows it."""
    library, _, rest = name.partition(":")
    return f"{library}:", rest


def own_folder(name: str) -> Path | None:
    """Return the user's folder that a canonical name stands for, or None for a name on the hub."""
    rest = parts(name)[1]
    return Path(rest) if is_prefixed(name) and rest.startswith(_FOLDER_STARTS) else None


def in_folder(name: str, folder: str | Path) -> str:
    """The canonical name of that folder, with the prefix of `name`."""
    start = "" if str(folder).startswith(_FOLDER_STARTS) else "./"
    return f"{parts(name)[0]}{start}{folder}"


def canonical(name: str) -> str:
    """Return the name as settings store it.

    A relative folder gets `./` in front, so that it is not taken for a name on the hub on a machine
    where it is absent.
    """
    rest = parts(name)[1].strip()
    if rest.startswith(_FOLDER_STARTS) or (rest and Path(rest).is_dir()):
        return in_folder(name, os.path.expanduser(rest))  # noqa: PTH111
    if not _NAME.fullmatch(rest):
        raise InputError(
            f"'{name}' is neither a folder nor a name on the Hugging Face hub, such as "
            "hf:sentence-transformers/all-MiniLM-L6-v2 or timm:resnet18.a1_in1k. A name may end "
            "in @REVISION."
        )
    return parts(name)[0] + rest


def absolute(name: str) -> str:
    """Return the name with an absolute path, if it stands for a folder."""
    folder = own_folder(name)
    return in_folder(name, folder.absolute()) if folder else name


def portable(name: str) -> str:
    """Return the name of a data set or model as results store it, without this machine's paths."""
    if not is_prefixed(name):
        return Path(name).name
    folder = own_folder(name)
    return in_folder(name, Path(os.path.abspath(folder)).name) if folder else name  # noqa: PTH100


def repository(name: str) -> str:
    """Return the name on the hub, without the prefix and the revision."""
    prefix, rest = parts(name.partition("@")[0])
    return f"timm/{rest}" if prefix == "timm:" and "/" not in rest else rest


def revision(name: str) -> str | None:
    """Return the commit, tag or branch that a name on the hub is pinned to, if it has one."""
    return name.partition("@")[2] or None


def model_version(name: str) -> str:
    """Return the version of the code in fl/models/pretrained that builds this model.

    Version 2 takes pooling and resizing from the libraries. That did not change the numbers of
    the `MEAN_POOLED` models, so their results stay current.
    """
    return "1" if parts(name)[1].startswith(MEAN_POOLED) else "2"


def folder_of(role: Role, name: str, data_dir: Path) -> Path:
    """Return the user's own folder, or the one to which the name is downloaded."""
    pinned = "@".join(filter(None, (repository(name), revision(name))))
    return own_folder(name) or data_dir / f"{role}s" / pinned.replace("/", "--")


def require_extra(name: str) -> None:
    if missing := [library for library in _LIBRARIES if find_spec(library) is None]:
        raise InputError(
            f"{name} needs the extra `hf`, of which {', '.join(missing)} cannot be found. Install "
            "it with: pip install 'fl-gauntlet[hf]' (in a checkout: pip install -e '.[hf]')"
        )


@contextmanager
def downloading(name: str, target: Path) -> Iterator[Path]:
    """Yield a temporary folder to download into. It becomes `target` if the block succeeds."""
    require_extra(name)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            filled = Path(scratch, "whole")
            filled.mkdir()
            yield filled
            filled.rename(target)
    except Exception as error:  # The hub's libraries and their HTTP client share no base class.
        if not target.exists():  # Otherwise another process was faster.
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"{name} is no folder here, and downloading {repository(name)} from the Hugging "
                f"Face hub failed ({cause}). Check the name, or try again where there is a "
                f"network, or put its files into {target}."
            ) from None
