"""Detects weights whose names and shapes fit a network, but which were trained in a different architecture."""

import re
from typing import Any

from estimator_kit.errors import listing
from estimator_kit.pretrained.sources import StoredWeights

_PLAIN_ARCHITECTURE = re.compile(r"(tv_|ssl_|swsl_|gluon_|wide_)?resnet\d+(_v1b|_2)?")
_PLAIN_NAME = re.compile(r"(layer\d\.\d+\.)?(conv\d\.weight|(bn\d|downsample\.1)\.\w+|downsample\.0\.weight)")
_BODY = re.compile(r"(layer\d|conv1|bn1|act1|maxpool)\..*")
_HEAD_OR_TRAINING_ARGUMENTS = {
    *("num_classes", "global_pool", "in_chans", "zero_init_last"),
    *("drop_rate", "drop_path_rate", "drop_block_rate"),
}
_OPTIONS_WITHOUT_VARIABLES = ("stem", "block_strides", "last_relu")


def resnet_differences(source: StoredWeights) -> list[str]:
    """Lists how weights with torchvision's names differ from a plain ResNet, by their `config.json` and names."""
    differences = []
    architecture = source.settings.get("architecture")
    if architecture and not _PLAIN_ARCHITECTURE.fullmatch(architecture):
        differences.append(f"the architecture '{architecture}'")
    if arguments := sorted((source.settings.get("model_args") or {}).keys() - _HEAD_OR_TRAINING_ARGUMENTS):
        differences.append(f"the model_args {listing(arguments)}")
    if extra := [name for name in source.shapes if _BODY.fullmatch(name) and not _PLAIN_NAME.fullmatch(name)]:
        differences.append(f"the variables {listing(extra, 3)}")
    return differences


def encoder_problems(source: StoredWeights, encoder: Any) -> list[str]:
    """Lists the options that `source` was trained with and that `encoder` leaves at a different default."""
    return [
        f"The source was trained with model.encoder.{option}: {source.encoder[option]}. Set the same, or write out "
        f"{option}: {'null' if getattr(encoder, option) is None else getattr(encoder, option)} to change it on purpose."
        for option in _OPTIONS_WITHOUT_VARIABLES
        if option in source.encoder
        and hasattr(encoder, option)
        and option not in encoder.model_fields_set
        and source.encoder[option] != getattr(encoder, option)
    ]
