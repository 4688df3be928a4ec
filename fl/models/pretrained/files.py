"""A pretrained model's files: downloading them, and their digest. This needs no torch."""

import hashlib
import json
import re
import shutil
import sys
from functools import lru_cache, partial
from pathlib import Path

from fl.errors import InputError
from fl.settings import hub

_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
"""Patterns of weight files, with their shards and index. The first that matches is used."""
_BESIDE = (
    *("config.json", "*processor_config.json", "*tokenizer*", "*_tokens*.json", "*vocab*"),
    *("merges.txt", "dict.txt", "*.model", "*.spm", "*.codes", "tekken.json", "normalizer.json"),
    *("emoji.json", "byte_maps.json", "word_shape.json", "word_pronunciation.json"),
)
"""The configuration, and the files of image processors and tokenizers."""
_POOLING = "1_Pooling/config.json"
"""Where sentence-transformers says how a model pools its tokens."""
_REVISION = "revision.txt"


def prepare(name: str, data_dir: Path) -> None:
    """Download a model of the hub into `data_dir`, unless it is there. Others are left alone."""
    if not hub.is_prefixed(name) or hub.own_folder(name):
        return
    if (target := hub.folder_of("model", name, data_dir)).exists():
        return
    with hub.downloading(name, target) as folder:
        print(f"Downloading {name} to {target}", file=sys.stderr)
        fetch = _cached_timm if hub.parts(name)[0] == "timm:" else _cached_transformers
        snapshot = fetch(hub.repository(name), hub.revision(name))
        for file in filter(Path.exists, [*_files(snapshot), snapshot / _POOLING]):
            copy = folder / file.relative_to(snapshot)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        (folder / _REVISION).write_text(snapshot.name)  # The cache names it after its commit.


def _cached_transformers(repository: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    download = partial(snapshot_download, repository, revision=revision)
    download(allow_patterns=_POOLING)
    for weights in _WEIGHTS:
        wanted, unwanted = [weights, *_BESIDE], ["*/*", "*.py"]
        snapshot = Path(download(allow_patterns=wanted, ignore_patterns=unwanted))
        if any(snapshot.glob(weights)):
            break
    return snapshot


def _cached_timm(repository: str, revision: str | None) -> Path:
    """Ask for the files by name, as timm does. That works on a mirror that cannot list them."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    download = partial(hf_hub_download, repository, revision=revision)
    try:
        download("model.safetensors")
    except EntryNotFoundError:
        download("pytorch_model.bin")
    return Path(download("config.json")).parent


def revision(name: str, data_dir: Path) -> str | None:
    """Return the hub's commit that the model was downloaded from, or None if we did not do that."""
    if not hub.is_prefixed(name) or hub.own_folder(name):
        return None
    file = hub.folder_of("model", name, data_dir) / _REVISION
    return file.read_text() if file.exists() else None


def sentence_pooling(folder: Path) -> str | None:
    """Return how a model of sentence-transformers pools its tokens, or None for another model."""
    if not (folder / _POOLING).exists():
        # Earlier releases did not download that file.
        return "mean" if folder.name.replace("--", "/").startswith(hub.MEAN_POOLED) else None
    config = json.loads((folder / _POOLING).read_bytes())
    if "pooling_mode" in config:
        return str(config["pooling_mode"])
    modes = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    return "+".join(re.sub("^pooling_mode_|_tokens?$", "", mode) for mode in modes)


def present(name: str, data_dir: Path) -> Path:
    """Return the model's folder, or say why it cannot be used. This never downloads."""
    folder = hub.folder_of("model", name, data_dir)
    if folder.exists():
        _files(folder)  # This says what the folder lacks.
        return folder
    if hub.own_folder(name):
        raise InputError(f"The model's folder {folder} does not exist.")
    raise InputError(
        f"The model {name} is missing: there is no {folder}. Check data_dir, or let the workflow "
        "or `fl run` download it on a machine that is online."
    )


def digest(folder: Path) -> str | None:
    """Hash the weights, configuration, tokenizer and pooling. Return None for an absent folder."""
    if not folder.exists():
        return None
    whole = hashlib.sha256()
    for file in _files(folder):
        stat = file.stat()
        stamp = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        whole.update(f"{file.name} {_file_digest(file.absolute(), stamp)}\n".encode())
    if (pooling := sentence_pooling(folder)) != "mean":
        # Earlier releases pooled every text by the mean, so only those digests stay as they were.
        whole.update(f"pooling {pooling}".encode())
    return whole.hexdigest()


@lru_cache(maxsize=1024)
def _file_digest(file: Path, stamp: tuple[int, ...]) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _files(folder: Path) -> list[Path]:
    """Return the folder's weights, configuration, tokenizer and image processor."""
    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds a peft adapter. Merge it into its model (merge_and_unload), and save "
            "that in a folder of its own."
        )
    weights = next(filter(None, (list(folder.glob(pattern)) for pattern in _WEIGHTS)), None)
    if not weights or not (folder / "config.json").exists():
        raise InputError(
            f"{folder} holds no model: it needs a config.json, and model.safetensors or "
            "pytorch_model.bin, as save_pretrained and timm's save_for_hf write them."
        )
    beside = {file for pattern in _BESIDE for file in folder.glob(pattern) if file.is_file()}
    return sorted({*weights, *beside})
