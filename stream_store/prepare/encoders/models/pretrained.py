"""Loads pretrained weights onto a device, and records exactly which they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from xxhash import xxh3_128

from stream_store._util.errors import StreamStoreError, first_line


class Pretrained:
    """A model on the Hugging Face Hub or in a folder. Its own code is never run."""

    def __init__(self, model: str, revision: str | None) -> None:
        from huggingface_hub import hf_hub_download

        self.model = model
        self.revision: str | None = None
        if not Path(model).is_dir():
            with self._loading():
                # The cache names a snapshot's folder after its commit.
                self.revision = Path(
                    hf_hub_download(model, "config.json", revision=revision)
                ).parent.name
        self.metadata: dict[str, Any] = {
            "model": model,
            "revision": self.revision,
        }

    def from_transformers(self, auto_class: Any, **options: Any) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()  # it reports the heads that we leave out
        transformers.logging.disable_progress_bar()
        with self._loading():
            return auto_class.from_pretrained(
                self.model, revision=self.revision, trust_remote_code=False, **options
            )

    def backbone(self, auto_class: Any) -> Any:
        model, report = self.from_transformers(
            auto_class, dtype=torch.float32, output_loading_info=True
        )
        absent = set(report["missing_keys"])
        if needed := sorted(key for key in absent if not key.startswith("pooler.")):
            raise StreamStoreError(f"{self.model} has no weights for {needed[0]}.")
        return self.frozen(model, skip=absent)

    def from_timm(self, **options: Any) -> Any:
        import timm

        place = (
            f"hf-hub:{self.model}@{self.revision}" if self.revision else f"local-dir:{self.model}"
        )
        with self._loading():
            return timm.create_model(place, pretrained=True, **options)

    def frozen(self, module: torch.nn.Module, skip: set[str] | None = None) -> Any:
        weights = xxh3_128()
        for key, tensor in sorted(module.state_dict().items()):
            if key not in (skip or ()):
                weights.update(tensor.numpy().tobytes())
        self.metadata["weights_hash"] = weights.hexdigest()
        return module.eval().requires_grad_(False)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the Hub, transformers and timm share no narrower base
            reason = first_line(error)
            raise StreamStoreError(
                f"cannot load the model {self.model}: {reason}\nCheck its name and the connection, "
                "or name another model or a local folder (--model, or `model` in params.yaml)."
            ) from error
