"""Variable maps for published weights, recognised by the names in them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from estimator_kit.pretrained.sources import StoredWeights


@dataclass(frozen=True)
class KnownMap:
    sign: str
    """A name that tells such weights from others."""
    scope: str
    """The part of a model that they are for."""
    body: str
    """The source's variables that must all find a place, or it is another depth."""
    names: dict[str, str]


def _layer(ours: str, theirs: str, leaves: dict[str, str]) -> dict[str, str]:
    return {f"{ours}/{our_leaf}": theirs + their_leaf for our_leaf, their_leaf in leaves.items()}


_KERNEL = {"kernel": ".weight"}
_NORM = {"gamma": ".weight", "beta": ".bias", "moving_mean": ".running_mean", "moving_variance": ".running_var"}
_UNIT = r"encoder/block(\d)/unit(\d+)"
RESNET = KnownMap(
    sign="layer1.0.conv1.weight",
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
BERT = KnownMap(sign="bert/embeddings/word_embeddings", scope="bert", body="", names={})
_AS_GOOGLE_NAMES_IT = {
    r"^(bert\.)?": "bert.",
    r"layer\.(\d+)": r"layer_\1",
    r"_embeddings\.weight": "_embeddings",
    r"LayerNorm\.weight": "LayerNorm.gamma",
    r"LayerNorm\.bias": "LayerNorm.beta",
    r"\.weight": ".kernel",
    r"\.": "/",
}


def recognise(stored: StoredWeights) -> tuple[StoredWeights, KnownMap | None]:
    """The map for these weights, if there is one; image weights gain the normalisation that they expect."""
    if RESNET.sign not in stored.shapes:
        aliases = {_googles_name(name): name for name in stored.shapes}
        is_bert = not stored.studied and (BERT.sign in stored.shapes or BERT.sign in aliases)
        if not is_bert:
            return stored, None
        layout = stored.layout or (None if BERT.sign in stored.shapes else "pytorch")  # by `transformers`' names
        return replace(stored, aliases=aliases | stored.aliases, layout=layout), BERT
    given = stored.settings.get("pretrained_cfg", stored.settings)
    added = {
        "input.mean": 255 * np.array(given.get("mean", [0.485, 0.456, 0.406])),
        "input.deviation": 255 * np.array(given.get("std", [0.229, 0.224, 0.225])),
    }
    shapes = stored.shapes | {name: value.shape for name, value in added.items()}
    whole = replace(stored, shapes=shapes, read=lambda name: added[name] if name in added else stored.read(name))
    return replace(whole, layout=stored.layout or "pytorch"), RESNET


def _googles_name(name: str) -> str:
    """From the name that `transformers` gives one of BERT's variables."""
    for pattern, replacement in _AS_GOOGLE_NAMES_IT.items():
        name = re.sub(pattern, replacement, name)
    return name
