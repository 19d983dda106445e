"""A dict that records the file and line of each key, for error messages."""

from typing import Any


class Layered(dict[str, Any]):
    """A mapping from a config file. `origin` is where it starts."""

    def __init__(self, origin: str = "") -> None:
        super().__init__()
        self.origin = origin
        self.origins: dict[str, str] = {}
        """`file:line`, or the `--set` argument."""
        self.ranks: dict[str, int] = {}
        """Higher for a key that a later file set."""

    def put(self, key: str, value: Any, origin: str, rank: int = 0) -> None:
        self[key], self.origins[key], self.ranks[key] = value, origin, rank

    def copy(self) -> "Layered":
        copied = Layered(self.origin)
        for key, value in self.items():
            copied.put(key, value, self.origins[key], self.ranks[key])
        return copied

    def origin_of(self, path: tuple[str | int, ...]) -> str:
        """Returns the origin of the key at `path`, or of its nearest parent that exists."""
        origin, value = self.origin, self
        for key in path:
            if isinstance(value, Layered) and key in value:
                origin, value = value.origins[str(key)], value[str(key)]
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
                origin = getattr(value, "origin", origin)
        return origin


def flattened(settings: dict[str, Any], separator: str) -> dict[str, Any]:
    """Flattens nested mappings: {"a": {"b": 1}} becomes {"a.b": 1} with the separator "."."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        inner = flattened(value, separator) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}{separator}{rest}": leaf for rest, leaf in inner.items()}
    return flat
