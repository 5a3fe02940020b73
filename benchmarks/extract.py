"""Times extraction beside plain loops on the CPU, from the archive to a finished store.

    python benchmarks/extract.py --mirror DIR [--only ENCODER] [--conv1-model ID]

Times include loading the model. It exits with 1 if a target is missed or the features differ.
"""

import io
import statistics
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import timm
import torch
from archives import IMDB, PACS, read_cifar10, write_tiny_mirror
from harness import Parser, timed
from PIL import Image
from random_models import model_options
from torchvision import transforms
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from stream_store import Store

BATCH = 64
TARGETS = {"gpt2": 3, "vit": 1.1, "conv1": 3}  # A build must be this many times as fast as a loop.
MATMUL_SHARE = 0.85  # ViT must reach this share of the machine's matrix-multiply rate.
MATMUL_SHAPES = ((2000, 2000, 2000), (1576, 768, 3072), (1576, 3072, 768))
TOKENS, WIDTH = 197, 768
# These count the multiply-adds that ViT really does for an image. The last block has one query.
_BLOCK = TOKENS * 12 * WIDTH**2 + 2 * TOKENS**2 * WIDTH
_LAST_BLOCK = (2 * TOKENS + 10) * WIDTH**2 + 2 * TOKENS * WIDTH
VIT_FLOPS = 2 * (196 * WIDTH**2 + 11 * _BLOCK + _LAST_BLOCK)


def matmul_rate(bench):
    """Returns the best FLOP/s of a few shapes, because a square power of two is unusually slow."""
    rates = []
    for rows, inner, columns in bench.pick(MATMUL_SHAPES, tiny=[(20, 20, 20)]):
        a, b = torch.randn(rows, inner), torch.randn(inner, columns)
        out = torch.empty(rows, columns)
        seconds = [timed(torch.mm, a, b, out=out)[0] for _ in range(15)]
        rates.append(2 * rows * inner * columns / statistics.median(seconds))
    return max(rates)


def in_batches(items):
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def plain_gpt2(mirror, model_id, chosen):
    tokenizer, model = AutoTokenizer.from_pretrained(model_id), AutoModel.from_pretrained(model_id)
    tokenizer.pad_token = tokenizer.eos_token
    with tarfile.open(mirror / IMDB) as archive:
        files = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    for split, ids in chosen.items():
        names = [n for n in files if n.startswith((f"aclImdb/{split}/neg", f"aclImdb/{split}/pos"))]
        names.sort(key=lambda name: (name.split("/")[2], int(Path(name).stem.split("_")[0])))
        features = []
        for batch in in_batches([files[names[number]].decode() for number in ids]):
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
            mask = inputs["attention_mask"][..., None]
            hidden = model(**inputs, use_cache=False).last_hidden_state
            features.append((hidden * mask).sum(1) / mask.sum(1))
        yield torch.cat(features)


def plain_vit(mirror, model_id, chosen):
    processor = AutoImageProcessor.from_pretrained(model_id)
    model = AutoModel.from_pretrained(model_id)
    with zipfile.ZipFile(mirror / PACS / "real.zip") as archive:
        for split, ids in chosen.items():
            paths = (mirror / PACS / f"real_{split}.txt").read_text().split()[::2]
            features = []
            for batch in in_batches([paths[number] for number in ids]):
                images = [Image.open(io.BytesIO(archive.read(p))).convert("RGB") for p in batch]
                hidden = model(**processor(images, return_tensors="pt")).last_hidden_state
                features.append(hidden[:, 0].clone())
            yield torch.cat(features)


def plain_conv1(mirror, model_id, _):
    place = "local-dir" if Path(model_id).is_dir() else "hf-hub"
    layer = timm.create_model(f"{place}:{model_id}", pretrained=True).conv1
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor(), normalise])
    for images, _ in read_cifar10(mirror):
        yield torch.stack([layer(prepare(Image.fromarray(image))) for image in images])


def lowest_cosine(ours, theirs):
    """Returns the lowest cosine after centring, as a few huge columns would hide other errors."""
    a, b = (torch.from_numpy(x).flatten(1).double() for x in (ours, theirs))
    return torch.cosine_similarity(a - b.mean(0), b - b.mean(0)).min().item()


def compare(bench, store, options, plain_loop):
    """Times one build and one plain loop on the same rows, and compares their features."""
    mirror, workers = bench.arguments.mirror, bench.pick(None, tiny=0)
    options = options | {"mirror": mirror, "unofficial": True, "device": "cpu", "workers": workers}
    rate_before = matmul_rate(bench)
    seconds, ours = timed(store.build, "ours", **options)
    peak = (rate_before + matmul_rate(bench)) / 2
    chosen = {"train": ours.train.row_ids(), "test": ours.test.row_ids()}
    model_id = options.get("model") or ours.provenance["encoder"]["model"]

    def plain_to_store():
        with torch.inference_mode():
            train, test = (x.numpy() for x in plain_loop(mirror, model_id, chosen))
        return store.add("plain", (train, ours.train.labels()), (test, ours.test.labels()))

    plain_seconds, theirs = timed(plain_to_store)
    return {
        "rows": len(ours.train) + len(ours.test),
        "seconds": seconds,
        "plain_seconds": plain_seconds,
        "lowest_cosine": lowest_cosine(ours.test.arrays()[0], theirs.test.arrays()[0]),
        "matmul_flops": peak,
    }


def table(bench):
    arguments = bench.arguments
    photos = {"dataset": "domainnet-real", "folder": PACS, "limit": arguments.images}
    small_images = {"dataset": "cifar10", "model": arguments.conv1_model}
    # Each case has a title, the options of its build, a plain loop and a number of runs.
    cases = {
        "gpt2": ("IMDb reviews", {"dataset": "imdb", "limit": arguments.reviews}, plain_gpt2, 1),
        "vit": ("PACS photographs", photos, plain_vit, 3),
        "conv1": ("CIFAR-10 images", small_images, plain_conv1, 5),
    }
    if not bench.tiny:  # Otherwise the first build would pay for the imports.
        AutoModel.from_pretrained("google/vit-base-patch16-224")
    bench.header("Encoder", "Data", "Runs", "Ours", "Plain loop", "Speed-up", "Target", "Cosine")
    for kind in [arguments.only] if arguments.only else cases:
        title, options, plain_loop, count = cases[kind]
        options |= {"encoder": kind, **model_options(bench, kind)}
        runs = []
        for _ in range(bench.pick(count, tiny=1)):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(compare(bench, Store(Path(folder, "data")), options, plain_loop))
        bench.record(encoder=kind, data=title, runs=runs)
        rows, seconds, plain_seconds, cosine, peak = np.median([[*r.values()] for r in runs], 0)
        gain = plain_seconds / seconds
        times = f"{seconds:.1f} s", f"{plain_seconds:.1f} s", f"{gain:.2f}", TARGETS[kind]
        bench.row(f"`{kind}`", f"{rows:,.0f} {title}", len(runs), *times, f"{cosine:.6f}")
        bench.target(f"{kind}, the gain over a plain loop", gain, ">=", TARGETS[kind])
        bench.target(f"{kind}, the lowest cosine", cosine, ">=", 0.9999)
        if kind == "vit":
            flops = rows * VIT_FLOPS / seconds
            text = f"{flops / 1e9:.0f} GFLOP/s, {flops / peak:.0%} of {peak / 1e9:.0f} for matmul"
            print(f"ViT: {text}", file=sys.stderr)
            bench.name_values(vit_gflops=flops / 1e9, vit_share=100 * flops / peak)
            bench.target("ViT's share of the matmul rate", flops / peak, ">=", MATMUL_SHARE)


def main(argv=None):
    parser = Parser(__file__, __doc__, [table])
    parser.add_input("--mirror", f"The folder that holds imdb/, cifar10/ and {PACS}/.")
    parser.add_argument("--only", choices=TARGETS)
    parser.add_sized("--reviews", 64, tiny=4, help="The number of reviews in each split.")
    parser.add_sized("--images", 64, tiny=4, help="The number of photographs in each split.")
    parser.add_argument("--conv1-model", help="A substitute for ResNet-18.")
    parser.run(argv, write_tiny_mirror)


if __name__ == "__main__":
    main()
