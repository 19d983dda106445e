"""BERT's tokeniser. Text that spells a special token, such as `[SEP]`, stays text."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import tokenizers

from estimator_kit.errors import UserError, suggest

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused1]")
USUAL_OPTIONS = {"strip_accents": None, "split_chinese": True, "clean_text": True, "longest_word": 200}
"""Those of Google's BERT. `strip_accents: None` strips them from lower-cased text; a longer word is `[UNK]`."""
_MOST_WORDS = 30_000


class WordPiece:
    def __init__(self, vocabulary: str, lower_case: bool, strip_accents: bool | None, **options: Any) -> None:
        """`vocabulary` has one piece on each line, and ids count lines from 0. `options` replace `USUAL_OPTIONS`."""
        options = USUAL_OPTIONS | options
        self._ids = {piece: number for number, piece in enumerate(vocabulary.split("\n"))}
        self.padding, self.unknown, self.start, self.end = map(self.id_of, _SPECIAL[:4])
        model = tokenizers.models.WordPiece(self._ids, max_input_chars_per_word=options["longest_word"])
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            clean_text=options["clean_text"],
            handle_chinese_chars=options["split_chinese"],
            strip_accents=strip_accents,
            lowercase=lower_case,
        )
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._compiled = tokenizer.compile()

    def __call__(self, text: str) -> list[int]:
        return self._compiled.encode(text).ids

    def id_of(self, piece: str) -> int:
        if piece not in self._ids:
            raise UserError(f"The vocabulary has no piece '{piece}'. {suggest(piece, self._ids)}")
        return self._ids[piece]


word_piece = functools.lru_cache(maxsize=4)(WordPiece)


def is_lower_case(vocabulary: str) -> bool:
    """An uncased vocabulary has capitals only in its special tokens."""
    return not re.search(r"^[A-Z]", vocabulary, re.MULTILINE)


def learn_vocabulary(texts: Iterable[str], lower_case: bool) -> str:
    """Every letter and the commonest words. Unlike a WordPiece trainer's result, it is the same on every worker."""
    words: collections.Counter[str] = collections.Counter()
    for text in texts:
        if lower_case:
            letters = unicodedata.normalize("NFD", text.lower())
            text = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")
        words.update(re.findall(r"[^\W_]+|\S", text))
    alphabet = sorted({letter for word in words for letter in word})
    commonest = [word for word, _ in words.most_common(_MOST_WORDS)]
    return "\n".join(dict.fromkeys([*_SPECIAL, *alphabet, *(f"##{letter}" for letter in alphabet), *commonest]))
