"""A mapping that remembers where each of its keys came from."""

from typing import Any


class Layered(dict[str, Any]):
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
        twin = Layered(self.origin)
        for key, value in self.items():
            twin.put(key, value, self.origins[key], self.ranks[key])
        return twin

    def origin_of(self, path: tuple[str | int, ...]) -> str:
        """The origin of the deepest part of `path` that was given."""
        origin, value = self.origin, self
        for key in path:
            if isinstance(value, Layered) and key in value:
                origin, value = value.origins[str(key)], value[str(key)]
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
                origin = getattr(value, "origin", origin)
        return origin


def flattened(settings: dict[str, Any], separator: str) -> dict[str, Any]:
    """Nested mappings as one, whose keys are paths."""
    found: dict[str, Any] = {}
    for key, value in settings.items():
        inner = flattened(value, separator) if isinstance(value, dict) else None
        found |= {key: value} if inner is None else {f"{key}{separator}{rest}": leaf for rest, leaf in inner.items()}
    return found
