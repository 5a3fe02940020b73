"""`st:ID` beside sentence-transformers itself, on Banking77 and the CPU.

    python benchmarks/sentences.py --mirror DIR [--model ID] [--rounds N]

Ours is a whole `Store.build`, from the CSV files to a finished store. The library's time is that of
loading the model and one call of `encode` on every text, with its defaults. They take turns to go
first. Exits with 1 if ours takes more CPU time, or the features differ.
"""

import argparse
import csv
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from stream_store import Store


def ours(folder, model):
    with tempfile.TemporaryDirectory() as root:
        built = Store(Path(root, "data")).build(
            "banking77", folder, encoder=f"st:{model}", label_column="category", device="cpu"
        )
        return np.concatenate([built.train.arrays()[0], built.test.arrays()[0]])


def library(folder, model):
    texts = []
    for split in ("train", "test"):
        with (folder / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            texts += [row["text"] for row in csv.DictReader(file)]
    return SentenceTransformer(model, device="cpu").encode(texts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--mirror", type=Path, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    SentenceTransformer(arguments.model, device="cpu").encode(["Neither side downloads it."])

    sides = [ours, library]
    cpu, wall, features = {side: [] for side in sides}, {side: [] for side in sides}, {}
    for _ in range(arguments.rounds):
        for side in sides:
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            features[side] = side(arguments.mirror / "banking77", arguments.model)
            cpu[side].append(time.process_time() - cpu_start)
            wall[side].append(time.perf_counter() - wall_start)
            print(f"{side.__name__}: CPU {cpu[side][-1]:.1f} s, wall {wall[side][-1]:.1f} s")
        sides.reverse()

    ratios = {}
    for clock, times in {"CPU": cpu, "wall": wall}.items():
        mine, theirs = statistics.median(times[ours]), statistics.median(times[library])
        ratios[clock] = theirs / mine
        print(f"{clock}: ours {mine:.1f} s, library {theirs:.1f} s, ratio {ratios[clock]:.2f}")
    error = np.abs(features[ours] - features[library]).max()
    print(
        f"{len(features[ours])} rows, {torch.get_num_threads()} threads, differing by {error:.1e}"
    )
    sys.exit(0 if ratios["CPU"] >= 1 and error < 1e-4 else 1)


if __name__ == "__main__":
    main()
