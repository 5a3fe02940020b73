"""Loads pretrained weights onto a device, and records exactly which they were."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, OfflineModeIsEnabled
from xxhash import xxh3_128

from stream_store._util.errors import StreamStoreError, causes, certificate_problem, describe_error

_NO_CONVERSION_VARIABLE = "DISABLE_SAFETENSORS_CONVERSION"


class Pretrained:
    """A model on the Hugging Face Hub or in a folder. Its own code is never run."""

    def __init__(
        self, model: str, revision: str | None, files: Sequence[str] = ("config.json",)
    ) -> None:
        self.model = model
        self.revision: str | None = None
        if not Path(model).is_dir():
            with self._explain_errors():
                self.revision = _resolve_commit(model, revision, files)
        self.metadata: dict[str, Any] = {"model": model, "revision": self.revision}

    def has_file(self, name: str) -> bool:
        """Returns whether the model has a file. Offline, only files in the cache count."""
        if self.revision is None:
            return Path(self.model, name).is_file()
        with self._explain_errors():
            try:
                hf_hub_download(self.model, name, revision=self.revision)
            except EntryNotFoundError:
                return False
        return True

    def from_transformers(self, auto_class: Any, **options: Any) -> Any:
        """Loads a model, tokenizer or processor with transformers, at the pinned revision."""
        with self.loading():
            return auto_class.from_pretrained(
                self.model, revision=self.revision, trust_remote_code=False, **options
            )

    def backbone(self, auto_class: Any) -> Any:
        """Loads and freezes a model. Raises an error if weights that it needs are missing."""
        model, report = self.from_transformers(
            auto_class, dtype=torch.float32, output_loading_info=True
        )
        self.check_complete(report["missing_keys"])
        return self.freeze(model, skip=report["missing_keys"])

    def check_complete(self, missing: Collection[str]) -> None:
        """Raises an error if any missing weight is needed to compute the features."""
        needed = sorted(
            key
            for key in missing
            # `masked_spec_embed` is used only in training.
            if not key.startswith("pooler.") and not key.endswith("masked_spec_embed")
        )
        if needed:
            raise StreamStoreError(f"{self.model} has no weights for {needed[0]}.")

    def from_timm(self, **options: Any) -> Any:
        """Loads the model with timm, at the pinned revision."""
        import timm

        uri = f"hf-hub:{self.model}@{self.revision}" if self.revision else f"local-dir:{self.model}"
        with self._explain_errors():
            return timm.create_model(uri, pretrained=True, **options)

    def freeze(self, module: torch.nn.Module, skip: Collection[str] = ()) -> Any:
        """Records the hash of a module's weights, and returns it frozen and in evaluation mode."""
        weights = xxh3_128()
        for key, tensor in sorted(module.state_dict().items()):
            if key not in skip:
                weights.update(tensor.numpy().tobytes())
        self.metadata["weights_hash"] = weights.hexdigest()
        return module.eval().requires_grad_(False)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Silences transformers while it loads a model, and explains any failure in one message."""
        import transformers

        transformers.logging.set_verbosity_error()  # It would report the heads that we leave out.
        transformers.logging.disable_progress_bar()
        # For a model without safetensors, it would ask a service to convert the weights, and
        # download them a second time.
        previous = os.environ.get(_NO_CONVERSION_VARIABLE)
        os.environ[_NO_CONVERSION_VARIABLE] = "1"
        try:
            with self._explain_errors():
                yield
        finally:
            if previous is None:
                os.environ.pop(_NO_CONVERSION_VARIABLE, None)
            else:
                os.environ[_NO_CONVERSION_VARIABLE] = previous

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The Hub, transformers and timm share no narrower base class.
            raise StreamStoreError(
                f"cannot load the model {self.model}: {self._failure_reason(error)}"
            ) from error

    def _failure_reason(self, error: Exception) -> str:
        if any(isinstance(cause, GatedRepoError) for cause in causes(error)):
            return (
                f"it is gated. Ask for access at https://huggingface.co/{self.model}, then log in "
                "with `hf auth login` or set HF_TOKEN."
            )
        if any(isinstance(cause, OfflineModeIsEnabled) for cause in causes(error)):
            return (
                "it is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Use the model "
                "once on a connected machine, and copy that machine's cache ($HF_HOME) here."
            )
        if fault := certificate_problem(error):
            return f"{fault}. Behind a proxy, set SSL_CERT_FILE to its certificate's file."
        if "trust_remote_code" in str(error):
            return (
                "it needs code of its own, which is never run. If you trust that code, load the "
                "model in an encoder of your own (--encoder module:Class)."
            )
        return (
            f"{describe_error(error)}\nCheck its name, or name another model or a local folder "
            "(--model, or `model` in params.yaml)."
        )


def _resolve_commit(model: str, revision: str | None, files: Sequence[str]) -> str:
    """Returns the commit that a revision stands for, by fetching the first file that exists.

    The Hub's cache names the folder of each snapshot after its commit.
    """
    try:
        return Path(hf_hub_download(model, files[0], revision=revision)).parent.name
    except EntryNotFoundError:
        if len(files) == 1:
            raise
    return _resolve_commit(model, revision, files[1:])
