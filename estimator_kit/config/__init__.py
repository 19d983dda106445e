"""YAML in, checked and frozen settings out."""

import sys
import types
from typing import Any

import estimator_kit


class _AlsoTheVerb(types.ModuleType):
    """Each verb is a function of the same name, and this package has the name of one."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return estimator_kit.resolve_config(*arguments, **options)


sys.modules[__name__].__class__ = _AlsoTheVerb
