"""Find the splits in a folder by their names, and the classes and files of an image folder."""

import os
import re
from pathlib import Path

from fl.data.errors import names, quoted
from fl.errors import InputError

IMAGE_SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
}
UNREADABLE = {".avif", ".dcm", ".heic", ".heif", ".jp2", ".jxl"}
"""Images that are refused, since skipping them like stray files would lose examples."""

_FOLD = re.compile(r"(fold|split|part|set|batch)[\W_]*[0-9]+", re.IGNORECASE)
_TRAIN = ("train", "training", "trn")
_TEST = (
    *("test", "testing", "tst", "val", "valid", "validation", "validate", "dev"),
    *("eval", "evaluation", "holdout", "heldout"),
)
"""The test set is the first of these that has labels."""
_PLAIN_TEST = ("test", "val", "valid", "validation")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(set|data|dataset|images|imgs|split)$")


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__"))


def subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and _is_visible(child.name))


def visible_files(folder: Path) -> list[Path]:
    """The images under `folder`, in an order that is the same on every machine."""
    files = []
    for parent, folders, found in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here.is_symlink() and any(map(here.samefile, here.absolute().parents)):
            raise InputError(f"The link {here} leads back to a folder that holds it. Remove it.")
        folders[:] = filter(_is_visible, folders)
        files += [Path(parent, name) for name in found if _is_visible(name)]
    return sorted(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES | UNREADABLE)


def split_folders(folder: Path, remarks: list[str]) -> dict[str, Path]:
    """Return the folders that hold the class folders, under the keys `train` and `test`.

    The key `test` is absent if there is no labelled test folder.
    """
    children = subfolders(folder)
    train = _train_folder(children)
    if train is None:
        if len(children) == 1 and _train_folder(subfolders(children[0])):
            return split_folders(children[0], remarks)
        _check_classes(children, remarks)
        return {"train": folder}

    roots = {"train": _unwrapped(train, set())}
    classes = _inner_names(roots["train"])
    tests = [child for child in children if child != train and _word(child, _TEST)]
    tests.sort(key=lambda test: (_is_extra(test, train), _TEST.index(str(_word(test, _TEST)))))
    labelled = [test for test in tests if classes & _inner_names(_unwrapped(test, classes))]
    if tests and not labelled and not _is_extra(tests[0], train):
        raise InputError(
            f"The images in {quoted(tests[0].name)} have no labels: no folder in it is named like "
            f"a class of {quoted(train.name)} ({names(sorted(classes))}). Sort them into such "
            f"folders, or give {roots['train']} as the dataset, to test on a share of that."
        )
    if labelled:
        roots["test"] = _unwrapped(labelled[0], classes)
    # A validation folder beside the test set is usual, and not worth a remark.
    usual = {train, *labelled[:1], *(test for test in labelled if not _word(test, _TEST[:3]))}
    unread = [child.name for child in children if child not in usual and visible_files(child)]
    if unread:
        tested = quoted(labelled[0].name) if labelled else "a share of it"
        remarks.append(
            f"The training set is {quoted(train.name)} and the test set is {tested}. Not read: "
            f"{names(unread)}. A test set is named `test`, and has a folder for each class."
        )
    return roots


def splits_among(found: list[str]) -> tuple[str, list[str]]:
    """Pick the training set among names of files or splits, and list the possible test sets.

    The test sets come in order of preference: `test` before `validation`, for example.
    """
    trains = [name for name in found if _word(Path(name), _TRAIN)] if found[1:] else found
    trains = [name for name in trains if Path(name).stem.lower() == "train"] or trains
    if len(trains) != 1:
        has = names(found) if found else "no table"
        raise InputError(f"It needs one training set, with 'train' in its name, but has {has}.")
    tests = [name for name in found if name not in trains and _word(Path(name), _TEST)]
    tests.sort(key=lambda name: (_TEST.index(str(_word(Path(name), _TEST))), len(name)))
    return trains[0], tests


def _word(folder: Path, known: tuple[str, ...]) -> str | None:
    """The first known word in a name like `Training`, `seg_train`, `trainset` or `train2017`."""
    words = {_ENDING.sub("", word.lower()) for word in _WORD.findall(folder.name)}
    return next((word for word in known if word in words), None)


def _inner_names(folder: Path) -> set[str]:
    return {child.name for child in subfolders(folder)}


def _train_folder(children: list[Path]) -> Path | None:
    """Find the training split, but not a class that is called `train` or `freight_train`."""
    named = [child for child in children if _word(child, _TRAIN) and subfolders(child)]
    for child in named:
        if child.name.lower() == "train":
            return child
    others = [child for child in children if child not in named]
    has_test = any(_word(other, _TEST) for other in others)
    if len(named) > 1 and has_test:
        raise InputError(
            f"The training set could be any of {names(child.name for child in named)}. Rename the "
            "right one to 'train'."
        )
    return named[0] if len(named) == 1 and (has_test or not others) else None


def _is_extra(test: Path, train: Path) -> bool:
    """Whether `test` has a name like `test_runs` beside a plain `train`, so may be no split."""
    return train.name.lower() == "train" and test.name.lower() not in _PLAIN_TEST


def _unwrapped(split: Path, classes: set[str]) -> Path:
    """Go down through extra folders, as in `seg_train/seg_train/<class>` from an archive."""
    inner = subfolders(split)
    if len(inner) == 1 and inner[0].name not in classes and subfolders(inner[0]):
        return _unwrapped(inner[0], classes)
    return split


def _check_classes(children: list[Path], remarks: list[str]) -> None:
    """Refuse or remark on folders that look like splits but would be read as classes."""
    trains = [child for child in children if _word(child, _TRAIN)]
    tests = [child for child in children if _word(child, _TEST)]
    if trains and tests and len({*trains, *tests}) == len(children):
        raise InputError(
            f"The images in {quoted(trains[0].name)} have no labels. Sort them into one folder "
            f"for each class, such as {trains[0] / 'cat'}."
        )
    inner = [_inner_names(child) for child in children]
    if len(inner) > 1 and len(shared := set.intersection(*inner)) > 1:
        if any(_FOLD.fullmatch(child.name) or child in trains for child in children):
            raise InputError(
                f"{names(child.name for child in children)} look like splits, and would be read as "
                "classes. Arrange the images as train/<class> and test/<class>."
            )
        remarks.append(
            f"The classes are {names(child.name for child in children)}, though each has the "
            f"folders {names(sorted(shared))}. If either are splits, arrange the images as "
            "train/<class> and test/<class>."
        )
