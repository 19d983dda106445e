"""Reads COCO and LabelMe files. Their numbers are checked first, since `pycocotools` trusts what it is given."""

import base64
import contextlib
import functools
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs.masks.regions import Annotation, AnnotationFile, Category, Region, Size
from estimator_kit.inputs.masks.values import MaskValues

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**29
MAX_POLYGONS = 10_000
"""For one object, as are the next two."""
MAX_POINTS = 100_000
MAX_OUTLINE_PIXELS = 2_000_000
MAX_COORDINATE = 1_000_000
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def require_readable_size(path: str) -> None:
    """Refuses an annotation file that is above the limit."""
    if files.size(path) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, which is the limit. Cut it into parts.")


def read_json(path: str) -> Any:
    """Returns the content of an annotation file."""
    require_readable_size(path)
    try:
        return files.read_json(path)
    except (RecursionError, ValueError):
        raise UserError(f"{path}: the JSON is nested too deeply, or has a number with too many digits.") from None


def is_coco(content: Any) -> bool:
    """Whether JSON content is COCO's, and outlines at least one object."""
    objects = content.get("annotations") if isinstance(content, dict) and "images" in content else None
    return isinstance(objects, list) and any(isinstance(each, dict) and each.get("segmentation") for each in objects)


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def coco(path: str, content: Any) -> AnnotationFile:
    """Reads the polygons and both kinds of run-length coding of a COCO file. A listed image may have no object."""
    with _explained(path, "COCO"):
        categories = {each["id"]: Category(str(each["name"]), _number(each["id"])) for each in content["categories"]}
        images = {
            each["id"]: Annotation(path, str(each["file_name"]), size=_size(each.get("height"), each.get("width")))
            for each in content["images"]
        }
        if len(images) < len(content["images"]):
            raise UserError(f"{path}: two entries of 'images' have the same id. Give each its own.")
    skipped = 0
    for index, each in enumerate(content["annotations"]):
        with _explained(location := f"{path} (annotation {index})", "COCO"):
            for key, known in (("image_id", images), ("category_id", categories)):
                if each[key] not in known:
                    raise UserError(f"{location}: the file lists nothing with the {key} {each[key]!r:.40}. Correct it.")
            shape = each.get("segmentation") or []
            if isinstance(shape, dict):
                draw = functools.partial(_draw_runs, shape["counts"], _size(*shape["size"]), location)
            elif outlines := checked_polygons(shape if not shape or isinstance(shape[0], list) else [shape], location):
                draw = functools.partial(draw_polygons, outlines)
            else:
                skipped += 1
                continue
            images[each["image_id"]].add(Region(location, categories[each["category_id"]], draw))
    _warn_of_skipped(path, skipped)
    return AnnotationFile(images.values(), unlisted="skip")


def labelme(path: str) -> Annotation:
    """Reads the polygons, rectangles, circles and masks of one image. Its `imagePath` and `imageData` are not used."""
    content, skipped = read_json(path), 0
    with _explained(path, "LabelMe"):
        size = _size(content.get("imageHeight"), content.get("imageWidth"))
        annotation = Annotation(path, "its image", size=size, is_ordered=True)
        for index, shape in enumerate(content["shapes"]):
            location, kind = f"{path} (shape {index})", shape.get("shape_type") or "polygon"
            if kind == "mask":
                draw = functools.partial(
                    _draw_patch, base64.b64decode(shape["mask"]), _points(shape["points"], location)[0], location
                )
            elif kind not in _WITHOUT_AREA and (
                outlines := checked_polygons([_outline(kind, shape["points"], location)], location)
            ):
                draw = functools.partial(draw_polygons, outlines)
            else:
                skipped += 1
                continue
            label = str(shape["label"]).strip()
            annotation.add(Region(location, Category(label, _number(label)), draw))
    _warn_of_skipped(path, skipped)
    return annotation


@contextlib.contextmanager
def _explained(location: str, form: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks the key {error}" if isinstance(error, KeyError) else f"{error!s:.100}"
        raise UserError(f"{location} is not in {form}'s format: {problem}. Export it again.") from None


def _warn_of_skipped(path: str, count: int) -> None:
    if count:
        log.warning("%s: %s objects have no outline with an area, and are not drawn.", path, f"{count:,}")


def _number(value: Any) -> int | None:
    return int(value) if str(value).isdecimal() else None


def _size(height: Any, width: Any) -> Size | None:
    return (int(height), int(width)) if height and width else None


def _outline(kind: str, points: Any, location: str) -> np.ndarray:
    """Returns [points, 2]: the corners of a LabelMe shape."""
    points = _points(points, location)
    if kind == "circle":
        centre, edge = points
        angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
        return centre + np.hypot(*(edge - centre)) * np.stack([np.cos(angles), np.sin(angles)], -1)
    if kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    if kind not in ("polygon", "rectangle", "oriented_rectangle"):
        raise UserError(f"{location}: the shape_type {kind!r:.40} is unknown. Draw it as a polygon.")
    return points


def _points(values: Any, location: str) -> np.ndarray:
    """Returns [points, 2] of x and y."""
    points = np.asarray(values, np.float64).reshape(-1, 2)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise UserError(f"{location}: a coordinate is no number within ±{MAX_COORDINATE:,}, which is the limit.")
    return points


def checked_polygons(outlines: list[Any], location: str) -> list[np.ndarray]:
    """Returns those polygons of an object that have at least three points. Refuses an object above the limits."""

    def require(count: float, limit: int, what: str) -> None:
        if count > limit:
            raise UserError(f"{location}: the object has more than {limit:,} {what}, which is the limit. Simplify it.")

    require(len(outlines), MAX_POLYGONS, "polygons")
    polygons = [_points(each, location) for each in outlines]
    require(sum(map(len, polygons)), MAX_POINTS, "points")
    polygons = [each for each in polygons if len(each) > 2]
    length = sum(np.abs(each[1:] - each[:-1]).sum() + np.abs(each[0] - each[-1]).sum() for each in polygons)
    require(length, MAX_OUTLINE_PIXELS, "pixels of outline")
    return polygons


def draw_polygons(polygons: list[np.ndarray], size: Size) -> np.ndarray:
    """Returns [height, width], which is 1 inside any of the `checked_polygons`."""
    from pycocotools import mask

    return _decoded(mask.merge(mask.frPyObjects([each.ravel().tolist() for each in polygons], *size)))


def _draw_runs(counts: Any, stated: Size | None, location: str, size: Size) -> np.ndarray:
    from pycocotools import mask

    lengths = _unpacked(counts) if isinstance(counts, str) else counts
    are_lengths = isinstance(lengths, list) and all(type(each) is int and each >= 0 for each in lengths)
    if stated != size or not are_lengths or sum(lengths or ()) != size[0] * size[1]:
        raise UserError(
            f"{location}: the run lengths do not add up to its image's {size[1]}x{size[0]} pixels, or 'size' is not "
            f"[{size[0]}, {size[1]}]. Export it again."
        )
    return _decoded(mask.frPyObjects({"counts": lengths, "size": list(size)}, *size))


def _decoded(runs: Any) -> np.ndarray:
    from pycocotools import mask

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of NumPy 2, about its __array__
        return mask.decode(runs)


def _unpacked(text: str) -> list[int] | None:
    """Returns the run lengths in COCO's compressed text, so that they can be checked; None if it is malformed.

    A letter carries five bits and a sixth for "more follow". A number is signed, and from the fourth on it is the
    difference to the length two before.
    """
    lengths: list[int] = []
    value = bits = 0
    for letter in text:
        code = ord(letter) - 48
        if not 0 <= code < 64 or bits > 30:
            return None
        value, bits = value | (code & 31) << bits, bits + 5
        if code < 32:
            lengths.append(value - ((code >> 4) << bits) + (lengths[-2] if len(lengths) > 2 else 0))
            value = bits = 0
    return None if bits else lengths


def _draw_patch(content: bytes, corner: np.ndarray, location: str, size: Size) -> np.ndarray:
    """Places a small mask file with its top left corner at (x, y)."""
    rows, columns = np.nonzero(MaskValues(threshold=0).decode(content, location))
    rows, columns = rows + int(corner[1]), columns + int(corner[0])
    inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    drawn = np.zeros(size, bool)
    drawn[rows[inside], columns[inside]] = True
    return drawn
