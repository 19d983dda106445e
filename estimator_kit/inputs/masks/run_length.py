"""Kaggle's run-length tables: `start length` pairs, with pixels numbered from 1 down the columns or along the rows."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.masks.regions import Annotation, AnnotationFile, Category, Region, Size

Order = Literal["columns", "rows"]

_IDS_WITH_CLASS = ("ImageId_ClassId", "Image_Label")
_IDS = ("id", "ImageId", "img", "image", "filename", "image_name", "name", *_IDS_WITH_CLASS)
_RUNS = ("rle_mask", "EncodedPixels", "rle", "mask_rle", "encoding", "segmentation", "annotation", "mask")
_CLASSES = ("ClassId", "class", "class_name", "category_id", "category", "label")
_EMPTY = ("", "-1", "nan", "na", "null", "none")


def encode(mask: np.ndarray, order: Order = "columns") -> str:
    """Returns the runs of the pixels above 0 in a [height, width] mask."""
    pixels = mask.ravel("C" if order == "rows" else "F")
    edges = np.flatnonzero(np.diff(pixels > 0, prepend=False, append=False)) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


def decode(text: str, size: tuple[int, ...], location: str) -> np.ndarray:
    """Returns [height, width], true within runs that go down the columns. `location` says where the text is from."""
    words = text.split()
    if len(words) % 2 or not all(word.isdecimal() and len(word) < 20 for word in words):
        raise UserError(f"{location}: '{text[:40]}' is not pairs of 'start length'. An empty mask is an empty cell.")
    pixels = np.zeros(size[0] * size[1], bool)
    for start, length in zip(map(int, words[::2]), map(int, words[1::2]), strict=True):
        if start < 1 or start + length - 1 > pixels.size:
            raise UserError(
                f"{location}: the run '{start} {length}' is outside pixels 1 to {pixels.size} of its image."
            )
        pixels[start - 1 : start - 1 + length] = True
    return pixels.reshape(size, order="F")


def likely_order(samples: Iterable[tuple[Annotation, Size]]) -> Order:
    """Returns `rows` if that gives outlines under half as long. The wrong order shreds objects in oblong images."""
    by_columns = by_rows = 0
    for annotation, (height, width) in samples:
        by_columns += _outline_length(annotation.draw((height, width), defaultdict(lambda: 1)))
        by_rows += _outline_length(annotation.draw((width, height), defaultdict(lambda: 1)))
    return "rows" if 2 * by_rows < by_columns else "columns"


def _outline_length(mask: np.ndarray) -> int:
    padded = np.pad(mask, 1)
    return sum(int(np.count_nonzero(np.diff(padded, axis=axis))) for axis in (0, 1))


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns. None stands for the usual ones."""

    id: str | None = None
    runs: str | None = None
    category: str | None = None

    def fit(self, path: str) -> bool:
        """Whether a file is a run-length table with these columns."""
        try:
            cells = [row.cells[1] for row in self._rows(path)]
        except UserError:
            return False
        return bool(re.fullmatch(r"\d+\s[\d\s]+", next(filter(None, cells), "")))

    def read(self, path: str) -> AnnotationFile:
        """Reads a table. One with classes that has no empty cell lists only the images that show an object."""
        found: dict[str, Annotation] = {}
        rows = self._rows(path)
        for row in rows:
            name, text, *labels = row.cells
            key = name.rpartition(".")[0] if folders.is_image(name) else name
            annotation = found.setdefault(key, Annotation(path, name))
            if text and labels == [""]:
                raise UserError(f"{row.place}: the class is empty. Fill it in.")
            if text:
                draw = functools.partial(decode, text, location=row.place)
                annotation.add(Region(row.place, _category(labels[0]) if labels else None, draw))
        lists_objects = all(len(row.cells) == 3 and row.cells[1] for row in rows)
        return AnnotationFile(found.values(), unlisted="empty" if lists_objects else "refuse")

    def _rows(self, path: str) -> list[tables.Line]:
        """Returns rows of the image's name, its runs or '' and, if the table has one, the class."""
        table = tables.read_table(path, [self.id or _IDS, self.runs or _RUNS])
        indices = [table.index(self.id or _IDS, "data.id_column"), table.index(self.runs or _RUNS, "data.runs_column")]
        category = table.index(self.category, "data.class_column") if self.category else table.find(_CLASSES)
        has_class_in_id = indices[0] == table.find(_IDS_WITH_CLASS)
        rows = table.select(indices if category in (None, *indices) else [*indices, category or 0])
        for row in rows:
            row.cells[1] = "" if row.cells[1].lower() in _EMPTY else row.cells[1]
            if has_class_in_id:
                parts = re.fullmatch(r"(.*\.[a-zA-Z]{3,4})_(.*)|(.*)_(.*)", row.cells[0])
                if not parts:
                    raise UserError(f"{row.place}: '{row.cells[0][:80]}' is not IMAGE_CLASS, as its column says.")
                row.cells[:] = [parts[1] or parts[3], row.cells[1], parts[2] or parts[4] or ""]
        return rows


@functools.lru_cache(maxsize=1024)
def _category(label: str) -> Category:
    number = re.fullmatch(r"(\d{1,9})(\.0)?", label)  # pandas writes 1.0 in a column with gaps
    return Category(number[1], int(number[1])) if number else Category(label)
