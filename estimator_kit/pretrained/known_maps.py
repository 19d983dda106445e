"""Variable maps for published weights, recognised by the names in them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from estimator_kit.pretrained.sources import StoredWeights


@dataclass(frozen=True)
class KnownMap:
    """The variable map of one family of published weights."""

    marker: str
    """A variable name that identifies the family."""
    scope: str
    """The scope of the model that the weights belong in."""
    body: str
    """A pattern of source variables that must all be loaded. If any is left over, the source is a deeper network."""
    names: dict[str, str]


def _layer(ours: str, theirs: str, leaves: dict[str, str]) -> dict[str, str]:
    return {f"{ours}/{our_leaf}": theirs + their_leaf for our_leaf, their_leaf in leaves.items()}


_KERNEL = {"kernel": ".weight"}
_NORM = {"gamma": ".weight", "beta": ".bias", "moving_mean": ".running_mean", "moving_variance": ".running_var"}
_UNIT = r"encoder/block(\d)/unit(\d+)"
RESNET = KnownMap(
    marker="layer1.0.conv1.weight",
    scope="encoder",
    body=r"layer\d\..*",
    names={
        r"encoder/input/(\w+)": r"input.\1",
        **_layer("encoder/stem/conv", "conv1", _KERNEL),
        **_layer("encoder/stem/norm", "bn1", _NORM),
        **_layer(rf"{_UNIT}/conv(\d)", r"layer\1.\2.conv\3", _KERNEL),
        **_layer(rf"{_UNIT}/norm(\d)", r"layer\1.\2.bn\3", _NORM),
        **_layer(f"{_UNIT}/shortcut/conv", r"layer\1.\2.downsample.0", _KERNEL),
        **_layer(f"{_UNIT}/shortcut/norm", r"layer\1.\2.downsample.1", _NORM),
    },
)
BERT = KnownMap(marker="bert/embeddings/word_embeddings", scope="bert", body="", names={})
_TO_GOOGLE_NAMES = {
    r"^(bert\.)?": "bert.",
    r"layer\.(\d+)": r"layer_\1",
    r"_embeddings\.weight": "_embeddings",
    r"LayerNorm\.weight": "LayerNorm.gamma",
    r"LayerNorm\.bias": "LayerNorm.beta",
    r"\.weight": ".kernel",
    r"\.": "/",
}


def recognise(stored: StoredWeights) -> tuple[StoredWeights, KnownMap | None]:
    """Returns the weights and their known map, if any. Image weights gain the input normalisation that they expect."""
    if RESNET.marker not in stored.shapes:
        aliases = {_googles_name(name): name for name in stored.shapes}
        is_bert = not stored.studied and (BERT.marker in stored.shapes or BERT.marker in aliases)
        if not is_bert:
            return stored, None
        layout = stored.layout or (None if BERT.marker in stored.shapes else "pytorch")  # by `transformers`' names
        return replace(stored, aliases=aliases | stored.aliases, layout=layout), BERT
    preprocessing = stored.settings.get("pretrained_cfg", stored.settings)
    added = {
        "input.mean": 255 * np.array(preprocessing.get("mean", [0.485, 0.456, 0.406])),
        "input.deviation": 255 * np.array(preprocessing.get("std", [0.229, 0.224, 0.225])),
    }
    shapes = stored.shapes | {name: value.shape for name, value in added.items()}
    extended = replace(stored, shapes=shapes, read=lambda name: added[name] if name in added else stored.read(name))
    return replace(extended, layout=stored.layout or "pytorch"), RESNET


def _googles_name(name: str) -> str:
    """Converts the name of a BERT variable in `transformers` to its name in Google's checkpoints."""
    for pattern, replacement in _TO_GOOGLE_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
