"""Checks that the replay learners are fair opponents with their default options.

    python benchmarks/replay.py PROJECT/data [PART ...]

field.py builds the store. The reference is a plain linear network with replay and Adam, whose
learning rate is chosen on validation rows.
"""

import numpy as np
import torch
from learner_runs import TUNING_SEED, cell, evaluated, run_on_store, seeded
from torch.nn.functional import cross_entropy

# Each set has its title, and the stream options that choose its columns.
TEXTS = {"banking77-minilm": ("Banking77", {}), "clinc150-minilm": ("CLINC150", {})}
IMAGES = {"cifar100-vit-in21k": ("CIFAR-100", {"layers": [-1]})}
REFERENCE = "Reference: a linear network with replay and Adam"
ACE_TARGETS = {"banking77-minilm": 80, "clinc150-minilm": 90}  # `er-ace` must reach these.
PROTOCOL = {"class_order": 1993, "increments": 10}
LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
METHODS = {
    "`er`": ("er", {}),
    "`er-ace`": ("er-ace", {}),
    "`der++`": ("der++", {}),
    "`cls-er`": ("cls-er", {}),
    "`er`, `network=linear`": ("er", {"network": "linear"}),
    "`er`, `network=mlp`": ("er", {"network": "mlp"}),
    "`er`, `network=resmlp`": ("er", {"network": "resmlp"}),
}


class LinearReplay:
    """Replay with the memory and replay size of `er`, written without the package's learners."""

    def __init__(self, shape, num_classes, seed, learning_rate):
        self.network = torch.nn.Linear(shape[0], num_classes)
        self.optimiser = torch.optim.Adam(self.network.parameters(), learning_rate)
        self.random, self.memory, self.seen = np.random.default_rng(seed), [], 0

    def learn(self, x, y):
        loss = cross_entropy(self.predict(x), torch.tensor(y))
        if self.memory:
            drawn = [self.memory[i] for i in self.random.permutation(len(self.memory))[:128]]
            old_x, old_y = map(np.array, zip(*drawn, strict=True))
            loss += cross_entropy(self.predict(old_x), torch.tensor(old_y))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        for example in zip(x.copy(), y, strict=True):
            self.seen += 1
            if len(self.memory) < 500:
                self.memory.append(example)
            elif (slot := self.random.integers(self.seen)) < 500:
                self.memory[slot] = example

    def predict(self, x):
        return self.network(torch.tensor(x))


def scored(bench, streams, learner, options, split="test"):
    settings = {"learner_options": options, "split": split, "test_every": 0, "folder": None}
    return evaluated(bench, streams, learner, **settings)


def tuned_reference(bench, name, protocol):
    """Returns the results of `LinearReplay` with the best learning rate on validation rows."""
    tuning = bench.store.stream(name, TUNING_SEED, validation=0.2, **protocol)

    def validation_accuracy(rate):
        options = {"learning_rate": rate}
        return scored(bench, tuning, LinearReplay, options, "validation")["mean"]["accuracy"]

    rate = max(bench.pick(LEARNING_RATES, tiny=LEARNING_RATES[:2]), key=validation_accuracy)
    print(f"{name}: the reference's learning rate is {rate}.")
    return scored(bench, seeded(bench, name, **protocol), LinearReplay, {"learning_rate": rate})


def measure(bench, sets):
    protocols = {
        name: PROTOCOL | bench.pick(columns, tiny={"increments": 2})
        for name, (_, columns) in sets.items()
    }
    found = {REFERENCE: [tuned_reference(bench, *each) for each in protocols.items()]}
    for title in bench.pick(METHODS, tiny=("`er`", "`er-ace`")):
        streams = (seeded(bench, name, **protocol) for name, protocol in protocols.items())
        found[title] = [scored(bench, each, *METHODS[title]) for each in streams]
    bench.header("Learner", *(title for title, _ in sets.values()))
    for title, summaries in found.items():
        bench.row(title, *(cell(each, "accuracy", 100, 1) for each in summaries))
    for index, name in enumerate(sets):
        accuracy = {title: 100 * each[index]["mean"]["accuracy"] for title, each in found.items()}
        lead, ace = accuracy["`er`"] - accuracy[REFERENCE], accuracy["`er-ace`"]
        bench.target(f"{name}, er less the reference, -2", lead, ">=", -2, f"{lead:+.1f}")
        if wanted := ACE_TARGETS.get(name):
            bench.target(f"{name}, er-ace, {wanted}", ace, ">=", wanted, f"{ace:.1f}")


def texts(bench):
    """Scores the learners on Banking77 and CLINC150."""
    measure(bench, TEXTS)


def images(bench):
    """Scores the learners on CIFAR-100, which was not used to choose their defaults."""
    measure(bench, IMAGES)


def main(argv=None):
    tiny_sets = {name: {} for name in TEXTS | IMAGES}
    run_on_store(__file__, __doc__, [texts, images], argv, tiny_sets, {})


if __name__ == "__main__":
    main()
