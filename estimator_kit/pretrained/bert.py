"""Reads the architecture and the tokeniser settings that come with BERT's weights."""

from typing import Any

from estimator_kit.errors import UserError
from estimator_kit.pretrained.known_maps import BERT, recognise
from estimator_kit.pretrained.sources import companion_json, open_weights
from estimator_kit.pretrained.tokenizer_files import read_tokenizer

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


def describe_bert(path: str, with_tokenizer: bool = True) -> dict[str, Any] | None:
    """Returns the `architecture` and `WordPiece` arguments of the weights at `path`; None if they are not BERT's."""
    stored, known = recognise(open_weights(path))
    if "vocabulary" in stored.studied:
        return stored.studied
    if known is not BERT:
        return None
    config = stored.settings or companion_json(path, "bert_config.json")
    kinds = config.get("model_type", "bert"), config.get("position_embedding_type", "absolute")
    if kinds != ("bert", "absolute"):
        raise UserError(f"{path} holds a '{kinds[0]}' model with {kinds[1]} positions; only plain BERT fits.")
    if config.get("is_decoder"):
        raise UserError(f"{path} holds a BERT with is_decoder, which attends only to the left; only plain BERT fits.")
    architecture = {ours: config[key] for key, ours in _SIZES.items() if key in config}
    return {"architecture": architecture} | (read_tokenizer(path) if with_tokenizer else {})
