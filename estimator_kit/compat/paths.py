"""Works around TensorFlow (all versions) reading the path of a checkpoint as a glob pattern."""

import atexit
import functools
import os
import re
import shutil
import tempfile

from estimator_kit.errors import UserError

_SPECIAL = re.compile(r"[\[\]*?\\]")


def literal(folder: str) -> str:
    """Returns a path to `folder` that matches itself as a glob: a symbolic link, for a name like `lr=[0.1]`."""
    if not _SPECIAL.search(folder):
        return folder
    if "://" in folder:
        raise UserError(f"{folder}: TensorFlow cannot read checkpoints below a URL with any of []*?\\. Rename it.")
    return _link_to(os.path.abspath(folder))


def literal_prefix(prefix: str) -> str:
    """`literal` for the folder of a checkpoint's prefix."""
    return os.path.join(literal(os.path.dirname(prefix)), os.path.basename(prefix))


@functools.cache
def _link_to(folder: str) -> str:
    scratch = tempfile.mkdtemp(prefix="estimator-kit-link-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    os.symlink(folder, link := os.path.join(scratch, "folder"))
    return link
