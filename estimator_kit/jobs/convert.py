"""The verb `convert`."""

import logging
import os
import shlex
from dataclasses import dataclass

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.config import yaml_text
from estimator_kit.config.options import absolute
from estimator_kit.config.reading import ConfigSource, Overrides
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import load_config
from estimator_kit.inputs import records
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats.pixel_survey import prepare_in_format
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.source import Source
from estimator_kit.report import terminal
from estimator_kit.run_dir.directory import Folder

log = logging.getLogger(__name__)
_SHARD_EXAMPLES = 2048


@dataclass(frozen=True)
class Converted:
    output: str
    examples: dict[str, int]


def convert(config: ConfigSource, overrides: Overrides = (), *, output: Folder) -> Converted:
    """Writes every split of a config's data as shuffled TFRecord shards, for the `Records` data class."""
    folder, data = absolute(output), load_config(config, overrides).data
    if files.names_in(folder):
        raise UserError(f"--output: {folder} is not empty. Give a new or empty folder.")
    prepared = prepare_in_format(data)
    if not prepared.splits:
        raise UserError(f"{data.name} does not list its examples, so they cannot be converted.")
    with files.scratch_beside(folder) as partial:
        files.write_json(os.path.join(partial, records.DESCRIPTION), records.describe(data, prepared))
        for split, source in prepared.splits.items():
            _write_split(source, os.path.join(partial, split), has_all_bands=not (data.pixels and data.pixels.bands))
        files.move(partial, folder)
    kept = {key: value for key, value in data.plain(brief=True).items() if key in Data.model_fields and value}
    setting = yaml_text.dump({"class": "Records", "root": folder} | kept, one_line=True)
    log.info("Wrote %s. Read it with: --set %s", folder, shlex.quote(f"data={setting}"))
    return Converted(folder, {split: len(source) for split, source in prepared.splits.items()})


def _write_split(source: Source, stem: str, has_all_bands: bool) -> None:
    def encode(index: int) -> bytes:
        original = source.originals[index] if source.originals else None
        return records.encode({"id": source.ids[index], **source.read(index)}, original, has_all_bands)

    parts = np.array_split(np.random.RandomState(0).permutation(len(source)), -(-len(source) // _SHARD_EXAMPLES))
    with terminal.Meter(os.path.basename(stem), len(source)).shown() as meter:
        encoded = meter.counting(in_threads(encode, np.concatenate(parts)))
        for shard, indices in enumerate(parts):
            with tf.io.TFRecordWriter(f"{stem}-{shard:05}-of-{len(parts):05}") as writer:
                for _ in indices:
                    writer.write(next(encoded))
