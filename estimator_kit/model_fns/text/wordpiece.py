"""BERT's WordPiece tokeniser. A literal `[SEP]` in a text is tokenised as ordinary text, not as the special token."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import tokenizers

from estimator_kit.errors import UserError, suggest

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused1]")
DEFAULT_OPTIONS = {"strip_accents": None, "split_chinese": True, "clean_text": True, "longest_word": 200}
"""The settings of Google's BERT. With `strip_accents: None`, accents are stripped if text is lower-cased.

A word with more than `longest_word` characters becomes `[UNK]`.
"""
_MAX_WORDS = 30_000


class WordPiece:
    """Maps a text to token ids, without adding special tokens.

    Attributes:
        padding, unknown, start, end: The ids of `[PAD]`, `[UNK]`, `[CLS]` and `[SEP]`.
    """

    def __init__(self, vocabulary: str, lower_case: bool, **options: Any) -> None:
        """Takes the text of a `vocab.txt`, in which line n is token n, and overrides of `DEFAULT_OPTIONS`."""
        options = DEFAULT_OPTIONS | options
        self._ids = {piece: index for index, piece in enumerate(vocabulary.split("\n"))}
        self.padding, self.unknown, self.start, self.end = map(self.id_of, _SPECIAL[:4])
        model = tokenizers.models.WordPiece(self._ids, max_input_chars_per_word=options["longest_word"])
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            clean_text=options["clean_text"],
            handle_chinese_chars=options["split_chinese"],
            strip_accents=options["strip_accents"],
            lowercase=lower_case,
        )
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._compiled = tokenizer.compile()

    def __call__(self, text: str) -> list[int]:
        return self._compiled.encode(text).ids

    def id_of(self, piece: str) -> int:
        """Returns a token's id, or raises a `UserError` if the vocabulary lacks it."""
        if piece not in self._ids:
            raise UserError(f"The vocabulary has no piece '{piece}'. {suggest(piece, self._ids)}")
        return self._ids[piece]


cached_tokenizer = functools.lru_cache(maxsize=4)(WordPiece)


def is_lower_case(vocabulary: str) -> bool:
    """Whether the vocabulary is uncased: no token starts with a capital from A to Z."""
    return not re.search(r"^[A-Z]", vocabulary, re.MULTILINE)


def learn_vocabulary(texts: Iterable[str], lower_case: bool) -> str:
    """Builds the text of a `vocab.txt` from all characters and the most frequent words of `texts`.

    Unlike a WordPiece trainer it is deterministic, so every worker gets the same vocabulary.
    """
    words: collections.Counter[str] = collections.Counter()
    for text in texts:
        if lower_case:
            letters = unicodedata.normalize("NFD", text.lower())
            text = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")
        words.update(re.findall(r"[^\W_]+|\S", text))
    alphabet = sorted({letter for word in words for letter in word})
    commonest = [word for word, _ in words.most_common(_MAX_WORDS)]
    return "\n".join(dict.fromkeys([*_SPECIAL, *alphabet, *(f"##{letter}" for letter in alphabet), *commonest]))
