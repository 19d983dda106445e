"""Compares the kit's BERT and tokeniser with those of `transformers`, on the same weights and rows.

python benchmarks/bert_parity.py --peer_python PYTHON_WITH_TRANSFORMERS FOLDER_WITH_TSVS...
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

WEIGHTS = "google/bert_uncased_L-2_H-128_A-2"
CONFIG = Path(__file__).parent.parent / "configs/span_classifier.yaml"


def peer(scratch):
    import torch
    from transformers import BertModel, BertTokenizer

    texts, tokens = json.loads(Path(scratch, "texts.json").read_text()), torch.tensor(np.load(f"{scratch}/tokens.npy"))
    ids = BertTokenizer.from_pretrained(WEIGHTS)(texts, add_special_tokens=False)["input_ids"]
    Path(scratch, "ids.json").write_text(json.dumps(ids))
    with torch.no_grad():
        outputs = BertModel.from_pretrained(WEIGHTS)(tokens.long(), tokens != 0, output_hidden_states=True)
    np.save(f"{scratch}/states.npy", torch.stack(outputs.hidden_states[1:], 2).numpy())


def compare(root, peer_python, scratch):
    import estimator_kit as kit
    from estimator_kit.experiment.experiment import reopen
    from estimator_kit.networks.scope import ForwardContext, Scope, Weights
    from estimator_kit.run_dir import tensors
    from estimator_kit.run_dir.directory import RunDir

    kit.train(CONFIG, scratch, {"data.root": root, "train_steps": 0, "export.checkpoint": "none"})
    experiment = reopen(RunDir(scratch))
    model, scope = experiment.model, Scope(Weights(restored=True), ForwardContext())
    rows = [
        source.read(number) for source in experiment.datasets.prepare().splits.values() for number in range(len(source))
    ]
    texts = [row[name] for row in rows for name in model.texts]
    tokens = np.array([model.encode(row)["tokens"] for row in rows[:: len(rows) // 64]])
    Path(scratch, "texts.json").write_text(json.dumps(texts))
    np.save(f"{scratch}/tokens.npy", tokens)
    subprocess.run([peer_python, __file__, "--peer", scratch], check=True)

    model.read_at(scope, tokens, 0)
    for name, value in tensors.weights_for(scope.weights.variables, f"{scratch}/model.ckpt-0", ("logits/",)).items():
        scope.weights.variables[name].assign(value)
    states = np.stack([np.stack(model.read_at(scope, tokens, place), 1) for place in range(model.max_length)], 1)
    gap = np.abs(states - np.load(f"{scratch}/states.npy"))[tokens != 0].max()
    ids = json.loads(Path(scratch, "ids.json").read_text())
    differing = sum(model.tokenizer(text) != own for text, own in zip(texts, ids, strict=True))
    print(f"{root}: other ids in {differing} texts of {len(rows)} rows; hidden states within {gap:.1e}")
    return gap <= 1e-4 and not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+")
    parser.add_argument("--peer_python", required=True)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        same = [compare(root, flags.peer_python, f"{scratch}/{number}") for number, root in enumerate(flags.roots)]
    sys.exit(not all(same))


if __name__ == "__main__":
    peer(sys.argv[2]) if sys.argv[1:2] == ["--peer"] else main()
