"""Times `st:ID` beside sentence-transformers itself, on Banking77 and the CPU.

    python benchmarks/sentences.py --mirror DIR [--model ID] [--rounds N]

Ours is a whole `Store.build`, from the CSV files to a finished store. The library's time is that of
loading the model and one call of `encode` on every text, with its defaults. They take turns to go
first. It exits with 1 if ours takes more CPU time, or the features differ.
"""

import csv
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from archives import write_tiny_mirror
from harness import Parser
from random_models import save_tiny_model
from sentence_transformers import SentenceTransformer

from stream_store import Store


def ours(bench, model):
    with tempfile.TemporaryDirectory() as root:
        built = Store(Path(root, "data")).build(
            "banking77",
            bench.arguments.mirror / "banking77",
            encoder=f"st:{model}",
            label_column="category",
            device="cpu",
            workers=bench.pick(None, tiny=0),
        )
        return np.concatenate([built.train.arrays()[0], built.test.arrays()[0]])


def library(bench, model):
    folder, texts = bench.arguments.mirror / "banking77", []
    for split in ("train", "test"):
        with (folder / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            texts += [row["text"] for row in csv.DictReader(file)]
    return SentenceTransformer(model, device="cpu").encode(texts)


def side_by_side(bench):
    model = bench.arguments.model or save_tiny_model("minilm", bench.folder)
    SentenceTransformer(model, device="cpu").encode(["Neither side downloads it."])

    sides = [ours, library]
    cpu, wall, features = {side: [] for side in sides}, {side: [] for side in sides}, {}
    for _ in range(bench.arguments.rounds):
        for side in sides:
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            features[side] = side(bench, model)
            cpu[side].append(time.process_time() - cpu_start)
            wall[side].append(time.perf_counter() - wall_start)
            print(f"{side.__name__}: CPU {cpu[side][-1]:.1f} s, wall {wall[side][-1]:.1f} s")
        sides.reverse()

    for side in (ours, library):
        bench.record(side=side.__name__, cpu_seconds=cpu[side], wall_seconds=wall[side])
    ratios = {}
    bench.header("Clock", "Ours", "sentence-transformers", "Speed-up")
    for clock, times in {"CPU": cpu, "Wall": wall}.items():
        mine, theirs = statistics.median(times[ours]), statistics.median(times[library])
        ratios[clock] = theirs / mine
        bench.row(clock, f"{mine:.1f} s", f"{theirs:.1f} s", f"{ratios[clock]:.2f}")
    error = np.abs(features[ours] - features[library]).max()
    rows, threads = len(features[ours]), torch.get_num_threads()
    print(f"{rows} rows, {threads} threads, differing by {error:.1e}")
    bench.record(rows=rows, threads=threads, largest_difference=error)
    bench.target("the library's CPU time over ours", ratios["CPU"], ">=", 1)
    bench.target("the largest difference between the features", error, "<", 1e-4)


def main(argv=None):
    parser = Parser(__file__, __doc__, [side_by_side])
    parser.add_input("--mirror", "The folder that holds banking77/.")
    parser.add_sized("--model", "sentence-transformers/all-MiniLM-L6-v2", tiny=None)
    parser.add_sized("--rounds", 3, tiny=1)
    parser.run(argv, write_tiny_mirror)


if __name__ == "__main__":
    main()
