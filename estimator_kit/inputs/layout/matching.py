"""Pairs images with mask files by their names. Each pass over the names takes linear time."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.formats.images import read_raster

Names = Mapping[str, str]
"""For each path, the name to match it by: a relative path with its extension."""
Matches = dict[str, dict[str, str]]
"""For each image, its mask files with what their names add to its own: `_cat`, or `/cat` in a folder named after it."""

_CUT = re.compile(r"$|(?=[\W_])|(?<=\d)(?=[^\W\d])|(?=mask|label|seg)")
_OBJECT_NUMBER = re.compile(r"(|.*(?:mask|instance|object|seg|label))(?:[-_ ]+\(?|(?<=[a-z]))\d+\)?")
_OBJECT_FOLDER, _NUMBERED = "/*", "_N"
_PLAIN = ("", _OBJECT_FOLDER, "_mask", *folders.IMAGE_SUFFIXES)
_OTHER_PRODUCTS = re.compile(
    "colou?r|instanceid|overlay|preview|superpixel|visuali|(?<![a-z])(object|vis|viz|part|edge)s?(?![a-z])"
)
_WORDS_AND_NUMBER = re.compile(r"[-_. ]\D*[^\W\d_]{2}\D*\d*\)?")
_ROLE_WORDS = names.IMAGE_WORDS | names.MASK_WORDS | {word for own in names.SPLIT_WORDS.values() for word in own}
_MAY_BE_MARKED = re.compile("|".join(sorted(names.MASK_WORDS)), re.IGNORECASE)
_EXTENSION = re.compile(f"({'|'.join(map(re.escape, folders.IMAGE_SUFFIXES))})$")
_LOSSY = (".jpg", ".jpeg")


@dataclass(frozen=True)
class Matcher:
    """Matches names that differ by a suffix on either side, or by words such as `img` and `mask`."""

    suffixes: Sequence[str] = ()
    """If given, only masks whose names end in one of these are taken, and all of them."""
    by_colour: bool = False
    """Prefers `X_color.png` to `X_labelIds.png`."""
    image_suffix: str = ""
    """Only images whose names end so are taken."""

    def takes(self, image: str) -> bool:
        """Whether an image's name has the `image_suffix`, with or without its extension."""
        return any(
            names.folded(each).endswith(names.folded(self.image_suffix)) for each in (image, folders.stem(image))
        )

    def match(self, images: Names, masks: Names) -> Matches:
        """Returns the mask files of each image that has any.

        Names are compared in ever looser forms. A looser one is taken only if it pairs over twice as many images, so
        an image that lacks its mask does not get another's.
        """
        images = {path: name for path, name in images.items() if self.takes(path)}
        best: dict[str, Matches] = {}
        for image_keys, mask_keys in _forms(images, masks):
            if 2 * len(best) >= min(len(images), len(masks)):
                break
            if len(found := self._by_suffix(image_keys, mask_keys)) > 2 * len(best):
                best = found
        return {image: self._choose(own) for image, own in best.items()}

    def separate(self, paths: Names) -> tuple[Names, Names]:
        """Tells the images from the masks in a folder that holds both."""
        stems = {path: names.folded(os.path.splitext(name)[0]) for path, name in paths.items()}
        if self.suffixes:
            formats = tuple(found[0] for each in self.suffixes if (found := _EXTENSION.search(each.lower())))
            masks = {path for path in stems if self._is_asked_for(stems[path]) and path.lower().endswith(formats or "")}
        else:
            counts = {path: _mask_words(name) for path, name in paths.items()}
            least = min(counts.values(), default=0)
            masks = {path for path, count in counts.items() if count > least}
            masks = masks or _lossless_twins(stems) or _by_extended_names(stems)
        return {path: paths[path] for path in paths if path not in masks}, {
            path: paths[path] for path in paths if path in masks
        }

    def _by_suffix(self, images: Mapping[str, str], masks: Mapping[str, str]) -> dict[str, Matches]:
        """Returns each image's masks by their suffix, for the suffixes that are most likely to mark masks."""
        by_key = {key: path for path, key in images.items()}
        if len(by_key) < len(images):
            return {}
        found: dict[str, Matches] = defaultdict(lambda: defaultdict(dict))
        for path, key in masks.items():
            cut = _longest_prefix(key, by_key)
            if cut is not None and (not self.suffixes or self._is_asked_for(_stem(path))):
                found[by_key[key[:cut]]][family(key[cut:])][path] = key[cut:]
        counts = Counter(suffix for own in found.values() for suffix in own)
        ranks = {
            suffix: self._rank(suffix)
            for suffix, count in counts.items()
            if self.suffixes
            or suffix in _PLAIN
            or _mask_words(f"{suffix}.")
            or 2 * count > len(found)
            or _WORDS_AND_NUMBER.fullmatch(suffix)
        }
        worst = max(1, min(ranks.values(), default=0))
        kept = {
            image: {suffix: paths for suffix, paths in own.items() if ranks.get(suffix, worst + 1) <= worst}
            for image, own in found.items()
        }
        return {image: own for image, own in kept.items() if own}

    def _rank(self, suffix: str) -> float:
        """Returns a lower number for a suffix that is more likely to mark the masks."""
        if self.suffixes:
            return 0
        if suffix in _PLAIN:
            return _PLAIN.index(suffix) / 100
        if self.by_colour and re.search("colou?r", suffix):
            return 0.5
        return 3 if _OTHER_PRODUCTS.search(suffix) else 1 if _mask_words(f"{suffix}.") else 2

    def _choose(self, by_suffix: Matches) -> dict[str, str]:
        best = min(map(self._rank, by_suffix))
        return {path: own[path] for suffix, own in by_suffix.items() if self._rank(suffix) == best for path in own}

    def _is_asked_for(self, stem: str) -> bool:
        ends = tuple(_EXTENSION.sub("", names.folded(each)) for each in self.suffixes)
        return stem.endswith(ends) or re.sub(r"[-_ ]\d+$", "", stem).endswith(ends)


def extensions(stems: Mapping[str, str], known: Collection[str]) -> dict[str, str]:
    """Returns the suffix of each path whose stem is a `known` one plus a suffix with a letter, as `7_superpixels`."""
    cuts = {path: _longest_prefix(stem, known, len(stem) - 1) for path, stem in stems.items()}
    suffixes = {path: stems[path][cut:] for path, cut in cuts.items() if cut}
    return {path: suffix for path, suffix in suffixes.items() if re.match(r"[-_. ].*[^\W\d_]", suffix)}


def _longest_prefix(key: str, known: Collection[str], most: int | None = None) -> int | None:
    """Returns the length of the longest known prefix that ends between two words: `1` is no prefix of `10`."""
    if most is None and key in known:
        return len(key)
    cuts = [each.start() for each in _CUT.finditer(key)]
    return next((cut for cut in reversed(cuts) if (most is None or cut <= most) and key[:cut] in known), None)


def family(suffix: str) -> str:
    """Returns one name for the suffixes of an image's several objects: `_mask` for `_mask` and `_mask_2`."""
    if suffix.startswith("/"):
        return _OBJECT_FOLDER
    numbered = _OBJECT_NUMBER.fullmatch(suffix.casefold())
    return numbered[1] or _NUMBERED if numbered else suffix.casefold()


def _forms(images: Names, masks: Names) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Yields keys for the images and the masks, from the strictest form to the loosest."""
    is_cased = len({names.folded(name) for name in images.values()}) < len(set(images.values()))
    fold = names.composed if is_cased else names.folded
    forms: list[Callable[[str], str]] = [str, os.path.basename, _without_roles]
    for form in [*forms, lambda name: _without_roles(os.path.basename(name)), _without_padding]:
        image_keys, mask_keys = (
            {path: fold(form(os.path.splitext(name)[0])) for path, name in side.items()} for side in (images, masks)
        )
        yield image_keys, mask_keys
        shared = os.path.commonprefix([os.path.basename(key)[:0:-1] for key in image_keys.values()])[::-1]
        for start in reversed([each.start() for each in re.finditer(r"[-_. ]+", shared)]):
            if re.search(r"[^\W\d_]|^_0000$", shared[start:]):
                yield {path: key.removesuffix(shared[start:]) for path, key in image_keys.items()}, mask_keys


def _without_roles(name: str) -> str:
    parts = ("_".join(word for word in names.words(part) if word not in _ROLE_WORDS) for part in name.split("/"))
    return "/".join(parts).rstrip("/")


def _without_padding(name: str) -> str:
    """Gives `07` and `labels00000007` the same name."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", _without_roles(os.path.basename(name)))


def _mask_words(name: str) -> int:
    return sum(word in names.MASK_WORDS for word in names.words(folders.stem(name)))


def _by_extended_names(stems: Mapping[str, str]) -> set[str]:
    """Returns the files such as `7_vessels.png` beside a `7.png`; but beside `7_img.png`, it is `7.png`."""
    longer = extensions(stems, set(stems.values()))
    are_images = bool(longer) and all(map(names.says_images, longer.values()))
    return {path for path in stems if (path in longer) != are_images}


def _lossless_twins(stems: Mapping[str, str]) -> set[str]:
    """Returns the files such as `7.png` that have a photograph `7.jpg` beside them. Other twins are told by content."""
    photographs = {stem for path, stem in stems.items() if path.lower().endswith(_LOSSY)}
    twins = {path for path, stem in stems.items() if stem in photographs and not path.lower().endswith(_LOSSY)}
    return twins or _twin_masks(stems)


def masks_beside_images(paths: Sequence[str]) -> set[str]:
    """Returns the masks, such as `7.png` or `7_mask.png` beside `7.jpg`, if most of the other files have one."""
    stems = {path: path.rpartition(".")[0] for path in paths}
    marked = {path: stem for path, stem in stems.items() if _MAY_BE_MARKED.search(stem.rpartition("/")[2])}
    suffixes = extensions(marked, set(stems.values())) if marked else {}
    found = {path for path, suffix in suffixes.items() if _mask_words(f"{suffix}.")} or _twin_masks(stems)
    return found if 3 * len(found) > len(paths) and _look_like_masks(found) else set()


def _twin_masks(stems: Mapping[str, str]) -> set[str]:
    """Of files that differ only in their extension, returns those of the one extension that holds masks."""
    counts, by_extension = Counter(stems.values()), defaultdict(set)
    for path in (path for path, stem in stems.items() if counts[stem] > 1):
        by_extension[os.path.splitext(path)[1].lower()].add(path)
    found = list(filter(_look_like_masks, by_extension.values())) if len(by_extension) == 2 else []
    return found[0] if len(found) == 1 else set()


def _look_like_masks(paths: Collection[str]) -> bool:
    """Whether, in most of a few files, eight values cover nine tenths of the pixels."""
    votes = []
    for path in sorted(paths)[:: 1 + len(paths) // 5]:
        with contextlib.suppress(UserError):  # reported when the example is read
            counts = np.unique(read_raster(path, 0).values, return_counts=True)[1]
            votes.append(np.sort(counts)[-8:].sum() >= 0.9 * counts.sum())
    return 2 * sum(votes) > len(votes)


def _stem(path: str) -> str:
    return names.folded(folders.stem(path))
