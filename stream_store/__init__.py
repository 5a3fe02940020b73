"""Seeded task streams for continual learning, from frozen features.

A `Store` holds feature sets, and makes a `Stream` of tasks from them:

    stream = Store("data").stream("demo", seed=0)
    for x, y in stream.batches(64):
        ...

`evaluate` trains and scores a learner on a stream, and `compare` makes a table of several. The
built-in methods are in `stream_store.learners` and `stream_store.detectors`. A `Classifier` keeps
an encoder and a learner together, to classify new data and to learn new classes.
"""

from importlib.util import find_spec as _find_spec

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, which keeps `--help` quick.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
if not _find_spec("sklearn"):  # Otherwise `help` and `import *` would fail without the extras.
    __all__.remove("Classifier")


def __dir__() -> list[str]:
    return __all__
