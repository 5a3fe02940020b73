"""Learners. They see arrays, never a stream."""

from typing import Any, Protocol

from stream_store.methods import exporter


class Learner(Protocol):
    def learn(self, x: Any, y: Any) -> object:
        """Takes a batch: float32 rows and int64 labels."""

    def predict(self, x: Any) -> Any:
        """A score for each row and class, such as logits. Higher is likelier."""


BUILT_IN = {
    "sgd": f"{__name__}.sgd:SGD",
    "er": f"{__name__}.er:ER",
    "der++": f"{__name__}.der:DERPlusPlus",
    "cls-er": f"{__name__}.cls_er:CLSER",
    "meta-sampling": f"{__name__}.meta_sampling:MetaSampling",
    "cd-imm": f"{__name__}.cd_imm:CDIMM",
    "slda": f"{__name__}.slda:SLDA",
    "class-vae": f"{__name__}.class_vae:ClassVAE",
    "cn-dpm": f"{__name__}.cn_dpm:CNDPM",
    "ncm": f"{__name__}.ncm:NCM",
    "ranpac": f"{__name__}.ranpac:RanPAC",
}
ISOLATED = "isolated"  # sgd on each task alone, which only the evaluation loop can arrange
NAMES = (*BUILT_IN, ISOLATED)

__getattr__ = exporter(BUILT_IN, __name__)
