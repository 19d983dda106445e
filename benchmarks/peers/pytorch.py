"""A job in tuned PyTorch: data in memory, channels-last, a fused optimiser, no more padding than a batch needs,
and bfloat16 where the processor has it. Usage: pytorch.py JOB.json [--compile]
"""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from common import DEVIATION, MEAN, Steps, rate_at, read_job, time_predictions, tokens_of
from PIL import Image
from torch import nn
from torch.nn import functional as F

AUTOCAST = torch.autocast("cpu", enabled="_bf16" in Path("/proc/cpuinfo").read_text() and "float32" not in read_job())


def conv_norm(before, after, size=3):
    return nn.Sequential(nn.Conv2d(before, after, size, 1, size // 2, bias=False), nn.BatchNorm2d(after), nn.ReLU(True))


def normalized(images):
    """[batch, height, width, 3] -> channels-last [batch, 3, height, width]."""
    return ((images - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)


class Unit(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, 2, bias=False), nn.BatchNorm2d(after)] if after > before else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class Unet(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for number, (before, after) in enumerate(itertools.pairwise((64, 64, 128, 256, 512)), 1):
            self.add_module(f"layer{number}", nn.Sequential(Unit(before, after), Unit(after, after)))
        if "resnet" in job:
            from safetensors.torch import load_file

            self.load_state_dict({key: x for key, x in load_file(job["resnet"]).items() if not key.startswith("fc.")})
        sizes = [(512, 256, 128), (128, 128, 64), (64, 64, 32), (32, 64, 32)]
        self.narrow = nn.ModuleList(conv_norm(x, to, 1) if x > to else nn.Identity() for x, _, to in sizes)
        self.lateral = nn.ModuleList(conv_norm(skip, to, 1) for _, skip, to in sizes)
        self.merge = nn.ModuleList(conv_norm(2 * to, to) for _, _, to in sizes)
        self.logits = nn.Conv2d(32, 4 * (1 if job["classes"] == 2 else job["classes"]), 3, 1, 1)

    def forward(self, image):
        skips = [self.bn1(self.conv1(normalized(image))).relu_()]
        x = F.max_pool2d(skips[0], 3, 2, 1)
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            skips.append(x := layer(x))
        for narrow, lateral, merge, skip in zip(self.narrow, self.lateral, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([F.interpolate(narrow(x), scale_factor=2), lateral(skip)], 1))
        return F.pixel_shuffle(self.logits(x), 2)

    def loss(self, logits, mask):
        if logits.shape[1] == 1:
            logits, truth = logits.flatten(1), mask.flatten(1).float()
            errors = F.elu(1 - logits * (2 * truth - 1)) + 1
            return F.binary_cross_entropy_with_logits(logits, truth) + lovasz(errors, truth) / 2
        truth = F.one_hot(mask.flatten(1).long(), logits.shape[1]).transpose(1, 2).float()
        errors = (truth - logits.flatten(2).softmax(1)).abs()
        return (F.cross_entropy(logits, mask.long()) + lovasz(errors, truth)) / 2

    def score(self, pairs):
        if pairs[0][0].shape[1] == 1:
            masks = [((logits[:, 0] > 0).flatten(1), mask.flatten(1) > 0) for logits, mask in pairs]
            return torch.cat([(found & true).sum(1) / (found | true).sum(1) for found, true in masks]).mean()
        confusion = torch.zeros(9)
        for logits, masks in pairs:  # on each photograph's own pixels
            for own, mask in zip(logits.softmax(1), masks, strict=True):
                found = F.interpolate(own[None], mask.shape, mode="bilinear")[0].max(0).indices
                confusion += torch.bincount((3 * mask + found).flatten(), minlength=9)
        confusion = confusion.view(3, 3)
        return (confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())).mean()


def lovasz(errors, truth):
    errors, order = errors.sort(-1, descending=True)
    hits = truth.gather(-1, order)
    positives = hits.sum(-1, keepdim=True)
    jaccard = 1 - (positives - hits.cumsum(-1)) / (positives + (1 - hits).cumsum(-1))
    return (errors * jaccard.diff(prepend=torch.zeros_like(positives))).sum(-1).mean()


def vgg(outputs):
    widths = itertools.pairwise((3, 32, 64, 128, 256))
    parts = [part for pair in widths for part in (nn.MaxPool2d(2), conv_norm(*pair))]
    return nn.Sequential(*parts[1:], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, outputs))


class Classifier(nn.Module):
    def loss(self, logits, labels):
        return F.cross_entropy(logits, labels)

    def score(self, pairs):
        return torch.cat([logits.argmax(1) == labels for logits, labels in pairs]).float().mean()


class Rotation(Classifier):
    def __init__(self, job):
        super().__init__()
        self.body = vgg(4)

    def forward(self, image):
        return self.body(normalized(image))


class Text(Classifier):
    def __init__(self, job, outputs=None):
        from transformers import BertModel

        super().__init__()
        self.bert = BertModel.from_pretrained(job["bert"], add_pooling_layer=False)
        self.head = nn.Linear(128, outputs or job["classes"])

    def forward(self, tokens, positions, place):
        states = self.bert(tokens, tokens != 0, position_ids=positions)[0]
        return self.head(states[torch.arange(len(place)), place])


class Align(Text):
    def __init__(self, job):
        super().__init__(job, 128)
        self.body, self.log_scale = vgg(128), nn.Parameter(torch.tensor(2.3))

    def forward(self, image, *text):
        return F.normalize(self.body(normalized(image))) @ F.normalize(super().forward(*text)).T * self.log_scale.exp()

    def loss(self, logits, labels):
        return sum(F.cross_entropy(each, labels, label_smoothing=0.1) for each in (logits, logits.T))

    def score(self, pairs):
        return (
            torch.cat([(logits.topk(10).indices == labels[:, None]).any(1) for logits, labels in pairs]).float().mean()
        )


def load(job, split):
    kind, rows = job["kind"], job[split]

    def read(row):
        picture, found = Image.open(row["image"]), {}
        if kind == "align":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        picture = picture.convert("RGB").resize(job.get("size", picture.size), Image.Resampling.BOX)
        if kind == "unet":
            found["mask"] = np.max([np.asarray(Image.open(path)) for path in row["masks"]], 0) // 255
        if kind == "pets":
            mask = Image.open(row["masks"][0])
            mask = mask.resize(job["size"], Image.Resampling.NEAREST) if split == "train" else mask
            found["mask"] = np.array([0, 1, 0, 2], np.uint8)[np.asarray(mask)]
        return {name: torch.tensor(np.asarray(x)) for name, x in (found | {"image": picture}).items()}

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = list(pool.map(read, rows)) if "image" in rows[0] else [{"label": row["label"]} for row in rows]
    if "bert" in job:
        for row, tokens in zip(found, tokens_of(job, rows), strict=True):
            row["tokens"] = torch.tensor(tokens).long()
    return found


def augmented(job, row):
    x = torch.cat([row["image"], row["mask"][..., None]], -1) if "mask" in row else row["image"]
    if job["kind"] == "unet":
        top, left = np.random.randint(np.subtract(x.shape[:2], job["crop"]) + 1)
        x = x[top : top + job["crop"][0], left : left + job["crop"][1]].rot90(np.random.randint(4))
    elif job["kind"] != "pets":
        top, left = np.random.randint(5, size=2)
        x = F.pad(x.permute(2, 0, 1), [2] * 4, "reflect").permute(1, 2, 0)[top : top + 32, left : left + 32]
    x = x.flip(1) if job["kind"] != "align" and np.random.randint(2) else x
    return row | {"image": x[..., :3]} | ({"mask": x[..., 3]} if "mask" in row else {})


def collate(job, rows):
    """(the network's arguments, the targets)."""
    kind, inputs = job["kind"], []
    if kind != "spans":
        images = torch.stack([row["image"] for row in rows]).float()
        inputs = [torch.cat([images.rot90(turns, (1, 2)) for turns in range(4)]) if kind == "rotation" else images]
    if "bert" in job:
        tokens = torch.stack([row["tokens"] for row in rows])
        positions = (tokens == 0).byte().argsort(dim=1, stable=True)[:, : (tokens != 0).sum(1).max()]
        place = (positions == (job["max_length"] // 2 if kind == "spans" else 0)).byte().argmax(1)
        inputs += [tokens.gather(1, positions), positions, place]
    if "mask" in rows[0]:
        masks = [row["mask"] for row in rows]
        return inputs, torch.stack(masks) if masks[0].shape == inputs[0].shape[1:3] == masks[-1].shape else masks
    if kind == "spans":
        return inputs, torch.tensor([row["label"] for row in rows])
    return inputs, torch.arange(len(rows)) if kind == "align" else torch.arange(4).repeat_interleave(len(rows))


def main(job, model, network):
    train, validation, steps = load(job, "train"), load(job, "validation"), Steps()
    groups = {}
    for name, weights in model.named_parameters():
        key = job["bert_rate"] if name.startswith("bert") else 1, job["weight_decay"] * (weights.ndim > 1)
        groups.setdefault(key, {"params": [], "factor": key[0], "weight_decay": key[1]})["params"].append(weights)
    optimizer = torch.optim.AdamW(list(groups.values()), fused=True)
    order = itertools.chain.from_iterable(np.random.permutation(len(train)) for _ in itertools.count())
    for step in range(job["steps"]):
        rows = [train[number] for number in itertools.islice(order, job["batch_size"])]
        inputs, targets = collate(job, [augmented(job, row) if "image" in row else row for row in rows])
        for group in optimizer.param_groups:
            group["lr"] = float(rate_at(job, step)) * group["factor"]
        with AUTOCAST:
            outputs = network(*inputs)
        optimizer.zero_grad()
        model.loss(outputs.float(), targets).backward()
        optimizer.step()
        steps.tick()
        if (step + 1) % job["evaluate_every"] == 0:
            size = job["eval_batch_size"]
            batches = (collate(job, validation[start : start + size]) for start in range(0, len(validation), size))
            with torch.inference_mode(), AUTOCAST:
                score = model.eval().score([(model(*own).float(), truth) for own, truth in batches])
            torch.save([model.train().state_dict(), optimizer.state_dict()], f"{job['folder']}/{step}.pt")
    torch.jit.trace(model.eval(), tuple(inputs), check_trace=False).save(f"{job['folder']}/export.pt")
    return {"score": float(score), **steps.summary()}


def predict(model):
    frozen = torch.jit.freeze(torch.jit.trace(model.eval(), torch.zeros(1, 256, 256, 3)))

    def many(images):
        with torch.inference_mode(), AUTOCAST:
            return [frozen(part).sigmoid().float().numpy() for part in torch.from_numpy(images).split(8)]

    return time_predictions(lambda image: many(image[None]), many)


if __name__ == "__main__":
    job = read_job()
    model = {"unet": Unet, "pets": Unet, "rotation": Rotation, "spans": Text, "align": Align}[job["kind"]](job)
    model = model.to(memory_format=torch.channels_last)
    network = torch.compile(model) if "--compile" in sys.argv else model
    print(json.dumps(predict(model) if job.get("predict") else main(job, model, network)))
