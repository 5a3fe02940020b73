"""Frozen encoders. Naming one imports no torch; loading one may."""

from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.encoders.plugin import PluginSettings
from stream_store.prepare.encoders.registry import BUILT_IN, ENCODERS


def settings_class(kind: str) -> type[EncoderSettings]:
    """What declares an encoder's inputs and options. It imports none of the user's code."""
    found: Any = ENCODERS.load(kind) if kind in BUILT_IN else object
    return found if issubclass(found, EncoderSettings) else PluginSettings


def plain_names() -> list[str]:
    """The encoders that a name alone specifies, with no model after it."""
    return [kind for kind in ENCODERS if not settings_class(kind).needs_model]


def unknown_encoder(name: object, more: list[str]) -> str:
    """Words a mistyped encoder."""
    with_model = [f"{kind}:ID" for kind in BUILT_IN if settings_class(kind).needs_model]
    choices = dict.fromkeys([*plain_names(), *more, *with_model, "module:Class"])
    return unknown("encoder", name, choices)


def encoder_settings(given: object, where: str) -> EncoderSettings:
    """From `key: value` pairs with a `kind`, or from a name: vit, hf:ID or module:Class."""
    if isinstance(given, str):
        prefix, _, model = given.partition(":")
        given = {"kind": prefix, "model": model or None} if prefix in BUILT_IN else {"kind": given}
    if not isinstance(given, dict) or not isinstance(kind := given.get("kind"), str):
        return EncoderSettings.parse(given, where)  # which says what is wrong
    if kind not in ENCODERS:
        raise StreamStoreError(f"{where}: {unknown_encoder(kind, [])}")
    return settings_class(kind).parse(given, where)
