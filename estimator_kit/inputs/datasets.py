"""An experiment's splits as loaders. Each is read when first asked for, and all share one memory budget."""

from typing import TYPE_CHECKING

from estimator_kit.compat import tf
from estimator_kit.errors import KitError
from estimator_kit.inputs import facts
from estimator_kit.inputs.base import TRAIN
from estimator_kit.inputs.loader import Loader, spread
from estimator_kit.inputs.pipeline import ReadAhead
from estimator_kit.inputs.source import Source
from estimator_kit.model_fns.linear_eval import features
from estimator_kit.runtime import hardware
from estimator_kit.transforms.base import Chain

if TYPE_CHECKING:
    from estimator_kit.experiment.experiment import Experiment


class Loaders:
    def __init__(self, experiment: "Experiment") -> None:
        self._experiment = experiment
        self.ahead = ReadAhead()
        self._loaders: dict[tuple[str, str], Loader] = {}

    def training(self) -> Loader:
        """Through the transforms up to the first random one; or, for a model that caches them, as features."""
        experiment = self._experiment
        if experiment.model.caches_features:
            return self._whole(TRAIN)
        if ("training", TRAIN) not in self._loaders:
            loader = Loader(experiment.source(TRAIN), experiment.chain.split()[0], experiment.facts.specs(), False)
            loader.cache_within(self._budget())
            self._loaders["training", TRAIN] = loader
        return self._loaders["training", TRAIN]

    def scored(self, split: str) -> Loader:
        """As evaluation sees it. Under a cap, that is examples spread evenly over the split."""
        source, limit = self._experiment.source(split), self._experiment.evaluation_limit
        if not limit or limit >= len(source):
            return self._whole(split)
        if ("capped", split) not in self._loaders:
            self._loaders["capped", split] = self._deterministic(source.take(spread(len(source), limit)))
        return self._loaders["capped", split]

    def whole_training_split(self) -> Loader:
        """As evaluation would see it."""
        return self._whole(TRAIN)

    def failure(self) -> KitError | None:
        """The bad file that stopped an input pipeline, if one did."""
        return next(filter(None, (loader.failure for loader in self._loaders.values())), None)

    def _whole(self, split: str) -> Loader:
        if ("whole", split) not in self._loaders:
            self._loaders["whole", split] = self._deterministic(self._experiment.source(split))
        return self._loaders["whole", split]

    def _deterministic(self, source: Source) -> Loader:
        experiment, model = self._experiment, self._experiment.model
        loader = Loader(source, experiment.chain, experiment.facts.specs(), keep_examples=True)
        if extractor := experiment.extractor:

            def file() -> str:
                data = experiment.config.data.plain(), facts.digests({"": source})
                return features.cache_file(extractor.front.fingerprint, model.plain(), experiment.chain, data)

            specs = {name: tf.TensorSpec([width]) for name, width in extractor.widths.items()}
            specs |= {name: loader.specs[name] for name in model.targets}
            computed = features.feature_source(
                loader, extractor, model.targets, experiment.evaluation_batch_size, self._budget(), file
            )
            loader = Loader(computed, Chain([]), specs, keep_examples=True)
        loader.cache_within(self._budget())
        return loader

    def _budget(self) -> float:
        gigabytes = self._experiment.config.runtime.cache_gigabytes
        whole = hardware.cache_budget() if gigabytes is None else gigabytes * 2**30
        return whole - sum(loader.cached_bytes for loader in self._loaders.values())
