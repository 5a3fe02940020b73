"""Wrote classifiers/, which holds a saved classifier of format 1 for each built-in learner.

The folders stand for what users have stored, so this script must not be run on them again.
"""

import json
from pathlib import Path

import numpy as np

from stream_store import Classifier

NETWORK = {"passes": 1, "width": 2}
OPTIONS = {
    **{name: {} for name in ("ncm", "slda", "fecam", "joint", "cd-imm")},
    **{name: {"projections": 4} for name in ("ranpac", "klda")},
    **dict.fromkeys(("er", "der++", "cls-er"), NETWORK),
    "sgd": NETWORK | {"network": "resmlp"},
    "er-ace": NETWORK | {"optimiser": "adam"},
    "class-vae": {"passes": 1, "hidden": 2, "latent": 1},
}

if __name__ == "__main__":
    folder = Path(__file__).with_name("classifiers")
    folder.mkdir()
    y = np.arange(12) % 3
    x = (np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.5, (12, 3))).round(2)
    expected = {"x": x.tolist(), "y": y.tolist()}
    for name, options in OPTIONS.items():
        model = Classifier(learner=name, learner_options=options, standardise="whiten").fit(x, y)
        model.save(folder / name)
        (folder / name / ".lock").unlink(missing_ok=True)
        expected[name] = model.predict_proba(x).round(5).tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
