"""A job with Keras 3's `fit`, on TensorFlow, with its defaults. Usage: keras_fit.py JOB.json"""

import json

import keras
import tensorflow as tf
from common import Steps, rate_at, read_job
from tf_jobs import INPUTS, NETWORKS, dataset


class Fitted(keras.Model):
    def __init__(self, network):
        super().__init__()
        self.network, self.score = network, keras.metrics.Mean(name="score")

    def call(self, batch, training=False):
        return self.network(batch, training=training)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        loss, scores = self.network.judge(y_pred, x)
        self.score.update_state(scores)
        return loss


def main(job):
    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return rate_at(job, tf.cast(step, tf.float32), tf)

        def get_config(self):
            return {}

    class AdamW(keras.optimizers.AdamW):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(
                gradient, variable, learning_rate * (job["bert_rate"] if "bert_" in variable.name else 1)
            )

    model, steps = Fitted(NETWORKS[job["kind"]](job)), Steps()
    for variable, value in model.network.pretrained:
        variable.assign(value)
    optimizer = AdamW(Schedule(), weight_decay=job["weight_decay"])
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma", "LayerNorm", "log_scale"])
    model.compile(optimizer)
    history = model.fit(
        dataset(job, "train"),
        epochs=job["steps"] // job["evaluate_every"],
        steps_per_epoch=job["evaluate_every"],
        validation_data=dataset(job, "validation"),
        callbacks=[
            keras.callbacks.ModelCheckpoint(f"{job['folder']}/{{epoch}}.weights.h5", save_weights_only=True),
            keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.tick()),
        ],
        verbose=0,
    )
    specs = {name: tf.TensorSpec(shape, dtype) for name, (shape, dtype) in INPUTS[job["kind"]].items()}
    model.network.export(f"{job['folder']}/export", input_signature=[specs], verbose=False)
    return {"score": history.history["val_score"][-1], **steps.summary()}


if __name__ == "__main__":
    print(json.dumps(main(read_job())))
