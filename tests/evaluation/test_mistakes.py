"""Where rows came from, what was predicted for them, and the novelty score."""

import csv
import html

import numpy as np
import pytest
from classifier_parts import Letters, Sums
from helpers import blobs
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, roc_auc_score

from stream_store import evaluate, learners, write_report

TRAIN = 'Messages\ntext,label\naa,A\n\n"bb\nb",B\na,A\nb,B\n'
TEST = "text,label\naaa,A\n<b>bbbb</b>,A\nbb,B\n"


@pytest.fixture
def messages(store, tmp_path):
    (folder := tmp_path / "messages").mkdir()
    (folder / "train.csv").write_text(TRAIN)
    (folder / "test.csv").write_text(TEST)
    store.build("messages", folder, encoder=Letters)
    return folder


def test_sources_are_files_and_lines_without_a_local_path(store, messages):
    features = store["messages"]
    assert features.train.sources() == ["train.csv:3", "train.csv:5", "train.csv:7", "train.csv:8"]
    assert features.train.row_ids().tolist() == [3, 4, 5, 6]
    assert store.stream("messages", increments=1)[1].test.sources() == ["test.csv:4"]
    alone = store.build("alone", messages / "train.csv", encoder=Letters, holdout=0)
    assert (alone.train.sources(), alone.test.sources()) == (features.train.sources(), [])
    files = [path for path in features.path.rglob("*") if path.is_file()]
    assert not any(str(messages).encode() in path.read_bytes() for path in files)
    (features.path / "train/source/c.0").write_bytes(b"[]")
    assert len(features.verify()) == 1


def test_the_sources_of_banking77_are_the_lines_of_its_files(store, mirror):
    features = store.build("b", dataset="banking77", encoder=Letters, mirror=mirror, limit=400)
    lines = (mirror / "banking77/train.csv").read_text().split("\n")
    for source, x in zip(features.train.sources(), features.train.arrays()[0], strict=True):
        text, _ = next(csv.reader(lines[int(source.removeprefix("train.csv:")) - 1 :]))
        assert Letters().encode([text]) == [x.tolist()]


def test_the_report_shows_a_mistakes_text_only_while_the_data_is_unchanged(store, messages):
    stream, page = store.stream("messages", increments=1), messages.parent / "report.html"
    (run,) = evaluate(stream, "ncm", folder=store.root)["runs"]
    assert run["mistakes"]["by_class"] == [["A", 1, 2], ["B", 1, 1]]
    write_report(store, page, stream)
    assert f"<td>{html.escape('<b>bbbb</b>')}</td><td>test.csv:3</td>" in page.read_text()
    (messages / "test.csv").write_text(TEST.replace("bbbb", "edited"))
    write_report(store, page, stream)
    assert "<td></td><td>test.csv:3</td><td>A</td><td>B</td>" in page.read_text()


def test_the_report_shows_thumbnails(store, tmp_path):
    levels = {"train/dark/1": 0, "train/light/1": 255, "test/dark/1": 200, "test/light/1": 250}
    for name, level in levels.items():
        (path := tmp_path / f"photos/{name}.png").parent.mkdir(parents=True)
        Image.new("L", (300, 200), level).save(path)
    store.build("photos", tmp_path / "photos", encoder="pixels")
    evaluate(stream := store.stream("photos", increments=1), "ncm", folder=store.root)
    page = write_report(store, tmp_path / "report.html", stream)[0].read_text()
    assert page.count('src="data:image/jpeg;base64,') == page.count('alt="test/dark/1.png"') == 1


@pytest.mark.parametrize(
    ("learner", "options"),
    [("slda", {"increments": 2}), ("isolated-head", {"increments": 2, "relabel": True})],
)
def test_predictions_and_mistakes_agree_with_the_score(store, tmp_path, learner, options):
    names, (x, y) = np.array(list("dbca")), blobs(300, spread=4, seed=1)
    train_x, train_y = blobs(300, spread=4)
    store.add("hard", (train_x, names[train_y]), (x, names[y]))
    results = evaluate(store.stream("hard", **options), learner, predictions=tmp_path / "p.csv")
    with (tmp_path / "p.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["source"].split()[1]))
    assert [row["label"] for row in rows] == names[y].tolist()
    matrix = confusion_matrix(names[y], [row["prediction"] for row in rows])
    (run,) = results["runs"]
    assert run["accuracy"] == matrix.trace() / 300 < 0.95
    by_class = zip("abcd", matrix.diagonal(), matrix.sum(1), strict=True)
    assert sorted(run["mistakes"]["by_class"]) == list(map(list, by_class))
    for label, prediction, count in run["mistakes"]["confused_pairs"]:
        assert matrix["abcd".index(label), "abcd".index(prediction)] == count
    wrong = [float(row["confidence"]) for row in rows if row["label"] != row["prediction"]]
    listed = [each["confidence"] for each in run["mistakes"]["most_confident"]]
    assert listed == pytest.approx(sorted(wrong, reverse=True)[:20])


class WithNovelty(Sums):
    def novelty(self, x):
        return x[:, 0]


def test_novelty_auc_equals_scikit_learns(store):
    (x, y), (test_x, test_y) = blobs(300, classes=6, spread=2), blobs(200, 16, 1, 6, 2)
    store.add("six", (x, y), (test_x, test_y))
    stream, by_softmax, by_own = store.stream("six", increments=2), [], []
    for seen in (2, 4):
        learner = learners.NCM(shape=(16,), num_classes=seen)
        learner.learn(x[y < seen], y[y < seen])
        highest = softmax(learner.predict(test_x), axis=1).max(1)
        by_softmax.append(roc_auc_score(test_y >= seen, -highest))
        by_own.append(roc_auc_score(test_y >= seen, test_x[:, 0]))
    assert evaluate(stream, "ncm")["mean"]["novelty_auc"] == pytest.approx(
        np.mean(by_softmax), 1e-3
    )
    assert evaluate(stream, WithNovelty)["mean"]["novelty_auc"] == pytest.approx(np.mean(by_own))
    assert "novelty_auc" not in evaluate(stream, "ncm", checkpoints=2)["mean"]
