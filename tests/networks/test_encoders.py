import math

import pytest

from estimator_kit import registry
from estimator_kit.compat import keras, tf
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.scope import ForwardContext, Scope, Weights


def keras_count(name, last_layer=None):
    """The trainable parameters of a Keras application without its classifier, or up to `last_layer`.

    A batch norm without a scale counts as having one, as all of the kit's do.
    """
    with tf.Graph().as_default():
        model = getattr(keras.applications, name)(include_top=False, weights=None)
        model = keras.Model(model.input, model.get_layer(last_layer).output) if last_layer else model
    unscaled = [layer for layer in model.layers if not getattr(layer, "scale", True) and hasattr(layer, "beta")]
    return sum(math.prod(each.shape) for each in [*model.trainable_weights, *(layer.beta for layer in unscaled)])


def revnet50_count():
    """A 7x7 stem, bottleneck units on half of the channels, and a last norm. A norm has 2 parameters a channel."""
    total = 7 * 7 * 3 * 256 + 2 * 2048
    for units, half in [(3, 128), (4, 256), (6, 512), (3, 1024)]:
        inner = half // 4
        total += units * (half * inner + 9 * inner * inner + inner * half + 2 * (half + inner + inner))
    return total


BASIC = [(64, 64), (32, 64), (16, 128), (8, 256), (4, 512)]
BOTTLENECK = [(64, 64), (32, 256), (16, 512), (8, 1024), (4, 2048)]
CASES = [  # the numbers are the published ones, less the classifier
    ({"class": "resnet18"}, BASIC, lambda: 11_176_512),
    ({"class": "resnet34"}, BASIC, lambda: 21_284_672),
    ({"class": "resnet50"}, BOTTLENECK, lambda: 23_508_032),
    (  # Keras has biases in the stem, the four shortcuts and each unit's last convolution
        {"class": "ResNet", "depth": 50, "version": 2},
        BOTTLENECK,
        lambda: keras_count("ResNet50V2") - (64 + 4 * 256 + 5 * 512 + 7 * 1024 + 4 * 2048),
    ),
    ({"class": "RevNet"}, [(64, 256), *BOTTLENECK[1:]], revnet50_count),
    (  # Keras has one bias for each channel, where the kit has a norm's scale and offset
        {"class": "VGG"},
        [(128, 64), (64, 128), (32, 256), (16, 512), (8, 512)],
        lambda: keras_count("VGG19") + 2 * 64 + 2 * 128 + 4 * 256 + 8 * 512,
    ),
    (
        {"class": "InceptionResNetV2"},
        [(64, 64), (32, 192), (16, 320), (8, 1088), (4, 1536)],
        lambda: keras_count("InceptionResNetV2"),
    ),
    ({"class": "EfficientNet"}, [(64, 16), (32, 24), (16, 40), (8, 112), (4, 320)], lambda: 3_595_388),
    (
        {"class": "EfficientNet", "variant": 3},
        [(64, 24), (32, 32), (16, 48), (8, 136), (4, 384)],
        lambda: keras_count("EfficientNetB3", "block7b_add"),
    ),
]


@pytest.mark.parametrize(("options", "shapes", "parameters"), CASES, ids=[case[0]["class"] for case in CASES])
def test_encoders_have_the_published_shapes_and_sizes(options, shapes, parameters):
    encoder, weights = Encoder.model_validate(options), Weights(restored=True)
    with tf.Graph().as_default():
        found = encoder(Scope(weights, ForwardContext()), tf.zeros([2, 128, 128, 3]))
    assert [(each.shape[1], each.shape[3]) for each in found.values()] == shapes
    assert encoder.strides() == [128 // side for side, _ in shapes]
    assert sum(math.prod(each.shape) for each in weights.trainable().values()) == parameters()


def test_every_built_in_encoder_has_a_case():
    built_in = {
        name for name, each in registry.registered("encoder").items() if each.__module__.startswith("estimator_kit")
    }
    assert built_in == {options["class"] for options, _, _ in CASES}
