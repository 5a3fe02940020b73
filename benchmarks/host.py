"""Whether the host could keep a GPU busy. It needs no GPU.

    python benchmarks/host.py --mirror DIR [PART...]

`images` builds a set from JPEG files with a ViT that computes nothing. `padding` and `waits` run
tiny models on the tests' simulated CUDA device, which batches as a GPU does. `padding` reads Amazon
and IMDb from the mirror. This exits with 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from generated_inputs import write_jpegs, write_reviews
from random_models import save_gpt2, save_vit
from tables import header, main_with_mirror, row, target
from transformers import AutoTokenizer

from stream_store import Store
from stream_store.prepare.encoders.models.batching import GPU_GROUP_ROWS, BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.text import TextTransformer
from stream_store.prepare.encoders.models.vit import Vit
from stream_store.prepare.engines.local import LocalEngine

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from simulated_cuda import SimulatedCuda

IMAGES, ROUNDS = 10_000, 3
TINY_VIT = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
TINY_GPT2 = {"n_embd": 8, "n_head": 1}
# It decodes and resizes every nth file, as a worker does, but shares nothing with another process.
PLAIN_LOOP = """
import pathlib, sys
from PIL import Image
for path in sorted(pathlib.Path(sys.argv[1]).glob("*/*"))[int(sys.argv[2]) :: int(sys.argv[3])]:
    Image.open(path).convert("RGB").resize((224, 224), 2).tobytes()
"""


@contextmanager
def free_vit():
    """Makes ViT return 768 of each image's bytes, with the batches and groups of a GPU.

    Every batch is copied into one aligned buffer, because pinned memory is aligned and reused too.
    """
    initialise = BatchedEncoder.__init__
    buffer = torch.empty((256, 224, 224, 3), dtype=torch.uint8).numpy()

    def stack(compute, arrays):
        return torch.from_numpy(np.stack(arrays, out=buffer[: len(arrays)]))

    def with_gpu_batches(encoder, compute, cpu_budget, gpu_budget, **metadata):
        initialise(encoder, compute, gpu_budget, gpu_budget, **metadata)
        encoder.group_rows = GPU_GROUP_ROWS

    with (
        mock.patch.object(Vit, "forward", lambda _, pixels: pixels.flatten(1)[:, :768]),
        mock.patch.object(BatchedEncoder, "__init__", with_gpu_batches),
        mock.patch.object(Compute, "stack", stack),
    ):
        yield


def timed_build(photos, model, workers):
    """Returns the wall time and this process's CPU time, in seconds."""
    with tempfile.TemporaryDirectory() as root, free_vit():
        wall, cpu = time.perf_counter(), time.process_time()
        Store(root).build("set", photos, model=model, device="cpu", workers=workers)
        return time.perf_counter() - wall, time.process_time() - cpu


def timed_plain_loops(photos, count):
    start, program = time.perf_counter(), [sys.executable, "-c", PLAIN_LOOP, photos]
    loops = [subprocess.Popen([*program, str(n), str(count)]) for n in range(count)]
    if any(loop.wait() for loop in loops):
        sys.exit("A plain loop failed.")
    return time.perf_counter() - start


def images(mirror, folder):
    torch.set_num_threads(1)  # Otherwise torch's idle threads would spin, and count as work.
    model = save_vit(folder / "vit", num_hidden_layers=1, **TINY_VIT)
    timed_build(write_jpegs(folder / "few", 64, (640, 480)), model, 1)  # This pays for imports.
    photos = write_jpegs(folder / "photos", IMAGES, (640, 480))
    builds, shares = {0: [timed_build(photos, model, 0)], 1: [], 2: []}, []
    for _ in range(ROUNDS):
        for workers in (1, 2):
            builds[workers].append(timed_build(photos, model, workers))
        ours = builds[1][-1][0] / builds[2][-1][0]
        plain = timed_plain_loops(photos, 1) / timed_plain_loops(photos, 2)
        print(f"Two workers gained {ours:.2f}, and two plain loops gained {plain:.2f}.")
        shares.append(ours / plain)
    header("Workers", "Images a second", "CPU time of the driving process for each image")
    for workers, times in builds.items():
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        row(workers, f"{IMAGES / wall:.0f}", f"{1000 * cpu / IMAGES:.3f} ms")
    each = 1000 * statistics.median(cpu for _, cpu in builds[2]) / IMAGES
    target("The driving process for each image, 0.1 ms", f"{each:.3f} ms", each <= 0.1)
    share = statistics.median(shares)
    target("The gain of two workers over that of two loops, 0.9", f"{share:.2f}", share >= 0.9)


def padding(mirror, folder):
    model = save_gpt2(folder / "gpt2", n_layer=1, **TINY_GPT2)
    AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(model)
    collate, masks = TextTransformer.collate, []

    def counting(encoder, inputs):
        batch = collate(encoder, inputs)
        masks.append(batch[1])
        return batch

    for dataset in ("amazon", "imdb"):
        masks.clear()
        with SimulatedCuda(), mock.patch.object(TextTransformer, "collate", counting):
            options = {"mirror": mirror, "unofficial": True, "precision": "float32"}
            Store(folder / "padding").build(f"{dataset}-gpt2", model=model, **options)
        ratio = sum(mask.size for mask in masks) / sum(mask.sum() for mask in masks)
        target(f"Padded over real tokens on {dataset}, 1.25", f"{ratio:.2f}", ratio <= 1.25)


def waits(mirror, folder):
    vit = save_vit(folder / "small-vit", num_hidden_layers=2, image_size=32, **TINY_VIT)
    gpt2 = save_gpt2(folder / "small-gpt2", n_layer=2, **TINY_GPT2)
    write_reviews(folder / "reviews.csv", 4096, gpt2)
    cases = {
        "ViT": (vit, write_jpegs(folder / "small", 16_384, (32, 32))),
        "GPT-2": (gpt2, folder / "reviews.csv"),
    }
    run, run_batch, batches = LocalEngine.run, BatchedEncoder.run, []

    def after_the_self_check(engine, *arguments):
        cuda.waits.clear()
        batches.clear()
        return run(engine, *arguments)

    def counting(encoder, inputs):
        batches.append(len(inputs))
        return run_batch(encoder, inputs)

    for name, (model, data) in cases.items():
        with (
            SimulatedCuda() as cuda,
            mock.patch.object(LocalEngine, "run", after_the_self_check),
            mock.patch.object(BatchedEncoder, "run", counting),
        ):
            built = Store(folder / "waits").build("set", data, model=model, holdout=0)
        shards = len(list(built.path.glob("train/x/c.*")))
        counts = f"{len(cuda.waits)}, for {shards} shards and {len(batches)} batches"
        target(f"Waits for the device, {name}, one a shard", counts, len(cuda.waits) <= shards)


if __name__ == "__main__":
    main_with_mirror(__doc__, images, padding, waits)
