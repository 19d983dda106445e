"""What comes with BERT's weights: their size, their vocabulary and its casing."""

import io
from typing import Any

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.warm_start.known_maps import BERT, recognise
from estimator_kit.warm_start.sources import companion, open_weights

_SIZES = {
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "intermediate_size": "feed_forward",
    "vocab_size": "pieces",
    "max_position_embeddings": "positions",
    "type_vocab_size": "segments",
    "hidden_act": "activation",
    "layer_norm_eps": "epsilon",
}


def describe_bert(path: str) -> dict[str, Any] | None:
    """Whichever of `architecture`, `vocabulary`, `lower_case` and `strip_accents` are told. None if it is no BERT."""
    stored, known = recognise(open_weights(path))
    if "vocabulary" in stored.studied:
        return stored.studied
    if known is not BERT:
        return None
    config = _json(path, "bert_config.json") or stored.settings
    kinds = config.get("model_type", "bert"), config.get("position_embedding_type", "absolute")
    if kinds != ("bert", "absolute"):
        raise UserError(f"{path} holds a '{kinds[0]}' model with {kinds[1]} positions; only plain BERT fits.")
    return {"architecture": {ours: config[key] for key, ours in _SIZES.items() if key in config}} | read_tokenizer(path)


def read_tokenizer(path: str) -> dict[str, Any]:
    """From a vocabulary file, or from the files beside some weights."""
    listed = path if path.lower().endswith(".txt") else companion(path, "vocab.txt")
    whole = {} if listed else _json(path, "tokenizer.json")
    normalizer, config = whole.get("normalizer") or {}, _json(path, "tokenizer_config.json")
    found = {
        "lower_case": config.get("do_lower_case", normalizer.get("lowercase")),
        "strip_accents": config.get("strip_accents", normalizer.get("strip_accents")),
    }
    if listed:
        found["vocabulary"] = io.StringIO(files.read_text(listed), newline=None).read().rstrip("\n")
    elif whole.get("model", {}).get("type") == "WordPiece":
        found["vocabulary"] = "\n".join(sorted(whole["model"]["vocab"], key=whole["model"]["vocab"].get))
    return {key: value for key, value in found.items() if value is not None}


def _json(path: str, name: str) -> dict[str, Any]:
    found = companion(path, name)
    return files.read_json(found) if found else {}
