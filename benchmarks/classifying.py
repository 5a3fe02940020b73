"""Measures `Classifier` on CLINC150 through MiniLM, and river's Hoeffding tree on Electricity.

    python benchmarks/classifying.py MIRROR [PART ...]

MIRROR has clinc150/data_full.json and electricity/elec.csv. Times are on one thread.
"""

import copy
import functools
import json

import numpy as np
from harness import Parser, one_blas_thread, one_torch_thread, timed
from random_models import model_options
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from stream_store import Classifier, Store, evaluate

SPEED_TARGETS = {"slda": 500, "ranpac": 20}
SHOTS = 5


def set_up(bench):
    """Reads CLINC150 as texts and labels by split. A tiny run makes up its data."""
    bench.encoder_options = model_options(bench, "minilm")
    if bench.tiny:
        pairs = [[f"{'abcd'[n % 4] * 3} {n}", "abcd"[n % 4]] for n in range(24)]
        splits = dict.fromkeys(("train", "val", "test"), pairs) | {"oos_test": [["zz", "oos"]]}
    else:
        splits = json.loads((bench.arguments.mirror / "clinc150/data_full.json").read_bytes())
    bench.splits = {name: np.array(pairs).T for name, pairs in splits.items()}


@functools.lru_cache(1)
def plain_encoder(bench):
    from sentence_transformers import SentenceTransformer

    model = bench.encoder_options.get("model", "sentence-transformers/all-MiniLM-L6-v2")
    return SentenceTransformer(str(model), device="cpu")


@functools.lru_cache(2)
def features(bench, split):
    """Returns a split's features from plain sentence-transformers, and its labels."""
    texts, labels = bench.splits[split]
    return plain_encoder(bench).encode(texts.tolist(), show_progress_bar=False), labels


def text_classifier(bench):
    return Classifier("minilm", encoder_options=bench.encoder_options, device="cpu")


def out_of_scope(bench):
    """Tells out-of-scope test texts from the others, with a threshold from the validation texts."""
    model = text_classifier(bench).fit(*bench.splits["train"])
    model.set_threshold(bench.splits["val"][0], 0.05)
    (texts, labels), others = bench.splits["test"], bench.splits["oos_test"][0]
    known, novel = model.novelty(texts), model.novelty(others)
    area = roc_auc_score([0] * len(known) + [1] * len(novel), [*known, *novel])
    bench.target("ROC area for out-of-scope texts", area, ">=", 0.96, f"{area:.4f}")
    accuracy = model.score(texts, labels)
    false_alarms, found = (np.mean(each > model.threshold_) for each in (known, novel))
    bench.record(roc_area=area, accuracy=accuracy, false_alarms=false_alarms, found=found)
    bench.name_values(roc_area=area, accuracy=100 * accuracy)
    bench.name_values(false_alarms=100 * false_alarms, found=100 * found)
    print(
        f"Accuracy {accuracy:.1%}. Unknown: {found:.1%} out of scope, {false_alarms:.1%} in scope."
    )


def few_shot(bench):
    """Adds ten intents from five examples each. Each seed draws the intents and the examples."""
    (x, y), (test_x, test_y) = features(bench, "train"), features(bench, "test")
    bench.header("Learner", "New intents", "Old intents, before", "Change on the old intents")
    for learner in bench.pick(("slda", "ncm", "ranpac"), tiny=["slda"]):
        scores = []
        for seed in range(bench.pick(5, tiny=1)):
            random = np.random.default_rng(seed)
            new = random.choice(np.unique(y), bench.pick(10, tiny=1), replace=False)
            shots = [random.choice(np.flatnonzero(y == each), SHOTS, False) for each in new]
            is_old, is_old_test = ~np.isin(y, new), ~np.isin(test_y, new)
            model = Classifier(learner=learner).fit(x[is_old], y[is_old])
            before = model.score(test_x[is_old_test], test_y[is_old_test])
            model.partial_fit(x[np.concatenate(shots)], y[np.concatenate(shots)])
            correct = model.predict(test_x) == test_y
            scores.append(
                [correct[~is_old_test].mean(), before, correct[is_old_test].mean() - before]
            )
        bench.record(learner=learner, new_old_and_change_by_seed=scores)
        means, deviations = 100 * np.mean(scores, 0), 100 * np.std(scores, 0)
        cells = (f"{m:z.1f} ± {d:.1f}" for m, d in zip(means, deviations, strict=True))
        bench.row(f"`{learner}`", *cells)


def adding_a_class(bench):
    """Times learning the last class and predicting its test rows, against a new fit on all rows."""
    (x, y), (test_x, test_y) = features(bench, "train"), features(bench, "test")
    is_new, queries = y == y[-1], test_x[test_y == y[-1]]

    def refit(penalty):
        model = LogisticRegression(C=1 / penalty, max_iter=1000).fit(x, y)
        model.predict(queries)
        return model

    def add(model):
        model.partial_fit(x[is_new], y[is_new]).predict(queries)
        return model

    def measure(title, make_arguments, function, repeats, baseline=None, target=""):
        runs = [timed(function, make_arguments()) for _ in range(bench.pick(repeats, tiny=1))]
        seconds, model = float(np.median([each for each, _ in runs])), runs[0][1]
        all_seconds, accuracy = timed(model.score, test_x, test_y)
        bench.record(method=title, seconds=seconds, test_seconds=all_seconds, accuracy=accuracy)
        if baseline:
            bench.target(f"{title} over a new fit", baseline / seconds, ">=", target)
        speed_up = f"{baseline / seconds:,.0f}" if baseline else ""
        times = f"{1000 * seconds:,.1f} ms", speed_up, target, f"{1000 * all_seconds:,.0f} ms"
        bench.row(title, *times, f"{accuracy:.1%}")
        return seconds

    columns = "Add and predict", "Speed-up", "Target", "Predict all test rows", "Accuracy"
    bench.header("Method", *columns)
    with one_blas_thread():
        baseline = measure("`LogisticRegression()`, fitted again", lambda: 1, refit, 3)
        measure("`LogisticRegression(C=100)`, fitted again", lambda: 0.01, refit, 3)
        for learner, target in SPEED_TARGETS.items():
            options = {"projections": 16} if bench.tiny and learner == "ranpac" else {}
            earlier = Classifier(learner=learner, learner_options=options)
            earlier.fit(x[~is_new], y[~is_new]).predict(queries)
            copies = functools.partial(copy.deepcopy, earlier)
            measure(f"`{learner}`", copies, add, 15, baseline, target)


def one_text(bench):
    """Times the prediction of one text against sentence-transformers' encoding of it, in turns."""
    texts, labels = bench.splits["train"]
    step = bench.pick(20, tiny=1)  # Five texts of each of the 150 intents are enough for timing.
    model, encoder = text_classifier(bench).fit(texts[::step], labels[::step]), plain_encoder(bench)
    with one_blas_thread(), one_torch_thread():
        times = [
            (timed(model.predict, [text])[0], timed(encoder.encode, [text])[0])
            for text in bench.splits["test"][0][::10].tolist()
        ]
    ours, alone = np.median(times, 0)
    bench.record(seconds=ours, encoder_seconds=alone)
    bench.name_values(one_text=ours / alone)
    text = f"{ours / alone:.2f} ({1000 * ours:.1f} ms against {1000 * alone:.1f} ms)"
    bench.target("one text over the encoder alone", ours / alone, "<=", 1.2, text)


def electricity(bench):
    """Scores a Hoeffding tree on the same file with `evaluate`, and with river's own loop."""
    from river import metrics, stream, tree
    from river.evaluate import progressive_val_score

    if bench.tiny:
        path = bench.folder / "elec.csv"
        path.write_text("\n".join(["price,class", *(f"{n % 7}.5,{n % 3 % 2}" for n in range(40))]))
    else:
        path = bench.arguments.mirror / "electricity/elec.csv"
    types = dict.fromkeys(path.read_text().split()[0].split(","), float) | {"class": int}
    rows = stream.iter_csv(path, target="class", converters=types)
    own = progressive_val_score(rows, tree.HoeffdingTreeClassifier(), metrics.Accuracy()).get()
    store = Store(bench.folder / "data")
    store.build("elec", path, encoder="raw", label_column="class", holdout=0)
    learner = "river.tree:HoeffdingTreeClassifier"
    ours = evaluate(store.stream("elec", ordered=True), learner, batch_size=1)["mean"]
    bench.record(river=own, online_accuracy=ours["online_accuracy"])
    bench.name_values(river=100 * own, through_evaluate=100 * ours["online_accuracy"])
    text = f"{ours['online_accuracy']:.6f} here, {own:.6f} in river"
    bench.target("difference from river", abs(ours["online_accuracy"] - own), "<", 1e-9, text)


def main(argv=None):
    parts = [out_of_scope, few_shot, adding_a_class, one_text, electricity]
    Parser(__file__, __doc__, parts, {"mirror": "The folder of the datasets."}).run(argv, set_up)


if __name__ == "__main__":
    main()
