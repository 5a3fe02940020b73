"""Measures whether the host could keep a GPU busy. It needs no GPU.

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
from unittest import mock

import numpy as np
import torch
from archives import write_tiny_mirror
from generated_inputs import WORDS, write_jpegs, write_reviews
from harness import REPOSITORY, Parser, one_torch_thread
from random_models import save_gpt2, save_vit
from transformers import AutoTokenizer

from stream_store import Store

# Internal: these are patched to remove the model's work, and to count batches, padding and waits.
from stream_store.prepare.encoders.models.batching import GPU_GROUP_ROWS, BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.text import TextTransformer
from stream_store.prepare.encoders.models.vit import Vit
from stream_store.prepare.engines.local import LocalEngine

with mock.patch.object(sys, "path", [*sys.path, str(REPOSITORY / "tests/support")]):
    from simulated_cuda import SimulatedCuda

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
    """Returns the seconds that `count` independent processes take to decode all the files."""
    start, program = time.perf_counter(), [sys.executable, "-c", PLAIN_LOOP, photos]
    loops = [subprocess.Popen([*program, str(n), str(count)]) for n in range(count)]
    if any(loop.wait() for loop in loops):
        sys.exit("A plain loop failed.")
    return time.perf_counter() - start


@one_torch_thread()  # Otherwise torch's idle threads would spin, and count as work.
def images(bench):
    """Measures how many images a second the workers and the driving process can supply."""
    folder, count = bench.folder, bench.pick(10_000, tiny=10)
    model = save_vit(folder / "vit", num_hidden_layers=1, **TINY_VIT)
    if not bench.tiny:  # This build pays for the imports.
        timed_build(write_jpegs(folder / "few", 64, (640, 480)), model, 1)
    photos = write_jpegs(folder / "photos", count, (640, 480))
    builds, shares = {0: [timed_build(photos, model, 0)], 1: [], 2: []}, []
    for _ in range(bench.pick(3, tiny=1)):
        for workers in (1, 2):
            builds[workers].append(timed_build(photos, model, workers))
        ours = builds[1][-1][0] / builds[2][-1][0]
        one, two = timed_plain_loops(photos, 1), timed_plain_loops(photos, 2)
        bench.record(one_plain_loop_seconds=one, two_plain_loops_seconds=two)
        print(f"Two workers gained {ours:.2f}, and two plain loops gained {one / two:.2f}.")
        shares.append(ours / (one / two))
    bench.header("Workers", "Images per second", "CPU time of the main process per image")
    milliseconds = {}
    for workers, times in builds.items():
        wall, cpu = zip(*times, strict=True)
        bench.record(workers=workers, images=count, wall_seconds=wall, cpu_seconds=cpu)
        milliseconds[workers] = 1000 * statistics.median(cpu) / count
        bench.row(
            workers, f"{count / statistics.median(wall):.0f}", f"{milliseconds[workers]:.3f} ms"
        )
    each, share = milliseconds[2], statistics.median(shares)
    bench.name_values(second_worker=share)
    bench.target("The driving process for each image, 0.1 ms", each, "<=", 0.1, f"{each:.3f} ms")
    name = "The gain of two workers over that of two loops, 0.9"
    bench.target(name, share, ">=", 0.9, f"{share:.2f}")


def padding(bench):
    """Counts the padding in a GPU's batches of reviews."""
    model = save_gpt2(bench.folder / "gpt2", n_layer=1, **TINY_GPT2)
    if not bench.tiny:
        AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(model)
    options = {"mirror": bench.arguments.mirror, "unofficial": True, "precision": "float32"}
    options["workers"] = bench.pick(None, tiny=0)
    collate, masks = TextTransformer.collate, []

    def counting(encoder, inputs):
        batch = collate(encoder, inputs)
        masks.append(batch[1])
        return batch

    for dataset in ("amazon", "imdb"):
        masks.clear()
        with SimulatedCuda(), mock.patch.object(TextTransformer, "collate", counting):
            Store(bench.folder / "padding").build(f"{dataset}-gpt2", model=model, **options)
        padded, real = sum(mask.size for mask in masks), sum(mask.sum() for mask in masks)
        bench.record(dataset=dataset, padded_tokens=padded, real_tokens=real)
        bench.name_values(**{f"{dataset}_padding": padded / real})
        name = f"Padded over real tokens on {dataset}, 1.25"
        bench.target(name, padded / real, "<=", 1.25, f"{padded / real:.2f}")


def waits(bench):
    """Counts how often the host waits for the device during a build."""
    folder, workers = bench.folder, bench.pick(None, tiny=0)
    vit = save_vit(folder / "small-vit", num_hidden_layers=2, image_size=32, **TINY_VIT)
    gpt2 = save_gpt2(folder / "small-gpt2", n_layer=2, **TINY_GPT2)
    write_reviews(
        folder / "reviews.csv", bench.pick(4096, tiny=6), gpt2, bench.pick(WORDS, tiny=50)
    )
    cases = {
        "ViT": (vit, write_jpegs(folder / "small", bench.pick(16_384, tiny=6), (32, 32))),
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

    bench.header("Model", "Batches", "Shards", "Waits for the device")
    for name, (model, data) in cases.items():
        with (
            SimulatedCuda() as cuda,
            mock.patch.object(LocalEngine, "run", after_the_self_check),
            mock.patch.object(BatchedEncoder, "run", counting),
        ):
            built = Store(folder / "waits").build(
                "set", data, model=model, holdout=0, workers=workers
            )
        shards = len(list(built.path.glob("train/x/c.*")))
        bench.row(name, len(batches), shards, len(cuda.waits))
        bench.record(model=name, waits=len(cuda.waits), shards=shards, batches=len(batches))
        title = f"Waits for the device, {name}, one a shard"
        bench.target(title, len(cuda.waits), "<=", shards)


def main(argv=None):
    parser = Parser(__file__, __doc__, [images, padding, waits])
    parser.add_input("--mirror", "The folder that holds amazon/ and imdb/.", ["padding"])
    parser.run(argv, write_tiny_mirror)


if __name__ == "__main__":
    main()
