"""Measures datasets that grow, data in time order, and sound, on real files.

    python benchmarks/growing.py --mirror DIR [PART...]

The mirror has banking77/, cifar10/, electricity/ and fsdd/.
It exits with 1 if a target is missed.
"""

import re
import shutil

import numpy as np
import torch
from archives import read_cifar10, write_tiny_mirror
from harness import Parser, timed
from internals import load_encoder
from learner_runs import describe_runs
from PIL import Image
from projects import create_project, reproduce, write_params
from random_models import model_options
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoFeatureExtractor, AutoModel

from stream_store import Store, evaluate

# Internal: the plain model must get the same resampled sound as the build did.
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings

# This replaces the script of the `extract` stage, and also prints how long the model took to load.
TIMED_STAGE = """
import time
from unittest import mock
from stream_store import stages
# Internal: the stage does not report the time that it spends on loading the model.
from stream_store.prepare.engines.base import ExtractionJob

def timed_load(job, device, load=ExtractionJob.encoder):
    started = time.perf_counter()
    encoder = load(job, device)
    print("loading took", time.perf_counter() - started)
    return encoder

with mock.patch.object(ExtractionJob, "encoder", timed_load):
    stages.run(stages.extract)
"""


def check_second_build(bench, name, seconds, loading_seconds):
    """Checks the second build's share of the first one's time, without loading the model."""
    bench.record(build_seconds=seconds, loading_seconds=loading_seconds)
    first, second = np.subtract(seconds, loading_seconds)
    bench.name_values(**{f"{bench.part}_first": first, f"{bench.part}_again": second})
    text = f"{second / first:.3f} ({second:.1f} s and {first:.1f} s)"
    bench.target(f"{name}, over the first build, 0.1", second / first, "<", 0.1, text)


def texts(bench):
    """Times `Store.build` on a table, and again after 100 rows have been added."""
    folder, store = bench.folder / "rows", Store(bench.folder / "data")
    folder.mkdir()
    for name in ("train.csv", "test.csv"):
        shutil.copyfile(bench.arguments.mirror / "banking77" / name, folder / name)
    model = model_options(bench, "minilm")
    load_encoder("minilm", "texts", **model)  # This pays for the imports.
    loading = min(timed(load_encoder, "minilm", "texts", **model)[0] for _ in range(3))
    options = {"encoder": "minilm", "workers": bench.pick(None, tiny=0), **model}
    first, _ = timed(store.build, "bank", folder, **options)
    with (folder / "train.csv").open("a") as file:
        file.writelines(
            f"Is card number {n} of mine on its way?,card_arrival\n" for n in range(100)
        )
    second, _ = timed(store.build, "bank", folder, **options)
    check_second_build(bench, "Banking77 with 100 more rows", [first, second], [loading] * 2)


def images(bench):
    """Times all of `dvc repro` on a folder of images, and again after some have been added."""
    project = bench.folder / "project"
    create_project(bench, project)
    (project / "pipeline/extract.py").write_text(TIMED_STAGE)
    params = {
        "streams": ["own"],
        "report": False,
        "recipes": {"own": {"features": ["photos-vit"]}},
        "datasets": {"photos": {"path": "photos"}},
    }
    if bench.tiny:
        params |= {"workers": 0, "encoders": {"vit": model_options(bench, "vit")}}
    write_params(project, params)

    pixels, labels = next(read_cifar10(bench.arguments.mirror))
    count, added = bench.pick((1000, 10), tiny=(10, 1))
    seconds, loading_seconds = [], []
    for numbers in (range(count), range(count, count + added)):
        for number in numbers:
            (folder := project / f"photos/{labels[number]}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[number]).save(folder / f"{number}.png")
        elapsed, printed = timed(reproduce, bench, project, capture=True)
        seconds.append(elapsed)
        loading_seconds.append(sum(map(float, re.findall(r"loading took (\S+)", printed))))
    if bench.tiny:
        bench.skip("the reuse of encoded images", "The stage finds them in DVC's cache.")
    else:
        print(re.search(r"photos-vit: .* reused.*", printed)[0])
    name = f"{count:,} images and {added / count:.0%} more"
    check_second_build(bench, name, seconds, loading_seconds)


def electricity(bench):
    """Scores learners on rows in time order, beside the guess that repeats the last label."""
    store = Store(bench.folder / "data")
    store.build("elec", bench.arguments.mirror / "electricity/elec.csv", encoder="raw", holdout=0)
    stream = store.stream("elec", ordered=True, experiences=bench.pick(10, tiny=2))
    bench.header("Learner", "Online, batches of 1", "Online, batches of 64", "Next period")
    for name in ("ncm", "slda", "sgd"):
        means = []
        for batch_size in (1, 64):
            summary = evaluate(stream, name, batch_size=batch_size)
            bench.record(**describe_runs(summary), batch_size=batch_size)
            means.append(summary["mean"])
        one, many = means
        scores = one["online_accuracy"], many["online_accuracy"], many["next_period_accuracy"]
        bench.row(f"`{name}`", *(f"{100 * score:.1f}" for score in scores))
    blind = [100 * mean["blind_accuracy"] for mean in means]
    bench.row("The last label", *(f"{score:.1f}" for score in blind), "")
    name = "Electricity's blind accuracy, 85.3"
    bench.target(name, blind[0], "between", (85.25, 85.35), f"{blind[0]:.2f}")


def audio(bench):
    """Probes features of spoken digits, and compares them with those of plain transformers."""
    mirror, store = bench.arguments.mirror, Store(bench.folder / "data")
    options = model_options(bench, "wav2vec2")
    if bench.tiny:
        options |= {"unofficial": True, "workers": 0}
    seconds, built = timed(store.build, "fsdd-wav2vec2", mirror=mirror, **options)
    (x, y), (test, truth) = built.train.arrays(), built.test.arrays()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)).fit(x, y)
    accuracy, count = 100 * probe.score(test, truth), len(x) + len(test)
    print(f"{count:,} spoken digits in {seconds:.0f} s; a linear probe: {accuracy:.1f}%")

    name = options.get("model") or built.provenance["encoder"]["model"]
    model, extractor = AutoModel.from_pretrained(name), AutoFeatureExtractor.from_pretrained(name)
    request = DatasetRequest(bench.folder, "fsdd", DatasetSettings(unofficial=bench.tiny), mirror)
    clips, cosines = open_dataset(request).dataset.test, []
    for number, ours in zip(clips.ids.tolist(), torch.from_numpy(test), strict=True):
        samples = clips.load(number).samples(16_000)
        inputs = extractor(samples, sampling_rate=16_000, return_tensors="pt")
        with torch.no_grad():
            plain = model(**inputs).last_hidden_state[0].mean(0)
        cosines.append(torch.cosine_similarity(ours.double(), plain.double(), 0).item())
    bench.record(clips=count, seconds=seconds, probe_accuracy=accuracy, cosines=cosines)
    bench.name_values(probe_accuracy=accuracy, lowest_cosine=np.min(cosines))
    title = f"the lowest cosine with one clip at a time, of {len(cosines)}, 0.9999"
    bench.target(title, np.min(cosines), ">=", 0.9999, f"{np.min(cosines):.8f}")


def main(argv=None):
    parser = Parser(__file__, __doc__, [texts, images, electricity, audio])
    parser.add_input("--mirror", "The folder that holds the datasets.")
    parser.run(argv, write_tiny_mirror)


if __name__ == "__main__":
    main()
