"""A job as a plain `tf.estimator` script, for TensorFlow 2.15 with its defaults. Usage: estimator.py JOB.json"""

import json

import tensorflow as tf
from common import Steps, rate_at, read_job, time_predictions
from tf_jobs import INPUTS, NETWORKS, dataset

tf1, MODES = tf.compat.v1, tf.estimator.ModeKeys


def model_fn(features, mode, params):
    model = NETWORKS[params["kind"]](params)
    outputs = model(features, training=mode == MODES.TRAIN)
    if mode == MODES.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions={"probabilities": tf.sigmoid(outputs)})
    loss, scores = model.judge(outputs, features)
    if mode == MODES.EVAL:
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops={"score": tf1.metrics.mean(scores)})

    step, updates = tf1.train.get_global_step(), []
    rate = rate_at(params, tf.cast(step, tf.float32), tf)
    by_variable = tf1.train.AdamOptimizer().compute_gradients(loss, model.trainable_variables)
    for in_bert, factor in [(False, 1.0), (True, params["bert_rate"])]:
        if own := [(gradient, each) for gradient, each in by_variable if ("bert_" in each.name) == in_bert]:
            update = tf1.train.AdamOptimizer(rate * factor).apply_gradients(own, None if in_bert else step)
            with tf.control_dependencies([update]):
                decay = rate * factor * params["weight_decay"]
                updates += [each.assign_sub(decay * each) for _, each in own if each.shape.rank > 1]
    scaffold = tf1.train.Scaffold(init_fn=lambda _, session: [each.load(x, session) for each, x in model.pretrained])
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.group(updates, model.updates), scaffold=scaffold)


class Ticking(Steps, tf.estimator.SessionRunHook):
    def after_run(self, run_context, run_values):
        self.tick()


def main(job):
    steps = Ticking()
    config = tf.estimator.RunConfig(job["folder"], save_checkpoints_steps=job["evaluate_every"])
    estimator = tf.estimator.Estimator(model_fn, config=config, params=job)
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(lambda: dataset(job, "train"), job["steps"], [steps]),
        tf.estimator.EvalSpec(lambda: dataset(job, "validation"), None, throttle_secs=0),
    )

    def serving():
        inputs = {name: tf1.placeholder(dtype, shape) for name, (shape, dtype) in INPUTS[job["kind"]].items()}
        return tf.estimator.export.ServingInputReceiver(inputs, inputs)

    estimator.export_saved_model(f"{job['folder']}/export", serving)
    return {"score": float(metrics["score"]), **steps.summary()}


def predict(job):
    estimator = tf.estimator.Estimator(model_fn, job["folder"], params=job)

    def many(images):
        def input_fn():
            pictures = tf.data.Dataset.from_generator(lambda: images, output_signature=tf.TensorSpec(images.shape[1:]))
            return pictures.batch(8).map(lambda batch: {"image": batch})

        return list(estimator.predict(input_fn))

    return time_predictions(lambda image: many(image[None]), many)


if __name__ == "__main__":
    job = read_job()
    print(json.dumps(predict(job) if job.get("predict") else main(job)))
