"""The base class of models that contain a BERT."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, Location, Options, PositiveInt
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.source import Source, spread
from estimator_kit.model_fns.base import ExportSpec, Model
from estimator_kit.model_fns.text import wordpiece
from estimator_kit.model_fns.text.bert import ACTIVATIONS, Architecture, hidden_states
from estimator_kit.networks.scope import Scope
from estimator_kit.pretrained.bert import describe_bert
from estimator_kit.pretrained.tokenizer_files import read_tokenizer

_VOCABULARY_SAMPLE = 50_000


class Bert(Options):
    """BERT's size and tokeniser. Options that are not set come from the warm start's weights."""

    layers: PositiveInt | None = None
    """The number of Transformer layers; 2 without pretrained weights. A deeper source gives its first layers."""
    width: PositiveInt | None = None
    """The hidden size; 128 without pretrained weights."""
    heads: PositiveInt | None = None
    """The number of attention heads; `width / 64` without pretrained weights."""
    feed_forward: PositiveInt | None = None
    """The size of the feed-forward layers; `4 * width` without pretrained weights."""
    vocabulary: Location | None = None
    """A `vocab.txt`, its folder or `hf://owner/name`. By default the weights' own, or built from the training texts."""
    lower_case: bool | None = None
    """Whether to lower-case text. By default as the tokeniser's files say; else true unless the vocabulary is cased."""
    dropout: BelowOne = 0.1
    """The dropout rate on embeddings, attention weights and layer outputs."""


class TextModel(Model):
    """A model with a BERT, whose size, vocabulary and casing are fixed when a run begins."""

    bert: Bert = Bert()
    max_length: Annotated[int, Field(ge=4)] = 64
    """The sequence length in tokens, including `[CLS]` and `[SEP]`. Longer texts are truncated."""

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        """Resolves the architecture and the tokeniser, from the options, the weights and the training texts."""
        described = (describe_bert(path, with_tokenizer=not self.bert.vocabulary) for path in weights)
        pretrained = next((each for each in described if each is not None), None)
        settings = dict(pretrained or {})
        if self.bert.vocabulary:
            settings = {"architecture": settings.get("architecture", {})} | read_tokenizer(self.bert.vocabulary)
        if self.bert.lower_case is not None:
            settings["lower_case"] = self.bert.lower_case
        if "vocabulary" not in settings:
            if pretrained is not None or self.bert.vocabulary or "tokens" in examples.read(0):
                raise UserError("model.bert.vocabulary: no vocab.txt was found. Give the path of the one to use.")
            samples = in_threads(examples.read, spread(len(examples), min(len(examples), _VOCABULARY_SAMPLE)))
            texts = (sample[name] for sample in samples for name in self.texts if name in sample)
            settings["vocabulary"] = wordpiece.learn_vocabulary(texts, settings.setdefault("lower_case", True))
        settings.setdefault("lower_case", wordpiece.is_lower_case(settings["vocabulary"]))
        config = self._architecture(settings.get("architecture", {}), settings["vocabulary"], pretrained is not None)
        return settings | {"architecture": dataclasses.asdict(config)}

    def _architecture(self, stored: dict[str, Any], vocabulary: str, is_pretrained: bool) -> Architecture:
        """Merges the configured sizes, those `stored` with the weights and the defaults, and checks the result."""
        given = self.bert.model_dump(include={"layers", "width", "heads", "feed_forward"}, exclude_none=True)
        if is_pretrained and not {"layers", "heads"} <= (stored | given).keys():
            raise UserError("The weights come without a config.json: give model.bert.layers, width and heads.")
        for name in given.keys() & stored.keys() - {"layers"}:
            if (size := given[name]) != stored[name]:
                raise UserError(f"model.bert.{name}: {size}, but the weights have {stored[name]}. Remove the key.")
        width, pieces = (stored | given).get("width", 128), vocabulary.count("\n") + 1
        sizes = {"layers": 2, "width": width, "heads": max(1, width // 64), "feed_forward": 4 * width, "pieces": pieces}
        config = Architecture(**sizes | stored | given)
        if config.width % config.heads:
            raise UserError(f"model.bert.heads: {config.heads} does not divide the width, {config.width}.")
        if pieces > config.pieces:
            raise UserError(f"model.bert.vocabulary has {pieces:,} pieces, but the weights have {config.pieces:,}.")
        if self.max_length > config.positions:
            raise UserError(f"model.max_length: {self.max_length} is more than BERT's {config.positions} positions.")
        if config.activation not in ACTIVATIONS:
            raise UserError(f"The weights use '{config.activation}'. {suggest(config.activation, ACTIVATIONS)}")
        return config

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.facts.studied["architecture"])

    @property
    def tokenizer(self) -> wordpiece.WordPiece:
        return wordpiece.cached_tokenizer(**self._tokenizer_arguments())

    def _tokenizer_arguments(self) -> dict[str, Any]:
        studied = self.facts.studied
        options = {name: studied.get(name, default) for name, default in wordpiece.DEFAULT_OPTIONS.items()}
        return {"vocabulary": studied["vocabulary"], "lower_case": studied["lower_case"], **options}

    def hidden_states(
        self, scope: Scope, tokens: tf.Tensor, position: int, layers: int | None = None
    ) -> list[tf.Tensor]:
        """Returns the output at `position` of each of BERT's first `layers`, by default all: [batch, width]."""
        config = dataclasses.replace(self.architecture, layers=layers or self.architecture.layers)
        return hidden_states(scope / "bert", tokens, position, self.tokenizer.padding, config, self.bert.dropout)

    def assets(self) -> dict[str, str]:
        return super().assets() | {"vocab.txt": self.facts.studied["vocabulary"] + "\n"}

    def export_spec(self) -> ExportSpec:
        spec = super().export_spec()  # an ensemble tokenises once, so its members must tokenise alike
        return dataclasses.replace(spec, ensemble_key=spec.ensemble_key and (spec.ensemble_key, self.encoding_key()))

    def encoding_key(self) -> tuple[Any, ...]:
        """Returns every setting that `encode` depends on."""
        return self.max_length, *self._tokenizer_arguments().values()
