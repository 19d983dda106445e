"""The four jobs' networks and `tf.data` pipelines, for `tf.keras` in TensorFlow 2.15 and for Keras 3."""

import tensorflow as tf
from common import DEVIATION, MEAN, tokens_of
from safetensors.numpy import load_file

keras, layers = tf.keras, tf.keras.layers


def conv_norm(filters, size=3, stride=1, relu=True):
    parts = [layers.Conv2D(filters, size, stride, "same", use_bias=False), layers.BatchNormalization(momentum=0.9)]
    return parts + [layers.ReLU()] * relu


def through(parts, x, training):
    for part in parts:
        x = part(x, training=training)
    return x


class Job(keras.Model):
    """`judge` gives a batch's loss, and each example's score."""

    pretrained = ()
    """(variable, value) pairs."""


class Unet(Job):
    def __init__(self, job):
        super().__init__()
        self.stem, self.units, self.levels = conv_norm(64, 7, 2), [], []
        for filters in (64, 128, 256, 512):
            for stride in (1 if filters == 64 else 2, 1):
                shortcut = conv_norm(filters, 1, stride, relu=False) if stride > 1 else []
                self.units.append([conv_norm(filters, 3, stride) + conv_norm(filters, relu=False), shortcut])
        for width, below in zip((128, 64, 32, 32), (512, 128, 64, 32), strict=True):
            self.levels.append([conv_norm(width, 1) if below > width else [], conv_norm(width, 1), conv_norm(width)])
        self.up, self.logits = layers.UpSampling2D(), layers.Conv2D(4, 3, padding="same")

    def call(self, batch, training=False):
        skips = [through(self.stem, (batch["image"] - MEAN) / DEVIATION, training)]
        x = tf.nn.max_pool2d(skips[0], 3, 2, "SAME")
        for number, (branch, shortcut) in enumerate(self.units):
            x = tf.nn.relu(through(branch, x, training) + through(shortcut, x, training))
            skips += [x] * (number % 2)
        for (narrow, lateral, merge), skip in zip(self.levels, skips[-2::-1], strict=True):
            x = tf.concat([self.up(through(narrow, x, training)), through(lateral, skip, training)], -1)
            x = through(merge, x, training)
        return tf.nn.depth_to_space(self.logits(x), 2)

    def judge(self, logits, batch):
        logits, truth = (tf.reshape(each, [tf.shape(each)[0], -1]) for each in (logits, batch["mask"]))
        errors, order = tf.math.top_k(1 - logits * (2 * truth - 1), tf.shape(logits)[1])
        hits = tf.gather(truth, order, batch_dims=1)
        positives = tf.reduce_sum(hits, 1, keepdims=True)
        jaccard = 1 - (positives - tf.cumsum(hits, 1)) / (positives + tf.cumsum(1 - hits, 1))
        rises = tf.concat([jaccard[:, :1], jaccard[:, 1:] - jaccard[:, :-1]], 1)
        lovasz = tf.reduce_mean(tf.reduce_sum((tf.nn.elu(errors) + 1) * tf.stop_gradient(rises), 1))
        found = tf.cast(logits > 0, tf.float32)
        iou = tf.reduce_sum(found * truth, 1) / tf.reduce_sum(tf.maximum(found, truth), 1)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(truth, logits)) + lovasz / 2, iou


def vgg(outputs):
    parts = [part for width in (32, 64, 128, 256) for part in (layers.MaxPool2D(), *conv_norm(width))]
    return [*parts[1:], layers.GlobalAveragePooling2D(), layers.Dense(outputs)]


def classified(logits, labels):
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    return loss, tf.cast(tf.equal(tf.argmax(logits, -1, tf.int32), labels), tf.float32)


class Rotation(Job):
    def __init__(self, job):
        super().__init__()
        self.body = vgg(4)

    def call(self, batch, training=False):
        return through(self.body, (tf.reshape(batch["image"], [-1, 32, 32, 3]) - MEAN) / DEVIATION, training)

    def judge(self, logits, batch):
        return classified(logits, tf.range(tf.shape(logits)[0]) % 4)


class Bert(layers.Layer):
    def __init__(self, folder):
        super().__init__()
        state = load_file(f"{folder}/model.safetensors")
        values = {key[5:]: value for key, value in state.items() if key.startswith(("bert.emb", "bert.enc"))}
        self.own = {
            key: self.add_weight(name=f"bert_{key}".replace(".", "_"), shape=value.shape, initializer="zeros")
            for key, value in values.items()
        }
        self.values = lambda: [(self.own[key], value) for key, value in values.items()]

    def call(self, tokens, training=False):
        def dense(name, x):
            return tf.einsum("btc,dc->btd", x, self.own[f"{name}.weight"]) + self.own[f"{name}.bias"]

        def norm(name, x):
            parameters = self.own[f"{name}.LayerNorm.bias"], self.own[f"{name}.LayerNorm.weight"]
            return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), *parameters, 1e-12)

        def drop(x):
            return tf.nn.dropout(x, 0.1) if training else x

        length = tokens.shape[1]
        words, places, kinds = (
            self.own[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = drop(norm("embeddings", tf.gather(words, tokens) + places[:length] + kinds[0]))
        mask = tf.where(tf.equal(tokens, 0), -1e9, 0.0)[:, None, None]
        for own in ("encoder.layer.0", "encoder.layer.1"):
            q, k, v = (
                tf.reshape(dense(f"{own}.attention.self.{name}", x), [-1, length, 2, 64])
                for name in ("query", "key", "value")
            )
            shares = drop(tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", q, k) / 8 + mask))
            mixed = tf.reshape(tf.einsum("bhqk,bkhd->bqhd", shares, v), [-1, length, 128])
            x = norm(f"{own}.attention.output", x + drop(dense(f"{own}.attention.output.dense", mixed)))
            hidden = tf.nn.gelu(dense(f"{own}.intermediate.dense", x))
            x = norm(f"{own}.output", x + drop(dense(f"{own}.output.dense", hidden)))
        return x


class TextJob(Job):
    def __init__(self, job, outputs):
        super().__init__()
        self.bert, self.head = Bert(job["bert"]), layers.Dense(outputs)

    @property
    def pretrained(self):
        return self.bert.values()


class Spans(TextJob):
    def __init__(self, job):
        super().__init__(job, job["classes"])

    def call(self, batch, training=False):
        return self.head(self.bert(batch["tokens"], training=training)[:, batch["tokens"].shape[1] // 2])

    def judge(self, logits, batch):
        return classified(logits, batch["label"])


class Align(TextJob):
    def __init__(self, job):
        super().__init__(job, 128)
        self.body = vgg(128)
        self.log_scale = self.add_weight(name="log_scale", shape=[], initializer=keras.initializers.Constant(2.3))

    def call(self, batch, training=False):
        images = through(self.body, (batch["image"] - MEAN) / DEVIATION, training)
        texts = self.head(self.bert(batch["tokens"], training=training)[:, 0])
        return tf.matmul(*(tf.math.l2_normalize(x, -1) for x in (images, texts)), transpose_b=True) * tf.exp(
            self.log_scale
        )

    def judge(self, logits, batch):
        count = tf.shape(logits)[0]
        targets = 0.9 * tf.eye(count) + 0.1 / tf.cast(count, tf.float32)
        loss = sum(tf.nn.softmax_cross_entropy_with_logits(targets, each) for each in (logits, tf.transpose(logits)))
        return tf.reduce_mean(loss), tf.cast(tf.math.in_top_k(tf.range(count), logits, 10), tf.float32)


NETWORKS = {"unet": Unet, "rotation": Rotation, "spans": Spans, "align": Align}
INPUTS = {
    "unet": {"image": ([None, None, None, 3], tf.float32)},
    "rotation": {"image": ([None, 32, 32, 3], tf.float32)},
    "spans": {"tokens": ([None, 64], tf.int32)},
    "align": {"image": ([None, 32, 32, 3], tf.float32), "tokens": ([None, 32], tf.int32)},
}


def dataset(job, split):
    kind, rows, training = job["kind"], job[split], split == "train"
    key = "label" if kind == "spans" else "image"
    columns = {key: tf.constant([row[key] for row in rows])}
    columns |= {"tokens": tokens_of(job, rows)} if "bert" in job else {}
    columns |= {"masks": tf.ragged.constant([row["masks"] for row in rows])} if kind == "unet" else {}

    def decode(path, channels):
        return tf.io.decode_image(tf.io.read_file(path), channels, expand_animations=False)

    def read(row):
        if kind == "unet":
            masks = tf.map_fn(lambda path: decode(path, 1), row["masks"], fn_output_signature=tf.uint8)
            return {"image": tf.concat([decode(row["image"], 3), tf.reduce_max(masks, 0)], -1)}
        if kind == "rotation":
            return {"image": tf.ensure_shape(decode(row["image"], 3), [32, 32, 3])}
        pixels = tf.cast(decode(row["image"], 4), tf.float32)
        on_white = 255 + (pixels[..., :3] - 255) * pixels[..., 3:] / 255
        return {**row, "image": tf.image.resize(on_white, [32, 32], "area")}

    def augment(row):
        x = tf.cast(row["image"], tf.float32)
        if training and kind == "unet":
            x = tf.image.rot90(tf.image.random_crop(x, [*job["crop"], 4]), tf.random.uniform([], 0, 4, tf.int32))
        elif training:
            x = tf.image.random_crop(tf.pad(x, [[2, 2], [2, 2], [0, 0]], "REFLECT"), [32, 32, 3])
        x = tf.image.random_flip_left_right(x) if training and kind != "align" else x
        if kind == "unet":
            return {"image": tf.ensure_shape(x[..., :3], [None, None, 3]), "mask": x[..., 3:] / 255}
        return {**row, "image": tf.stack([tf.image.rot90(x, turns) for turns in range(4)]) if kind == "rotation" else x}

    data = tf.data.Dataset.from_tensor_slices(columns)
    data = data if kind == "spans" else data.map(read, tf.data.AUTOTUNE).cache()
    data = data.shuffle(len(rows)).repeat() if training else data
    data = data if kind == "spans" else data.map(augment, tf.data.AUTOTUNE)
    return data.batch(job["batch_size" if training else "eval_batch_size"]).prefetch(tf.data.AUTOTUNE)
