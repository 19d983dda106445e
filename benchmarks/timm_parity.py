"""Compares the kit's warm-started ResNets with PyTorch on the same timm weights and images.

python benchmarks/timm_parity.py --images FOLDER --torch_python PYTHON_WITH_TORCH_AND_SAFETENSORS
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

WEIGHTS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}


def torch_features(weights_file, images_file, output_file):
    """A ResNet in PyTorch's own operations, read straight from the state dict."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    state = load_file(weights_file)

    def conv_norm(x, conv, norm, stride=1):
        kernel = state[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(state[f"{norm}.{leaf}"] for leaf in ("running_mean", "running_var", "weight", "bias"))
        )

    x = (torch.from_numpy(np.load(images_file)) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    found = {"after_root": conv_norm(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu()}
    x = functional.max_pool2d(found["after_root"], 3, 2, 1)
    depth = 3 if "layer1.0.conv3.weight" in state else 2
    for block, unit in itertools.product(range(1, 5), range(6)):
        if f"{(name := f'layer{block}.{unit}')}.conv1.weight" in state:
            y, stride = x, 2 if block > 1 and unit == 0 else 1
            for layer in range(1, depth + 1):
                y = conv_norm(y, f"{name}.conv{layer}", f"{name}.bn{layer}", stride if layer == depth - 1 else 1)
                y = y.relu() if layer < depth else y
            if f"{name}.downsample.0.weight" in state:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = found[f"block{block}"] = (x + y).relu()
    np.savez(output_file, **{name: value.permute(0, 2, 3, 1).numpy() for name, value in found.items()})


def kit_features(encoder, repository, images, run):
    from estimator_kit import Encoder, train
    from estimator_kit.networks.scope import ForwardContext, Scope, Weights
    from estimator_kit.run_dir import tensors

    settings = {"model.encoder": encoder, "train_steps": 0, "evaluation.mode": "none", "export.checkpoint": "none"}
    settings["checkpoint.warm_start.checkpoint_path"] = f"hf://{repository}"
    train(Path(__file__).parent.parent / "configs/resnetunet.yaml", run, settings)
    network, scope = Encoder.model_validate(encoder), Scope(Weights(restored=True), ForwardContext()) / "encoder"
    network(scope, images)
    values = tensors.evaluated_weights(f"{run}/model.ckpt-0")
    for name, variable in scope.weights.variables.items():
        variable.assign(values[name])
    return network(scope, images)


def main():
    from huggingface_hub import hf_hub_download
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--torch_python", required=True)
    flags = parser.parse_args()
    paths = sorted(flags.images.glob("*.jpg"))[:4]
    images = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths]).astype(np.float32)
    for encoder, repository in WEIGHTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            np.save(f"{scratch}/images.npy", images)
            files = [hf_hub_download(repository, "model.safetensors"), f"{scratch}/images.npy", f"{scratch}/torch.npz"]
            subprocess.run([flags.torch_python, __file__, "torch", *files], check=True)
            ours = kit_features(encoder, repository, images, f"{scratch}/run")
            worst = max(np.abs(ours[name] - theirs).max() for name, theirs in np.load(files[-1]).items())
            print(f"{encoder}: the largest difference in any feature map is {worst:.1e}")
            assert worst < 1e-3


if __name__ == "__main__":
    torch_features(*sys.argv[2:]) if sys.argv[1:2] == ["torch"] else main()
