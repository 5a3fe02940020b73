"""Checks that the replay learners are fair opponents with their default options.

    python benchmarks/replay.py PROJECT/data

The store needs `banking77-minilm` and `clinc150-minilm`, which field.py builds. The reference is a
plain linear network with replay and Adam, whose learning rate is chosen on validation rows.
"""

import numpy as np
import torch
from harness import header, row
from learner_runs import TUNING_SEED, cell, evaluated, run_on_store, seeded
from torch.nn.functional import cross_entropy

# Each set has the accuracy that `er-ace` must reach.
ACE_TARGETS = {"banking77-minilm": 80, "clinc150-minilm": 90}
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


def defaults(bench):
    protocol = PROTOCOL | bench.pick({}, tiny={"increments": 2})
    found = {"reference": [tuned_reference(bench, name, protocol) for name in ACE_TARGETS]}
    for title in bench.pick(METHODS, tiny=("`er`", "`er-ace`")):
        streams = (seeded(bench, name, **protocol) for name in ACE_TARGETS)
        found[title] = [scored(bench, each, *METHODS[title]) for each in streams]
    header("Learner", *ACE_TARGETS)
    for title, summaries in found.items():
        row(title, *(cell(each, "accuracy", 100, 1) for each in summaries))
    for index, (name, wanted) in enumerate(ACE_TARGETS.items()):
        accuracy = {title: 100 * each[index]["mean"]["accuracy"] for title, each in found.items()}
        lead, ace = accuracy["`er`"] - accuracy["reference"], accuracy["`er-ace`"]
        bench.target(f"{name}, er less the reference, -2", lead, ">=", -2, f"{lead:+.1f}")
        bench.target(f"{name}, er-ace, {wanted}", ace, ">=", wanted, f"{ace:.1f}")


def main(argv=None):
    run_on_store(__file__, __doc__, [defaults], argv, {name: {} for name in ACE_TARGETS}, {})


if __name__ == "__main__":
    main()
