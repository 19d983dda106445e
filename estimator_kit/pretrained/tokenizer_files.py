"""Reads the tokeniser files that come with BERT's weights. A setting that changes token ids is applied or refused."""

import io
from collections.abc import Iterator
from typing import Any

from estimator_kit import files
from estimator_kit.errors import listing, raise_all
from estimator_kit.pretrained.sources import companion, companion_json

_SPECIAL = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer")
_CLASSES_OF_TOKENIZER_JSON = ("PreTrainedTokenizer", "TokenizersBackend")
_TRANSFORMERS_LONGEST_WORD = 100


def read_tokenizer(path: str) -> dict[str, Any]:
    """Returns the `WordPiece` arguments that are set by a `vocab.txt` at `path`, or by the files next to weights."""
    vocab_file = path if path.lower().endswith(".txt") else companion(path, "vocab.txt")
    tokenizer = companion_json(path, "tokenizer.json")
    config = companion_json(path, "special_tokens_map.json") | companion_json(path, "tokenizer_config.json")
    if kind := companion_json(path, "config.json").get("tokenizer_class"):
        config.setdefault("tokenizer_class", kind)
    normalizer, model = tokenizer.get("normalizer") or {}, tokenizer.get("model", {})
    ids = model["vocab"] if isinstance(model.get("vocab"), dict) else {}
    if vocab_file:
        vocabulary = io.StringIO(files.read_text(vocab_file), newline=None).read().rstrip("\n")
    else:
        vocabulary = "\n".join(sorted(ids, key=ids.__getitem__))

    problems = [*_unsupported_config(config, bool(tokenizer)), *_unsupported_pipeline(tokenizer)]
    if added := _added_tokens(config, tokenizer, companion_json(path, "added_tokens.json")):
        problems.append(f"added tokens: {listing(added)}")
    pieces = dict(enumerate(vocabulary.split("\n")))
    if moved := [piece for piece, index in ids.items() if pieces.get(index) != piece]:
        problems.append(f"tokenizer.json has other ids than the vocabulary's lines: {listing(moved, 3)}")
    advice = "For BERT's plain WordPiece all the same, give model.bert.vocabulary a vocab.txt in a folder of its own."
    raise_all(f"The tokeniser of {path} has settings that the kit does not follow:", problems and [*problems, advice])

    arguments = {
        "vocabulary": vocabulary or None,
        "lower_case": config.get("do_lower_case", normalizer.get("lowercase")),
        "strip_accents": config.get("strip_accents", normalizer.get("strip_accents")),
        "split_chinese": config.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars")),
        "clean_text": normalizer.get("clean_text"),
        "longest_word": model.get("max_input_chars_per_word", _TRANSFORMERS_LONGEST_WORD if config else None),
    }
    return {key: value for key, value in arguments.items() if value is not None}


def _unsupported_config(config: dict[str, Any], has_tokenizer_json: bool) -> Iterator[str]:
    kind = config.get("tokenizer_class") or "BertTokenizer"
    if kind.removesuffix("Fast") not in (_CLASSES + _CLASSES_OF_TOKENIZER_JSON if has_tokenizer_json else _CLASSES):
        yield f"tokenizer_class: {kind}"
    if config.get("do_basic_tokenize") is False:
        yield "do_basic_tokenize: false"
    if kept := sorted(set(config.get("never_split") or ()) - set(_SPECIAL.values())):
        yield f"never_split: {listing(kept)}"
    for key, expected in _SPECIAL.items():
        if (token := _content(config.get(key) or expected)) != expected:
            yield f"{key}: {token}"


def _unsupported_pipeline(tokenizer: dict[str, Any]) -> Iterator[str]:
    """Yields the steps of a `tokenizer.json` that differ from BERT's."""
    for step, expected in [("normalizer", "BertNormalizer"), ("pre_tokenizer", "BertPreTokenizer")]:
        if step in tokenizer and (kind := (tokenizer[step] or {}).get("type")) != expected:
            yield f"{step}: {kind}"
    for key, expected in [("type", "WordPiece"), ("unk_token", "[UNK]"), ("continuing_subword_prefix", "##")]:
        if (value := tokenizer.get("model", {}).get(key, expected)) != expected:
            yield f"model.{key}: {value}"
    processor = tokenizer.get("post_processor") or {}
    template = [part["id"] for entry in processor.get("single", ()) for part in entry.values()]
    if processor.get("type") == "BertProcessing":
        template = [processor["cls"][0], "A", processor["sep"][0]]
    if processor and template != ["[CLS]", "A", "[SEP]"]:
        yield f"post_processor: {' '.join(template) or processor.get('type')}"


def _added_tokens(config: dict[str, Any], tokenizer: dict[str, Any], added: dict[str, int]) -> list[str]:
    """Tokens that `transformers` matches in the text before WordPiece, other than BERT's own five."""
    tokens = [*added, *tokenizer.get("added_tokens", ()), *filter(None, map(config.get, ("bos_token", "eos_token")))]
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        entries = config.get(key) or ()
        tokens += entries.values() if isinstance(entries, dict) else entries
    return sorted(set(map(_content, tokens)) - set(_SPECIAL.values()))


def _content(token: Any) -> str:
    return token["content"] if isinstance(token, dict) else token
