"""Continual learners. They receive arrays, and never see a stream.

Any object with the two methods of `Learner` can be used. The classes here are the built-in ones.
"""

from typing import Any, Protocol

from stream_store._util.registry import Registry


class Learner(Protocol):
    """The interface that `evaluate` requires of a learner.

    If a learner also has `end_task()`, it is called after each task, before that task is tested.
    """

    def learn(self, x: Any, y: Any) -> object:
        """Trains on a batch of float32 rows `x` and int64 labels `y`."""

    def predict(self, x: Any) -> Any:
        """Returns a score, such as a logit, for each row of `x` and each class."""


BUILT_IN = {
    "sgd": f"{__name__}.sgd:SGD",
    "er": f"{__name__}.er:ER",
    "er-ace": f"{__name__}.er_ace:ERACE",
    "der++": f"{__name__}.der:DERPlusPlus",
    "cls-er": f"{__name__}.cls_er:CLSER",
    "meta-sampling": f"{__name__}.meta_sampling:MetaSampling",
    "cd-imm": f"{__name__}.cd_imm:CDIMM",
    "slda": f"{__name__}.slda:SLDA",
    "class-vae": f"{__name__}.class_vae:ClassVAE",
    "cn-dpm": f"{__name__}.cn_dpm:CNDPM",
    "ncm": f"{__name__}.ncm:NCM",
    "ranpac": f"{__name__}.ranpac:RanPAC",
    "fecam": f"{__name__}.fecam:FeCAM",
    "klda": f"{__name__}.klda:KLDA",
    "routed": f"{__name__}.routed:Routed",
    "joint": f"{__name__}.joint:Joint",
    "isolated": f"{__name__}.isolated:Isolated",
    "isolated-head": f"{__name__}.routed:IsolatedHead",
}
NAMES = tuple(BUILT_IN)
REGISTRY = Registry("learner", BUILT_IN)

__getattr__, _CLASSES = REGISTRY.exports(__name__)
__all__ = ["BUILT_IN", "NAMES", "Learner", *_CLASSES]


def __dir__() -> list[str]:
    return __all__
