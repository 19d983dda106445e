"""What the text models share: a BERT whose size, vocabulary and casing come with its weights."""

import dataclasses
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, Location, Options, PositiveInt
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.source import Source, spread
from estimator_kit.model_fns.base import ExportSpec, Model
from estimator_kit.model_fns.text import wordpiece
from estimator_kit.model_fns.text.bert import ACTIVATIONS, Architecture, read_at
from estimator_kit.networks.scope import Scope
from estimator_kit.pretrained.bert import describe_bert
from estimator_kit.pretrained.tokenizer_files import read_tokenizer

_STUDIED_EXAMPLES = 50_000


class Bert(Options):
    """What is left out comes from the warm start's weights."""

    layers: PositiveInt | None = None
    """2 without weights. Fewer than the weights have takes the first ones."""
    width: PositiveInt | None = None
    """128 without weights."""
    heads: PositiveInt | None = None
    """One for every 64 of the width, without weights."""
    feed_forward: PositiveInt | None = None
    """Four times the width, without weights."""
    vocabulary: Location | None = None
    """A `vocab.txt`, its folder or `hf://owner/name`. Without it or weights, one is made from the training texts."""
    lower_case: bool | None = None
    """By default as the tokeniser's files say; else true, unless the vocabulary has capitals."""
    dropout: BelowOne = 0.1


class TextModel(Model):
    bert: Bert = Bert()
    max_length: Annotated[int, Field(ge=4)] = 64
    """The most tokens of an example, `[CLS]` and `[SEP]` included. Longer texts are cut."""

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        described = (describe_bert(path, with_tokenizer=not self.bert.vocabulary) for path in weights)
        pretrained = next((told for told in described if told is not None), None)
        found = dict(pretrained or {})
        if self.bert.vocabulary:
            found = {"architecture": found.get("architecture", {})} | read_tokenizer(self.bert.vocabulary)
        if self.bert.lower_case is not None:
            found["lower_case"] = self.bert.lower_case
        if "vocabulary" not in found:
            if pretrained is not None or self.bert.vocabulary or "tokens" in examples.read(0):
                raise UserError("model.bert.vocabulary: no vocab.txt was found. Give the path of the one to use.")
            samples = in_threads(examples.read, spread(len(examples), min(len(examples), _STUDIED_EXAMPLES)))
            texts = (sample[name] for sample in samples for name in self.texts if name in sample)
            found["vocabulary"] = wordpiece.learn_vocabulary(texts, found.setdefault("lower_case", True))
        found.setdefault("lower_case", wordpiece.is_lower_case(found["vocabulary"]))
        shape = self._architecture(found.get("architecture", {}), found["vocabulary"], pretrained is not None)
        return found | {"architecture": dataclasses.asdict(shape)}

    def _architecture(self, told: dict[str, Any], vocabulary: str, is_pretrained: bool) -> Architecture:
        own = self.bert.model_dump(include={"layers", "width", "heads", "feed_forward"}, exclude_none=True)
        if is_pretrained and not {"layers", "heads"} <= (told | own).keys():
            raise UserError("The weights come without a config.json: give model.bert.layers, width and heads.")
        for name in own.keys() & told.keys() - {"layers"}:
            if own[name] != told[name]:
                raise UserError(f"model.bert.{name}: {own[name]}, but the weights have {told[name]}. Remove the key.")
        width, pieces = (told | own).get("width", 128), vocabulary.count("\n") + 1
        usual = {"layers": 2, "width": width, "heads": max(1, width // 64), "feed_forward": 4 * width, "pieces": pieces}
        shape = Architecture(**usual | told | own)
        if shape.width % shape.heads:
            raise UserError(f"model.bert.heads: {shape.heads} does not divide the width, {shape.width}.")
        if pieces > shape.pieces:
            raise UserError(f"model.bert.vocabulary has {pieces:,} pieces, but the weights have {shape.pieces:,}.")
        if self.max_length > shape.positions:
            raise UserError(f"model.max_length: {self.max_length} is more than BERT's {shape.positions} positions.")
        if shape.activation not in ACTIVATIONS:
            raise UserError(f"The weights use '{shape.activation}'. {suggest(shape.activation, ACTIVATIONS)}")
        return shape

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.facts.studied["architecture"])

    @property
    def tokenizer(self) -> wordpiece.WordPiece:
        return wordpiece.word_piece(**self._tokenizer_arguments())

    def _tokenizer_arguments(self) -> dict[str, Any]:
        studied = self.facts.studied
        options = {name: studied.get(name, usual) for name, usual in wordpiece.USUAL_OPTIONS.items()}
        return {"vocabulary": studied["vocabulary"], "lower_case": studied["lower_case"], **options}

    def read_at(self, scope: Scope, tokens: tf.Tensor, position: int, layers: int | None = None) -> list[tf.Tensor]:
        """The output of BERT's first `layers`, or of all, at one position: each [batch, width]."""
        shape = dataclasses.replace(self.architecture, layers=layers or self.architecture.layers)
        return read_at(scope / "bert", tokens, position, self.tokenizer.padding, shape, self.bert.dropout)

    def assets(self) -> dict[str, str]:
        return super().assets() | {"vocab.txt": self.facts.studied["vocabulary"] + "\n"}

    def export_spec(self) -> ExportSpec:
        spec = super().export_spec()  # an ensemble encodes each example once, so its members must encode alike
        return replace(spec, ensemble_key=spec.ensemble_key and (spec.ensemble_key, self.encoding()))

    def encoding(self) -> tuple[Any, ...]:
        """All that `encode` depends on."""
        return self.max_length, *self._tokenizer_arguments().values()
