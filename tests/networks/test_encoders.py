import math

import pytest

from estimator_kit.compat import tf
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.scope import Pass, Scope, Weights


@pytest.mark.parametrize(
    ("options", "shapes", "parameters"),
    [  # the counts are the published ones, less the classifier
        ("resnet18", [(64, 64), (32, 64), (16, 128), (8, 256), (4, 512)], 11_176_512),
        ("resnet34", [(64, 64), (32, 64), (16, 128), (8, 256), (4, 512)], 21_284_672),
        ("resnet50", [(64, 64), (32, 256), (16, 512), (8, 1024), (4, 2048)], 23_508_032),
        ({"class": "resnet50", "version": 2}, [(64, 64), (32, 256), (16, 512), (8, 1024), (4, 2048)], None),
        ("RevNet", [(64, 256), (32, 256), (16, 512), (8, 1024), (4, 2048)], None),
        ("VGG", [(128, 64), (64, 128), (32, 256), (16, 512), (8, 512)], None),
        ("InceptionResNetV2", [(64, 64), (32, 192), (16, 320), (8, 1088), (4, 1536)], None),
        ("EfficientNet", [(64, 16), (32, 24), (16, 40), (8, 112), (4, 320)], 3_595_388),
        ({"class": "EfficientNet", "variant": 3}, [(64, 24), (32, 32), (16, 48), (8, 136), (4, 384)], None),
    ],
)
def test_endpoints_have_the_published_shapes(options, shapes, parameters):
    encoder, weights = Encoder.model_validate(options), Weights(restored=True)
    with tf.Graph().as_default():
        found = encoder(Scope(weights, Pass()), tf.zeros([2, 128, 128, 3]))
    assert [(each.shape[1], each.shape[3]) for each in found.values()] == shapes
    assert encoder.strides() == [128 // side for side, _ in shapes]
    assert parameters in (None, sum(math.prod(each.shape) for each in weights.trainable().values()))
