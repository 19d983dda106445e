"""Reads WebDataset shards: tar files in which the members of one sample differ only in their suffix.

Members are read by their offsets. Nothing is extracted, and links are not followed.
"""

import logging
import os
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs import folders
from estimator_kit.inputs.source import Example, Source

log = logging.getLogger(__name__)

SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_MEMBERS, MAX_IMAGE_BYTES, MAX_TEXT_BYTES, MAX_NAME_CHARACTERS = 300_000, 2**28, 2**20, 1024
CAPTION_SUFFIXES = (".txt", ".caption", ".text")
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")

_Extent = tuple[int, int]
"""A member's offset and size."""


def is_tar(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def tar_source(paths: Sequence[str]) -> Source:
    """Returns the samples that have an image and a caption, with ids such as `00000.tar#000017`.

    An example holds the bytes of its `image` and its `caption`, and their `location` for messages.
    """
    ids: list[str] = []

    def index_shard(shard: int) -> np.ndarray:
        samples = _samples(paths[shard])
        ids.extend(f"{os.path.basename(paths[shard])}#{key}" for key in samples)
        return np.array([(shard, *image, *text) for image, text in samples.values()], np.int64).reshape(-1, 5)

    extents = np.concatenate(map_all(index_shard, range(len(paths))))
    if not ids:
        raise UserError(f"No sample in {listing(paths, 3)} has an image and a caption, such as 1.jpg and 1.txt.")

    def read(index: int) -> Example:
        shard, image_at, image_size, text_at, text_size = extents[index].tolist()
        with files.reading(paths[shard]), files.open_binary(paths[shard]) as file:
            file.seek(image_at)
            image = file.read(image_size)
            file.seek(text_at)
            text = file.read(text_size)
        location = os.path.join(os.path.dirname(paths[shard]), ids[index])
        return {"image": image, "caption": text, "location": location}

    return Source(ids, read, list(paths))


def _samples(path: str) -> dict[str, tuple[_Extent, _Extent]]:
    """Returns the image and the caption of each sample, by key."""
    images: dict[str, _Extent] = {}
    texts: dict[str, _Extent] = {}
    links = []
    for member in _members(path):
        *parents, name = [part for part in member.name.split("/") if part not in ("", ".", "..")] or [""]
        is_image = folders.is_image(name)
        if name.startswith(".") or member.isdir() or not (is_image or name.lower().endswith(CAPTION_SUFFIXES)):
            continue
        key, found = "/".join([*parents, os.path.splitext(name)[0]]), images if is_image else texts
        if member.size > (limit := MAX_IMAGE_BYTES if is_image else MAX_TEXT_BYTES):
            raise UserError(f"{path}: {member.name} has {member.size:,} bytes; the limit is {limit:,}. Remove it.")
        if key in found:
            raise UserError(f"{path}: the sample '{key}' has two {'images' if is_image else 'captions'}. Keep one.")
        if not member.isreg() or member.issparse():
            links.append(member.name)
        elif member.size:
            found[key] = member.offset_data, member.size
    if links:
        log.warning("%s: links and special files are not read: %s.", path, listing(links, 3))
    if incomplete := sorted(images.keys() ^ texts.keys()):
        log.warning("%s: samples without an image or a caption are not used: %s.", path, listing(incomplete, 3))
    elif not images:
        log.warning("%s holds no samples.", path)
    return {key: (image, texts[key]) for key, image in images.items() if key in texts}


class _HeaderReader:
    """A file for `tarfile`, which would otherwise allocate whatever size an extended header claims."""

    def __init__(self, file: Any) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_TEXT_BYTES:
            raise ValueError(f"a header claims {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
        return self._read(size)


def _members(path: str) -> Iterator[tarfile.TarInfo]:
    if not (start := files.read_bytes(path, 8)):
        return
    if start.startswith(_COMPRESSED):
        raise UserError(
            f"{path} is compressed, so its samples cannot be read in random order. Store it as a plain tar."
        )
    with files.reading(path), files.open_binary(path) as file:
        try:
            archive: Any = tarfile.TarFile(fileobj=_HeaderReader(file))  # type: ignore[arg-type]
            for count, member in enumerate(iter(archive.next, None), 1):
                archive.members.clear()
                if count > MAX_MEMBERS or len(member.name) > MAX_NAME_CHARACTERS:
                    raise UserError(
                        f"{path} has more than {MAX_MEMBERS:,} members, or a name of more than "
                        f"{MAX_NAME_CHARACTERS:,} characters, which are the limits. Write smaller shards."
                    )
                yield member
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops at a bad header in silence
                raise ValueError(f"no header or end marker at byte {archive.offset:,}")
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise UserError(f"{path} is cut short, damaged or not a tar file: {error}. Replace or remove it.") from None
