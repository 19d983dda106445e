"""No metric gives credit for a prediction that holds NaN or infinity."""

from types import SimpleNamespace

import numpy as np
import pytest

from estimator_kit.compat import tf
from estimator_kit.compat.host import host_function
from estimator_kit.inputs.lidar.boxes import COUNTED
from estimator_kit.metrics.neighbours import knn_accuracy
from estimator_kit.model_fns.classification.metrics import Accuracy
from estimator_kit.model_fns.detection.metrics import AveragePrecision
from estimator_kit.model_fns.pretext.exemplar import semi_hard_triplets
from estimator_kit.model_fns.pretext.multiple_choice import Rotation, TaskAccuracy
from estimator_kit.model_fns.segmentation.empty_mask import EmptyMask
from estimator_kit.model_fns.segmentation.metrics import ClassIou, ImageIou, ThresholdSearch
from estimator_kit.model_fns.text.label_scores import FrequentErrors, LabelScores
from estimator_kit.model_fns.text.retrieval import EmbeddingAccuracy, Retrieval

pytestmark = [pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf]), pytest.mark.filterwarnings("ignore:invalid")]
IMAGE = np.zeros((1, 4, 3), np.uint8)


def fed(metric, *pairs):
    for number, (example, prediction) in enumerate(pairs):
        metric.update({"id": str(number), "image": IMAGE, **example}, prediction)
    return metric


def test_class_scores(bad):
    pairs = [({"label": 0}, {"probabilities": np.array(row)}) for row in ([bad, bad], [bad, 0.1], [0.9, 0.1])]
    accuracy, scores = fed(Accuracy("ab"), *pairs), fed(LabelScores("ab"), *pairs)
    assert accuracy.result() == {"top1_accuracy": 1 / 3, "top5_accuracy": 1 / 3}
    assert scores.result() == {"accuracy": 1 / 3, "macro_f1": 0.5, "f1/a": 0.5}
    assert len(accuracy.details()[0].pictures) == 2 and scores.details()[0].rows == [["a", 1, 1 / 3, 0.5, 3]]
    assert [row[2] for row in fed(FrequentErrors("ab"), *pairs).details()[0].rows] == ["(not finite)"] * 2


def test_pretext_answers(bad):
    outputs = {"scores": tf.constant([[[bad, bad], [bad, bad], [0, 1.0]]]), "answers": tf.constant([[0, 1, 1]])}
    prediction = {name: rows[0].numpy() for name, rows in Rotation().predictions(outputs).items()}
    assert fed(TaskAccuracy(), ({}, prediction)).result() == {"accuracy": 1 / 3}


def test_the_triplet_loss_that_exemplar_is_monitored_by(bad):
    def loss(inputs):
        embeddings = tf.math.l2_normalize(inputs["logits"], -1)
        return semi_hard_triplets(embeddings, embeddings, tf.range(3), 0.5).total

    on_host = host_function(loss, {"logits": tf.TensorSpec([3, 2, 4])})
    assert np.isnan(on_host({"logits": np.full([3, 2, 4], bad)})).all()


def test_empty_masks(bad):
    model = EmptyMask()
    pairs = [({"mask": np.array([value])}, model.decide({"empty_probability": bad})) for value in (0, 1)]
    assert fed(model.metrics()[0], *pairs).result() == {"accuracy": 0}


def test_retrieval(bad):
    def recalls(images, texts):
        pairs = [
            ({"caption": str(number)}, {"image_embedding": image, "text_embedding": text, "temperature": 1})
            for number, (image, text) in enumerate(zip(images, texts, strict=True))
        ]
        return [value for name, value in fed(Retrieval(), *pairs).result().items() if "recall_at" in name]

    sound, broken = np.eye(2), np.full((2, 2), bad)
    assert recalls(sound, sound) == [1] * 6
    assert recalls(broken, broken) == recalls(sound, broken) == recalls(broken, sound) == [0] * 6
    assert recalls(sound, [sound[0], broken[1]]) == [0, 0.5, 0.5, 0.5, 0.5, 0.5]  # the broken caption ranks first


def test_nearest_neighbours(bad):
    sound, broken = (np.array([1.0, 0]), 0), (np.array([bad, 0]), 0)
    assert knn_accuracy([sound, broken], [sound], 3) == 0.5
    assert knn_accuracy([broken], [sound], 3) == knn_accuracy([sound], [broken], 3) == 0
    assert knn_accuracy([sound], [broken, (np.array([0, 1.0]), 1)], 3) == 0


def test_zero_shot(bad):
    def accuracy(image, texts):
        metric = EmbeddingAccuracy([["a"], ["b"]], 1)
        metric.run = SimpleNamespace(
            predictions=lambda _: [{"text_embedding": text} for text in texts], training_predictions=list
        )
        return fed(metric, ({"label": 0}, {"image_embedding": np.array(image)})).result()["zero_shot_accuracy"]

    assert accuracy([1, 0], np.eye(2)) == 1
    assert accuracy([bad, bad], np.eye(2)) == accuracy([1, 0], [[bad, bad], [0, 1]]) == 0


def test_masks(bad):
    empty, half = np.zeros((1, 4), np.int16), np.int16([[0, 0, 1, 1]])
    broken = {"mask": empty[..., None]}, {"mask": empty, "probabilities": np.full((1, 4, 1), bad)}
    assert set(fed(ImageIou(), broken).result().values()) == set(fed(ClassIou("ab"), broken).result().values()) == {0}
    assert not np.any(list(fed(ThresholdSearch(), broken).scores().values()))

    partly = {"mask": half[..., None]}, {"mask": half, "probabilities": np.array([[[bad], [0], [1], [1]]])}
    assert fed(ImageIou(), partly).result()["mean_iou"] == 2 / 3
    expected = {"class_mean_iou": 0.75, "pixel_accuracy": 0.75, "iou_a": 0.5, "iou_b": 1}
    assert fed(ClassIou("ab"), partly).result() == expected


@pytest.mark.parametrize("column", range(8))
def test_boxes(bad, column):
    true = np.float32([[10, 0, 0, 4, 2, 1.5, 0]])
    rows = np.float32([[*true[0], 0.9], [*true[0], 0.8]])
    rows[0, column] = bad
    pair = {"boxes": true, "box_kinds": [COUNTED]}, {"boxes": rows[:, :7], "scores": rows[:, 7]}
    assert set(fed(AveragePrecision(0.5, None), pair).result().values()) == {0.5}  # a wrong box, then the right one
