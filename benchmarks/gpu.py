"""Times extraction on a GPU, from files to a finished store. It needs no network or dataset.

    python benchmarks/gpu.py [--images 200000] [--texts 100000] [--compile] [--device cuda:0]

The models are ViT-B/16 and GPT-2 with random weights. The images are JPEG files of PACS's size, and
the texts have IMDb's lengths. A whole build includes listing and checking the files, loading the
model and its self-check. The model alone is timed on prepared inputs, which shows how much the host
loses. On an H100, this exits with 1 if a whole build misses its target.
"""

import sys

import torch
from generated_inputs import WORDS, write_jpegs, write_reviews
from harness import Parser, timed
from internals import load_encoder
from projects import write_params
from random_models import save_gpt2, save_tiny_model, save_vit

from stream_store import Store

# Internal: an encoder that runs outside a build takes its image files as this type.
from stream_store.prepare.sources.images import ImageFile

H100_TARGETS = {"images": 8000, "tokens": 1_000_000}  # Each is a rate for one second.
PACS_SIZE = (227, 227)
ROWS_FOR_THE_MODEL_ALONE = 4096


def save_model(bench, kind):
    if bench.tiny:
        return save_tiny_model(kind, bench.folder)
    return {"vit": save_vit, "gpt2": save_gpt2}[kind](bench.folder / kind)


def timed_build(bench, data, kind, model, content):
    """Returns the seconds of a whole build, the precision that it chose, and a matching encoder."""
    arguments, store = bench.arguments, Store(bench.folder / "data")
    write_params(bench.folder, {"streams": [], "compile": arguments.compile})
    execution = {"device": arguments.device, "workers": arguments.workers}
    seconds, built = timed(store.build, data.stem, data, encoder=kind, model=model, **execution)
    precision = built.provenance["encoder"]["precision"]
    options = {"model": model, "precision": precision}
    encoder = load_encoder(kind, content, arguments.device, arguments.compile, **options)
    return seconds, precision, encoder


def seconds_of_the_model(encoder, inputs):
    encoder.encode(inputs)  # This compiles the model, and lets the allocator settle.
    return timed(encoder.encode, inputs)[0]


def measure_images(bench):
    """Returns the precision, and the images a second of a whole build and of the model alone."""
    count, model = bench.arguments.images, save_model(bench, "vit")
    photos = write_jpegs(bench.folder / "photos", count, PACS_SIZE)
    seconds, precision, encoder = timed_build(bench, photos, "vit", model, "images")
    paths = sorted(photos.glob("*/*"))[:ROWS_FOR_THE_MODEL_ALONE]
    inputs = encoder.prepare([ImageFile(path.name, path.read_bytes) for path in paths])
    return precision, count / seconds, len(inputs) / seconds_of_the_model(encoder, inputs)


def measure_texts(bench):
    """Returns the precision, and the tokens a second of a whole build and of the model alone."""
    count, model = bench.arguments.texts, save_model(bench, "gpt2")
    table = bench.folder / "reviews.csv"
    texts = write_reviews(table, count, model, bench.pick(WORDS, tiny=50))
    seconds, precision, encoder = timed_build(bench, table, "gpt2", model, "texts")
    inputs = encoder.prepare(texts[:ROWS_FOR_THE_MODEL_ALONE])
    tokens = sum(
        sum(map(len, encoder.prepare(texts[start : start + 1000])))
        for start in range(0, count, 1000)
    )
    alone = sum(map(len, inputs)) / seconds_of_the_model(encoder, inputs)
    return precision, tokens / seconds, alone


def rates(bench):
    device = bench.arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    card = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    results = {"images": measure_images(bench), "tokens": measure_texts(bench)}
    bench.header(card, "Precision", "A whole build", "The model alone")
    for unit, (precision, whole, alone) in results.items():
        per_second = {"whole_build": whole, "model_alone": alone}
        bench.record(device=card, unit=unit, precision=precision, per_second=per_second)
        bench.row(f"{unit.capitalize()} a second", precision, f"{whole:,.1f}", f"{alone:,.1f}")
    if "H100" in card:
        for unit, wanted in H100_TARGETS.items():
            whole = results[unit][1]
            bench.target(f"{wanted:,} {unit} a second", whole, ">=", wanted, f"{whole:,.0f}")


def main(argv=None):
    parser = Parser(__file__, __doc__, [rates])
    parser.add_sized("--images", 200_000, tiny=10)
    parser.add_sized("--texts", 100_000, tiny=10)
    parser.add_sized("--device", "cuda:0", tiny="cpu")
    parser.add_sized("--workers", None, tiny=0, type=int, help="By default, the build chooses.")
    parser.add_argument("--compile", action="store_true", help="Use torch.compile.")
    parser.run(argv)


if __name__ == "__main__":
    main()
