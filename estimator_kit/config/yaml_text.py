"""Reads and writes YAML without its pitfalls: `1e-3` is a number, `010` is ten, keys are strings, and no code runs."""

import itertools
import math
import re
from typing import Any

import yaml

from estimator_kit.config.layered import Layered
from estimator_kit.errors import UserError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 32, 200_000
_WORDS = {"": None, "~": None, "null": None, ".inf": math.inf, ".nan": math.nan}
_WORDS |= dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def parse(content: bytes, name: str, problems: list[str], lines: bool = True) -> Any:
    """Parses a YAML document.

    Args:
        content: The document.
        name: What messages call it.
        problems: A message for each repeated key is appended to this list.
        lines: Whether messages include line numbers.

    Returns:
        The document's value, with `Layered` for its mappings.
    """
    if len(content) > MAX_BYTES:
        raise UserError(f"{name} is larger than {MAX_BYTES:,} bytes, which is the limit.")
    counter = itertools.count()

    def origin(mark: Any) -> str:
        return f"{name}:{mark.line + 1}" if lines and mark else name

    def build(node: yaml.Node, depth: int) -> Any:
        location = origin(node.start_mark)
        if depth > MAX_DEPTH or next(counter) > MAX_VALUES:
            raise UserError(
                f"{location}: past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values, aliases included."
            )
        if node.tag not in ("tag:yaml.org,2002:str", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map"):
            raise UserError(f"{location}: the tag {node.tag} is not supported.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        mapping, explicit = Layered(location), set()
        for key, item in node.value:
            key_origin, value = origin(key.start_mark), build(item, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"{key_origin}: a key must be a word. Put text with brackets or braces in quotes.")
            if key.value == "<<" and isinstance(value, Layered):
                for inherited in [each for each in value if each not in explicit]:
                    mapping.put(inherited, value[inherited], value.origins[inherited])
                continue
            if key.value in explicit:
                problems.append(
                    f"{key_origin}: '{key.value}' is repeated; it was given at {mapping.origins[key.value]}. Keep one."
                )
            explicit.add(key.value)
            mapping.put(key.value, value, key_origin)
        return mapping

    try:
        root = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        context = f" ({error.context} from {origin(error.context_mark)})" if error.context_mark else ""
        raise UserError(f"{origin(error.problem_mark)}: not valid YAML: {error.problem}{context}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{name} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{name} is nested deeper than {MAX_DEPTH} levels, which is the limit.") from None
    return None if root is None else build(root, 0)


def _scalar(text: str) -> Any:
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return _WORDS.get(text.lower(), text)
    if text.lstrip("+-").replace("_", "").isdecimal():
        return int(text)
    number = float(text)
    return int(number) if "e" in text.lower() and number.is_integer() and abs(number) < 2**53 else number


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `parse` would read as something else."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if _scalar(data) == data else "'")

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(value: Any, one_line: bool = False) -> str:
    """Returns YAML text that `parse` reads back as `value`."""
    if one_line:
        return yaml.dump([value], Dumper=_Dumper, sort_keys=False, default_flow_style=True, width=2**30).strip()[1:-1]
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
