"""The nuclei job as a plain `tf.estimator` script, for TensorFlow 2.15 with its defaults.

Usage: plain_estimator.py JOB.json. The job gives the files and the settings of the kit's config.
"""

import json
import sys

import tensorflow as tf

tf1, layers = tf.compat.v1, tf.keras.layers


def conv_norm(x, filters, size=3, stride=1, relu=True):
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
    return layers.ReLU()(x) if relu else x


def unet():
    images = tf.keras.Input([None, None, 3])
    skips = [conv_norm((images - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375], 64, 7, 2)]
    x = layers.MaxPool2D(3, 2, "same")(skips[0])
    for filters in (64, 128, 256, 512):
        for stride in (1 if filters == 64 else 2, 1):
            shortcut = x if stride == 1 else conv_norm(x, filters, 1, stride, relu=False)
            x = layers.ReLU()(shortcut + conv_norm(conv_norm(x, filters, 3, stride), filters, relu=False))
        skips.append(x)
    for width, skip in zip((128, 64, 32, 32), skips[-2::-1], strict=True):
        x, skip = (conv_norm(each, width, 1) if each.shape[-1] > width else each for each in (x, skip))
        x = conv_norm(layers.Concatenate()([layers.UpSampling2D()(x), skip]), width)
    return tf.keras.Model(images, tf.nn.depth_to_space(layers.Conv2D(4, 3, padding="same")(x), 2))


def lovasz(logits, truth):
    errors, order = tf.math.top_k(1 - logits * (2 * truth - 1), tf.shape(logits)[1])
    hits = tf.gather(truth, order, batch_dims=1)
    positives = tf.reduce_sum(hits, 1, keepdims=True)
    jaccard = 1 - (positives - tf.cumsum(hits, 1)) / (positives + tf.cumsum(1 - hits, 1))
    rises = tf.concat([jaccard[:, :1], jaccard[:, 1:] - jaccard[:, :-1]], 1)
    return tf.reduce_mean(tf.reduce_sum((tf.nn.elu(errors) + 1) * tf.stop_gradient(rises), 1))


def model_fn(features, labels, mode, params):
    model = unet()
    logits = model(features["image"], training=mode == tf.estimator.ModeKeys.TRAIN)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions={"probabilities": tf.sigmoid(logits)})
    logits, truth = layers.Flatten()(logits), layers.Flatten()(labels)
    loss = (tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(truth, logits)) + lovasz(logits, truth)) / 2
    if mode == tf.estimator.ModeKeys.EVAL:
        found = tf.cast(logits > 0, tf.float32)
        iou = tf.reduce_sum(found * truth, 1) / tf.reduce_sum(tf.maximum(found, truth), 1)
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops={"mean_iou": tf1.metrics.mean(iou)})

    step, warmup = tf1.train.get_global_step(), params["warmup_steps"]
    schedule = tf.keras.optimizers.schedules.CosineDecay(
        0.0, params["steps"] - warmup, warmup_target=params["rate"], warmup_steps=warmup
    )
    rate = schedule(step + 1)
    update = tf1.train.AdamOptimizer(rate).minimize(loss, step, model.trainable_variables)
    with tf.control_dependencies([update]):
        kernels = [each for each in model.trainable_variables if each.shape.rank > 1]
        decay = [each.assign_sub(rate * params["weight_decay"] * each) for each in kernels]
    return tf.estimator.EstimatorSpec(
        mode, loss=loss, train_op=tf.group(decay, model.get_updates_for(features["image"]))
    )


def decoded(examples):
    def read(image, masks):
        masks = tf.map_fn(lambda path: tf.io.decode_png(tf.io.read_file(path), 1), masks, fn_output_signature=tf.uint8)
        return tf.concat([tf.io.decode_png(tf.io.read_file(image), 3), tf.reduce_max(masks, 0)], -1)

    files = ([each["image"] for each in examples], tf.ragged.constant([each["masks"] for each in examples]))
    return tf.data.Dataset.from_tensor_slices(files).map(read, tf.data.AUTOTUNE).cache()


def batched(dataset, size):
    def split(stacked):
        stacked = tf.cast(stacked, tf.float32)
        return {"image": stacked[..., :3]}, stacked[..., 3:] / 255

    return dataset.batch(size).map(split).prefetch(tf.data.AUTOTUNE)


def main(job):
    def augment(stacked):
        stacked = tf.image.random_flip_left_right(tf.image.random_crop(stacked, [*job["crop"], 4]))
        return tf.image.rot90(stacked, tf.random.uniform([], 0, 4, tf.int32))

    def training():
        shuffled = decoded(job["train"]).shuffle(len(job["train"])).repeat()
        return batched(shuffled.map(augment, tf.data.AUTOTUNE), job["batch_size"])

    config = tf.estimator.RunConfig(job["model_dir"], save_checkpoints_steps=job["save_steps"])
    estimator = tf.estimator.Estimator(model_fn, config=config, params=job["params"])
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(training, job["params"]["steps"]),
        tf.estimator.EvalSpec(
            lambda: batched(decoded(job["validation"]), job["eval_batch_size"]), None, throttle_secs=0
        ),
    )

    def serving():
        inputs = {"image": tf1.placeholder(tf.float32, [None, None, None, 3])}
        return tf.estimator.export.ServingInputReceiver(inputs, inputs)

    estimator.export_saved_model(f"{job['model_dir']}/export", serving)
    print(json.dumps({"metrics": {"mean_iou": float(metrics["mean_iou"])}}))


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        main(json.load(file))
