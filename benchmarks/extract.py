"""Extraction beside plain loops on the CPU, each timed from the archive to a finished store.

    python benchmarks/extract.py --mirror DIR [--only vit] [--conv1-model ID]

Times include loading the model. Exits with 1 if a target is missed or the features differ.
"""

import argparse
import functools
import io
import pickle
import statistics
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from stream_store import Store
from stream_store.prepare.encoders import encoder_settings, settings_class
from stream_store.prepare.extraction import extract
from stream_store.prepare.opening import DatasetRequest
from stream_store.prepare.settings import (
    DatasetSettings,
    Execution,
)

BATCH = 64
STAND_IN = "domainnet_standin_pacs"
TARGETS = {"gpt2": 3, "vit": 1.1, "conv1": 3}
MATMUL_SHARE = 0.85  # for ViT
TOKENS, WIDTH = 197, 768
# Multiply-adds that ViT really does for an image: the last block has one query.
_BLOCK = TOKENS * 12 * WIDTH**2 + 2 * TOKENS**2 * WIDTH
_LAST_BLOCK = (2 * TOKENS + 10) * WIDTH**2 + 2 * TOKENS * WIDTH
VIT_FLOPS = 2 * (196 * WIDTH**2 + 11 * _BLOCK + _LAST_BLOCK)


def matmul_rate():
    """At the best of a few shapes: a square power of two is well below what the machine can do."""
    rates = []
    for rows, inner, columns in ((2000, 2000, 2000), (1576, 768, 3072), (1576, 3072, 768)):
        a, b, out = (
            torch.randn(rows, inner),
            torch.randn(inner, columns),
            torch.empty(rows, columns),
        )
        seconds = [timed(functools.partial(torch.mm, a, b, out=out))[0] for _ in range(15)]
        rates.append(2 * rows * inner * columns / statistics.median(seconds))
    return max(rates)


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def in_batches(items):
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def plain_gpt2(mirror, model_id, chosen):
    tokenizer, model = AutoTokenizer.from_pretrained(model_id), AutoModel.from_pretrained(model_id)
    tokenizer.pad_token = tokenizer.eos_token
    with tarfile.open(mirror / "imdb/aclImdb_v1.tar.gz") as archive:
        files = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    for split, ids in chosen.items():
        names = [n for n in files if n.startswith((f"aclImdb/{split}/neg", f"aclImdb/{split}/pos"))]
        names.sort(key=lambda name: (name.split("/")[2], int(Path(name).stem.split("_")[0])))
        features = []
        for batch in in_batches([files[names[row]].decode() for row in ids]):
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
            mask = inputs["attention_mask"][..., None]
            hidden = model(**inputs, use_cache=False).last_hidden_state
            features.append((hidden * mask).sum(1) / mask.sum(1))
        yield torch.cat(features)


def plain_vit(mirror, model_id, chosen):
    processor = AutoImageProcessor.from_pretrained(model_id)
    model = AutoModel.from_pretrained(model_id)
    with zipfile.ZipFile(mirror / STAND_IN / "real.zip") as archive:
        for split, ids in chosen.items():
            paths = (mirror / STAND_IN / f"real_{split}.txt").read_text().split()[::2]
            features = []
            for batch in in_batches([paths[row] for row in ids]):
                images = [Image.open(io.BytesIO(archive.read(p))).convert("RGB") for p in batch]
                hidden = model(**processor(images, return_tensors="pt")).last_hidden_state
                features.append(hidden[:, 0].clone())
            yield torch.cat(features)


def plain_conv1(mirror, model_id, _):
    layer = timm.create_model(f"hf-hub:{model_id}", pretrained=True).conv1
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor(), normalise])

    class NumpyOnly(pickle.Unpickler):
        def find_class(self, module, name):
            if name not in ("_reconstruct", "ndarray", "dtype") or not module.startswith("numpy"):
                raise pickle.UnpicklingError(f"{module}.{name}")
            return super().find_class(module, name)

    with tarfile.open(mirror / "cifar10/cifar-10-python.tar.gz") as archive:
        batches = {
            Path(m.name).name: NumpyOnly(archive.extractfile(m), encoding="latin1").load()["data"]
            for m in archive
            if "_batch" in Path(m.name).name
        }
    for prefix in ("data", "test"):
        pixels = np.concatenate([batches[name] for name in sorted(batches) if name[:4] == prefix])
        images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        yield torch.stack([layer(prepare(Image.fromarray(image))) for image in images])


def lowest_cosine(ours, theirs):
    """After centring, since a few huge columns would hide errors in the rest."""
    a, b = (torch.from_numpy(x).flatten(1).double() for x in (ours, theirs))
    return torch.cosine_similarity(a - b.mean(0), b - b.mean(0)).min().item()


def compare(root, mirror, dataset, settings, encoder, plain):
    request = DatasetRequest(root, dataset, settings, mirror)
    before = matmul_rate()
    seconds, ours = timed(lambda: extract("ours", request, encoder, Execution(device="cpu")))
    peak = (before + matmul_rate()) / 2
    chosen = {"train": ours.train.row_ids(), "test": ours.test.row_ids()}

    def plain_to_store():
        with torch.inference_mode():
            train, test = (x.numpy() for x in plain(mirror, encoder.model_id(), chosen))
        return Store(root).add("plain", (train, ours.train.labels()), (test, ours.test.labels()))

    plain_seconds, theirs = timed(plain_to_store)
    cosine = lowest_cosine(ours.test.arrays()[0], theirs.test.arrays()[0])
    return len(ours.train) + len(ours.test), seconds, plain_seconds, cosine, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", type=Path, required=True)
    parser.add_argument("--only", choices=TARGETS)
    parser.add_argument("--reviews", type=int, default=64, help="a split")
    parser.add_argument("--images", type=int, default=64, help="a split")
    parser.add_argument("--conv1-model")
    arguments = parser.parse_args()
    stand_in = {"source": "domainnet-real", "folder": STAND_IN, "limit": arguments.images}
    cases = {  # the last is how many runs to take the median of
        "gpt2": ("imdb", {"limit": arguments.reviews}, None, plain_gpt2, 1),
        "vit": ("pacs-photo", stand_in, None, plain_vit, 3),
        "conv1": ("cifar10", {}, arguments.conv1_model, plain_conv1, 5),
    }

    # Or the first to run would pay for imports.
    AutoModel.from_pretrained(settings_class("vit").default_model)
    missed = []
    print("| Encoder | Data | Rows | Seconds | Plain loop | Gain | Lowest cosine |")
    print("| --- " * 7 + "|")
    for kind in [arguments.only] if arguments.only else cases:
        dataset, options, model, plain, runs = cases[kind]
        settings = DatasetSettings(unofficial=True, **options)
        encoder = encoder_settings({"kind": kind, "model": model}, kind)
        results = []
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as root:
                results.append(
                    compare(Path(root), arguments.mirror, dataset, settings, encoder, plain)
                )
        rows, seconds, plain_seconds, cosine, peak = np.median(results, axis=0)
        gain = plain_seconds / seconds
        times = f"{seconds:.2f} | {plain_seconds:.2f} | {gain:.2f} | {cosine:.6f}"
        print(f"| {kind} | {dataset} | {rows:.0f} | {times} |", flush=True)
        missed += [kind] if gain < TARGETS[kind] or cosine < 0.9999 else []
        if kind == "vit":
            done = rows * VIT_FLOPS / seconds
            shares = (
                f"ViT: {done / 1e9:.0f} GFLOP/s, {done / peak:.0%} of {peak / 1e9:.0f} for matmul"
            )
            missed += ["ViT's share of the matmul rate"] if done / peak < MATMUL_SHARE else []
            print(shares, file=sys.stderr)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
