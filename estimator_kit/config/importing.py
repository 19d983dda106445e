"""Imports the user's own code, which a config names by module or by file."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Annotated, Any

from absl import flags
from pydantic import AfterValidator

from estimator_kit.config import user_flags
from estimator_kit.config.options import absolute
from estimator_kit.errors import UserError, suggest

_refused_for: ContextVar[str] = ContextVar("refused_for", default="")


@contextlib.contextmanager
def refused(source: str) -> Iterator[None]:
    """Makes `import_module` raise inside the block, while settings from the untrusted `source` are validated."""
    token = _refused_for.set(source)
    try:
        yield
    finally:
        _refused_for.reset(token)


def import_all(names: Iterable[str] | str) -> None:
    """Imports each of the modules or `.py` files in `names`."""
    for name in [names] if isinstance(names, str | os.PathLike) else names:
        import_module(str(name))


def import_module(name: str) -> ModuleType:
    """Imports a user's module, and parses the absl flags that it defines.

    Args:
        name: `package.module`, which may be in the working directory, or `path/to/module.py`.

    Returns:
        The module.
    """
    if source := _refused_for.get():
        raise UserError(f"{source} names the code {name}. A module is data, so that is not run.")
    importlib.import_module("estimator_kit.compat")  # before the user's code loads TensorFlow
    folder, module = os.getcwd(), name
    if name.endswith(".py"):
        if not os.path.isfile(name := absolute(name)):
            raise UserError(f"the file {name} does not exist.")
        folder, module = os.path.split(name.removesuffix(".py"))
    search_in(folder)
    user_flags.allow_defaults()
    try:
        imported = _import_file(module, name) if name.endswith(".py") else importlib.import_module(module)
        user_flags.parse()
        return imported
    except flags.UnparsedFlagAccessError as error:
        raise UserError(f"cannot import {name}: {error} Read the flag inside a function.") from None
    except flags.Error as error:
        raise UserError(f"the flags of {name}: {error}") from None
    except ModuleNotFoundError as error:
        raise UserError(f"cannot import {name}: {error}. Install it, or give the path of its .py file.") from None
    except SyntaxError as error:
        raise UserError(f"cannot import {name}: {error.filename}:{error.lineno}: {error.msg}.") from None


def search_in(folder: str) -> None:
    """Adds `folder` to the end of the import path."""
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def _import_file(module: str, path: str) -> ModuleType:
    """Imports a file once. It is named `module`, with underscores added if that name is taken."""
    while module in sys.modules and getattr(sys.modules[module], "__file__", None) != path:
        module += "_"
    if module not in sys.modules:
        spec = importlib.util.spec_from_file_location(module, path)
        assert spec and spec.loader
        sys.modules[module] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[module])
        except BaseException:
            del sys.modules[module]
            raise
    return sys.modules[module]


def resolve(reference: str) -> Any:
    """Imports and returns the function or class that `module:name` or `file.py:name` refers to."""
    module_name, colon, name = reference.rpartition(":")
    if not colon:
        raise UserError(f"'{reference}' should be 'package.module:name' or 'path/to/file.py:name'.")
    module = import_module(module_name)
    if not callable(getattr(module, name, None)):
        choices = [each for each, value in vars(module).items() if callable(value)]
        raise UserError(f"{module_name} has no function or class '{name}'. {suggest(name, choices)}")
    return getattr(module, name)


def call_with(function: Any, offered: dict[str, Any], **always: Any) -> Any:
    """Calls `function` with `always`, plus the `offered` arguments that its signature names, as Estimator does."""
    wanted = inspect.signature(function).parameters
    return function(**always, **{name: value for name, value in offered.items() if name in wanted})


def anchored(name: str) -> str:
    """Makes the path of a `.py` file absolute. A module name is returned unchanged."""
    return absolute(name) if name.endswith(".py") else name


def _resolves(reference: str) -> str:
    try:
        resolve(reference)
    except UserError as error:
        raise ValueError(str(error)) from None
    module, _, name = reference.rpartition(":")
    return f"{anchored(module)}:{name}"


Reference = Annotated[str, AfterValidator(_resolves)]
"""An option that names a function or class as `module:name`. Validation imports it."""
