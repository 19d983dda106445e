"""Reads the names of files and folders: which split they stand for, and whether they hold images or masks."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from estimator_kit.inputs.base import TRAIN, VALIDATION

TEST = "test"
SPLIT_WORDS = {
    TRAIN: ("train", "training"),
    VALIDATION: ("validation", "val", "valid", "dev", "eval", "evaluation"),
    TEST: ("test", "testing"),
}
"""The usual names of each split. Of two that are present, the earlier is taken."""

IMAGE_WORDS = frozenset(
    {"image", "img", "input", "photo", "picture", "frame", "rgb", "original", "scan", "sat", "volume"}
)
MASK_WORDS = frozenset(
    {"mask", "label", "annotation", "annot", "anno", "ann", "gt", "truth", "segmentation", "segmentationclass", "seg"}
    | {"trimap", "manual", "target", "semantic"}
)
_FILLERS = frozenset({"set", "data", "dataset", "split", "stage", "v", "dir", "folder", "ground", "jpeg", "file"})
_SPLIT_OF = {word: split for split, own in SPLIT_WORDS.items() for word in own}
_ABBREVIATIONS = {"tr": TRAIN, "ts": TEST, "te": TEST}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_KNOWN = "|".join(sorted({*_SPLIT_OF, *IMAGE_WORDS, *MASK_WORDS, *_FILLERS} - {"v"}, key=len, reverse=True))
_KNOWN_WORD, _KNOWN_WORDS = re.compile(rf"({_KNOWN})(?:s(?!e[tg]|plit))?"), re.compile(rf"(?:(?:{_KNOWN})s?){{1,4}}")


def composed(name: str) -> str:
    """Returns a name in Unicode's usual form. macOS saves an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Returns a key that is equal for names that differ only in letter case or Unicode form."""
    return composed(name).casefold()


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words, the known ones in the singular: `valMasks2` gives val, mask, 2.

    The numbering in `a. Training Set` is no word.
    """
    parts = map(str.lower, _WORD.findall(re.sub(r"^(\d+|\w)[.)] ", "", composed(name))))
    return tuple(
        word for part in parts for word in (_KNOWN_WORD.findall(part) if _KNOWN_WORDS.fullmatch(part) else [part])
    )


def says_masks(path: str) -> bool:
    """Whether the last part of a path has a word for masks, as `trainannot`, `gtFine` and `y_val` do."""
    return _says(path, MASK_WORDS, "y")


def says_images(path: str) -> bool:
    """Whether the last part of a path has a word for images and none for masks."""
    return _says(path, IMAGE_WORDS, "x") and not says_masks(path)


def _says(path: str, known: frozenset[str], letter: str) -> bool:
    own = [word for word in words(os.path.basename(path)) if word not in _SPLIT_OF]
    return own == [letter] or not known.isdisjoint(own)


def parse(path: str, abbreviated: bool = False) -> tuple[str | None, tuple[str, ...]]:
    """Returns the one split that the last part of a path mentions, or None, and its other words.

    `Tr`, `Ts` and `Te` count beside a word for images or masks, or if `abbreviated` is set.
    """
    own = words(os.path.basename(path))
    known = _SPLIT_OF | _ABBREVIATIONS if abbreviated or says_images(path) or says_masks(path) else _SPLIT_OF
    splits = {known[word] for word in own if word in known}
    return (splits.pop(), tuple(word for word in own if word not in known)) if len(splits) == 1 else (None, own)


def split_of(path: str) -> str | None:
    """Returns the one split that the last part of a path mentions, or None."""
    return parse(path)[0]


def is_split_name(path: str) -> bool:
    """Whether the last part of a path is a split's usual name and nothing more."""
    return os.path.basename(path).casefold() in _SPLIT_OF


def lies_in_other_split(name: str, split: str | None) -> bool:
    """Whether a folder of a relative path has the plain name of another split than `split`, if that is known."""
    folders = name.replace("\\", "/").split("/")[:-1]
    return bool(split) and any(is_split_name(each) and split_of(each) != split for each in folders)


def by_split(paths: Iterable[str], mask_paths: Iterable[str] = ()) -> dict[str, list[str]]:
    """Picks the folders that stand for splits from among siblings.

    A plain name such as `val` wins. A longer one counts only if some folder stands for `train`, and its other words
    are mere filling (`training_set`, `val2017`) or recur with another split (`seg_train`, `seg_test`). So `test_tube`
    is no split. `DUTS-TR` and `DUTS-TE` count if they have no other siblings.

    Args:
        paths: The sibling folders.
        mask_paths: Folders of masks beside them. `X_Training_Truth` shows that `X_Training_Input` is a split.

    Returns:
        The folders of each split that is present, `train` first.
    """
    parsed = {path: parse(path, abbreviated=True) for path in paths}
    if len(parsed) < 2 or not all(split and rest for split, rest in parsed.values()):
        parsed = {path: parse(path) for path in parsed}
    with_masks, splits_by_rest = set(map(split_of, mask_paths)), defaultdict(set)
    for split, rest in parsed.values():
        splits_by_rest[rest].add(split)
    plain = {os.path.basename(path).casefold(): path for path in parsed if is_split_name(path)}
    longer = defaultdict(list)
    for path, (split, rest) in parsed.items():
        is_filling = all(word.isdecimal() or word in _FILLERS or word in IMAGE_WORDS for word in rest)
        if split and (is_filling or split in with_masks or len(splits_by_rest[rest] - {None}) > 1):
            longer[split].append(path)
    is_series = len(longer[TRAIN]) > 1 and len(longer) == 1  # train_001, train_002 ... are examples or classes
    found = {}
    for split, own in SPLIT_WORDS.items():
        named = [plain[word] for word in own if word in plain][:1]
        if chosen := named or (longer[split] if longer[TRAIN] and not is_series else []):
            found[split] = chosen
    return found
