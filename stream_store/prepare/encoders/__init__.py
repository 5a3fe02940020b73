"""Frozen encoders. Parsing their settings never imports torch, but loading one may."""

from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.encoders.plugin import PluginSettings
from stream_store.prepare.encoders.registry import BUILT_IN, ENCODERS


def settings_class(kind: str) -> type[EncoderSettings]:
    """Returns the class that declares an encoder's options. It imports none of the user's code."""
    loaded: Any = ENCODERS.load(kind) if kind in BUILT_IN else object
    return loaded if issubclass(loaded, EncoderSettings) else PluginSettings


def encoders_without_model() -> list[str]:
    """Returns the encoders that can be named without a model, such as `vit` but not `hf:ID`."""
    return [kind for kind in ENCODERS if not settings_class(kind).needs_model]


def unknown_encoder_message(name: object, extra_names: list[str]) -> str:
    """Returns the error message for a mistyped encoder, with the valid choices."""
    with_model = [f"{kind}:ID" for kind in BUILT_IN if settings_class(kind).needs_model]
    choices = dict.fromkeys([*encoders_without_model(), *extra_names, *with_model, "module:Class"])
    return unknown_choice("encoder", name, choices)


def encoder_settings(spec: object, where: str) -> EncoderSettings:
    """Parses an encoder's settings.

    Args:
        spec: A dictionary with a `kind`, or a name such as vit, hf:ID or module:Class.
        where: The origin of the settings, for error messages.
    """
    if isinstance(spec, str):
        prefix, _, model = spec.partition(":")
        spec = {"kind": prefix, "model": model or None} if prefix in BUILT_IN else {"kind": spec}
    if not isinstance(spec, dict) or not isinstance(kind := spec.get("kind"), str):
        return EncoderSettings.parse(spec, where)  # This raises an error that says what is wrong.
    if kind not in ENCODERS:
        raise StreamStoreError(f"{where}: {unknown_encoder_message(kind, [])}")
    return settings_class(kind).parse(spec, where)
