"""Datasets that grow, data in time order, and sound, on real files.

    python benchmarks/growing.py --mirror DIR [PART...]

The mirror has banking77/, cifar10/, electricity/ and fsdd/. Exits with 1 if a target is missed.
"""

import re
import subprocess
import time

import numpy as np
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import header, main_with_mirror, row, target

from stream_store import Store, evaluate
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.images import as_image

# What the `extract` stage runs, with the clock started once the model is in memory.
TIMED_STAGE = """
import time
from stream_store import stages
from stream_store.prepare.engines.base import ExtractionJob

def timed_load(job, device, load=ExtractionJob.encoder):
    started = time.perf_counter()
    encoder = load(job, device)
    print("loading took", time.perf_counter() - started)
    return encoder

ExtractionJob.encoder = timed_load
stages.run(stages.extract)
"""


def timed(work, *arguments, **options):
    started = time.perf_counter()
    found = work(*arguments, **options)
    return time.perf_counter() - started, found


def texts(mirror, folder):
    """Through `Store.build`, less the time to load the model again."""
    for name in ("train.csv", "test.csv"):
        (folder / "rows" / name).parent.mkdir(exist_ok=True)
        (folder / "rows" / name).write_bytes((mirror / "banking77" / name).read_bytes())
    store, load = Store(folder / "data"), encoder_settings("minilm", "").load
    load(Target("texts", "cpu"))  # imports
    loading = min(timed(load, Target("texts", "cpu"))[0] for _ in range(3))
    first, _ = timed(store.build, "bank", folder / "rows", encoder="minilm")
    with (folder / "rows/train.csv").open("a") as file:
        file.writelines(
            f"Is card number {n} of mine on its way?,card_arrival\n" for n in range(100)
        )
    second, _ = timed(store.build, "bank", folder / "rows", encoder="minilm")
    share = (second - loading) / (first - loading)
    text = f"{share:.3f} ({second - loading:.1f} s and {first - loading:.1f} s)"
    target("Banking77 with 100 more rows, over the first build, 0.1", text, share < 0.1)


def images(mirror, folder, count=1000):
    """Whole runs of `dvc repro`, less the time to load the model."""
    rows = open_dataset(
        DatasetRequest(folder, "cifar10", DatasetSettings(unofficial=True), mirror)
    ).dataset.train

    def add(numbers):
        for number in numbers:
            (path := project / f"photos/{rows.labels[number]}").mkdir(parents=True, exist_ok=True)
            as_image(rows.load(number)).save(path / f"{number}.png")

    def repro():
        command = {"cwd": project, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        seconds, done = timed(subprocess.run, ["dvc", "repro"], check=True, text=True, **command)
        return seconds - float(re.search(r"loading took (\S+)", done.stdout)[1]), done.stdout

    project, yaml = folder / "project", YAML(typ="safe")
    subprocess.run(["stream-store", "init", project], check=True, capture_output=True)
    (project / "pipeline/extract.py").write_text(TIMED_STAGE)
    own = {
        "recipes": {"own": {"features": ["photos-vit"]}},
        "datasets": {"photos": {"path": "photos"}},
    }
    yaml.dump({"streams": ["own"], "report": False} | own, project / "params.yaml")
    add(range(count))
    first, _ = repro()
    add(range(count, count + count // 100))
    second, printed = repro()
    print(re.search(r"photos-vit: .* reused.*", printed)[0])
    text = f"{second / first:.3f} ({second:.1f} s and {first:.1f} s)"
    target(f"{count:,} images and 1% more, over the first build, 0.1", text, second / first < 0.1)


def electricity(mirror, folder):
    store = Store(folder / "data")
    store.build("elec", mirror / "electricity/elec.csv", encoder="raw", holdout=0)
    stream = store.stream("elec", ordered=True, experiences=10)
    header("Learner", "Online, batches of 1", "Online, batches of 64", "Next period")
    for name in ("ncm", "slda", "sgd"):
        one, many = (evaluate(stream, name, batch_size=size)["mean"] for size in (1, 64))
        scores = one["online_accuracy"], many["online_accuracy"], many["next_period_accuracy"]
        row(f"`{name}`", *(f"{100 * each:.1f}" for each in scores))
    blind = [100 * each["blind_accuracy"] for each in (one, many)]
    row("The last label", *(f"{each:.1f}" for each in blind), "")
    target("Electricity's blind accuracy, 85.3", f"{blind[0]:.2f}", round(blind[0], 1) == 85.3)


def audio(mirror, folder):
    import torch
    from transformers import AutoFeatureExtractor, AutoModel

    seconds, built = timed(Store(folder / "data").build, "fsdd-wav2vec2", mirror=mirror)
    (x, y), (test, truth) = built.train.arrays(), built.test.arrays()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)).fit(x, y)
    accuracy = 100 * probe.score(test, truth)
    print(f"3,000 spoken digits in {seconds:.0f} s; a linear probe: {accuracy:.1f}%")
    name = built.provenance["encoder"]["model"]
    model, extractor = AutoModel.from_pretrained(name), AutoFeatureExtractor.from_pretrained(name)
    rows, cosines = (
        open_dataset(DatasetRequest(folder, "fsdd", DatasetSettings(), mirror)).dataset.test,
        [],
    )
    for number, ours in zip(rows.ids.tolist(), torch.from_numpy(test), strict=True):
        inputs = extractor(
            rows.load(number).samples(16_000), sampling_rate=16_000, return_tensors="pt"
        )
        with torch.no_grad():
            plain = model(**inputs).last_hidden_state[0].mean(0)
        cosines.append(torch.cosine_similarity(ours.double(), plain.double(), 0).item())
    text = f"{np.min(cosines):.8f}"
    target(
        "the lowest cosine with one clip at a time, of 300, 0.9999", text, min(cosines) >= 0.9999
    )


if __name__ == "__main__":
    main_with_mirror(__doc__, texts, images, electricity, audio)
