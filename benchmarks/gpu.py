"""Extraction on a GPU, from files to a finished store. It needs no network and no dataset.

    python benchmarks/gpu.py [--images 200000] [--texts 100000] [--compile] [--device cuda:0]

The models are ViT-B/16 and GPT-2 with random weights. The images are JPEG files of PACS's size, and
the texts have IMDb's lengths. A whole build includes listing and checking the files, loading the
model and its self-check. The model alone is timed on prepared inputs, which shows how much the host
loses. On an H100, this exits with 1 if a whole build misses its target.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
from generated_inputs import write_jpegs, write_reviews
from random_models import save_gpt2, save_vit
from tables import finish, header, row, target

from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.extraction import extract
from stream_store.prepare.opening import DatasetRequest
from stream_store.prepare.settings import DatasetSettings, Execution
from stream_store.prepare.sources.images import ImageFile

H100_TARGETS = {"images": 8000, "tokens": 1_000_000}  # Each is a rate for one second.
PACS_SIZE = (227, 227)
ROWS_FOR_THE_MODEL_ALONE = 4096


def timed_build(folder, data, settings, execution):
    """Returns the seconds of a whole build, and the precision that it chose."""
    request = DatasetRequest(folder / "store", data.stem, DatasetSettings(path=str(data)))
    start = time.perf_counter()
    built = extract(data.stem, request, settings, execution)
    return time.perf_counter() - start, built.provenance["encoder"]["precision"]


def seconds_of_the_model(encoder, inputs):
    encoder.encode(inputs)  # This compiles the model, and lets the allocator settle.
    start = time.perf_counter()
    encoder.encode(inputs)
    return time.perf_counter() - start


def measure_images(folder, count, execution):
    settings = encoder_settings({"kind": "vit", "model": save_vit(folder / "vit")}, "vit")
    photos = write_jpegs(folder / "photos", count, PACS_SIZE)
    seconds, precision = timed_build(folder, photos, settings, execution)
    encoder = settings.changed("vit", precision=precision).load(
        Target("images", execution.device, execution.compile)
    )
    paths = sorted(photos.glob("*/*"))[:ROWS_FOR_THE_MODEL_ALONE]
    inputs = encoder.prepare([ImageFile(path.name, path.read_bytes) for path in paths])
    return precision, count / seconds, len(inputs) / seconds_of_the_model(encoder, inputs)


def measure_texts(folder, count, execution):
    settings = encoder_settings({"kind": "gpt2", "model": save_gpt2(folder / "gpt2")}, "gpt2")
    texts = write_reviews(folder / "reviews.csv", count, folder / "gpt2")
    seconds, precision = timed_build(folder, folder / "reviews.csv", settings, execution)
    encoder = settings.changed("gpt2", precision=precision).load(
        Target("texts", execution.device, execution.compile)
    )
    inputs = encoder.prepare(texts[:ROWS_FOR_THE_MODEL_ALONE])
    tokens = sum(
        sum(map(len, encoder.prepare(texts[start : start + 1000])))
        for start in range(0, count, 1000)
    )
    return (
        precision,
        tokens / seconds,
        sum(map(len, inputs)) / seconds_of_the_model(encoder, inputs),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200_000)
    parser.add_argument("--texts", type=int, default=100_000)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    device = arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    card = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    execution = Execution(device=device, compile=arguments.compile, workers=arguments.workers)

    with tempfile.TemporaryDirectory() as folder:
        results = {
            "images": measure_images(Path(folder), arguments.images, execution),
            "tokens": measure_texts(Path(folder), arguments.texts, execution),
        }
    header(card, "Precision", "A whole build", "The model alone")
    for unit, (precision, whole, alone) in results.items():
        row(f"{unit.capitalize()} a second", precision, f"{whole:,.1f}", f"{alone:,.1f}")
    if "H100" in card:
        for unit, wanted in H100_TARGETS.items():
            whole = results[unit][1]
            target(f"{wanted:,} {unit} a second", f"{whole:,.0f}", whole >= wanted)
    finish()


if __name__ == "__main__":
    main()
