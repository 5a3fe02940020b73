"""The table of encoders that can be selected by name."""

from stream_store._util.registry import Registry

# Each is a subclass of `EncoderSettings`, or a plain class with `encode`, as a user would write.
BUILT_IN = {
    "pixels": f"{__package__}.weightless:PixelsSettings",
    "conv1": f"{__package__}.from_timm:Conv1Settings",
    "vit": f"{__package__}.from_transformers:VitSettings",
    "gpt2": f"{__package__}.from_transformers:Gpt2Settings",
    "resnet18": f"{__package__}.from_timm:Resnet18Settings",
    "vit-in21k": f"{__package__}.from_timm:VitIn21kSettings",
    "minilm": f"{__package__}.from_sentence_transformers:MiniLmSettings",
    "wav2vec2": f"{__package__}.from_transformers:Wav2Vec2Settings",
    "convnet": f"{__package__}.convnet:ConvnetSettings",
    "raw": f"{__package__}.weightless:RawSettings",
    "timm": f"{__package__}.from_timm:TimmSettings",
    "hf": f"{__package__}.from_transformers:HubSettings",
    "st": f"{__package__}.from_sentence_transformers:SentenceSettings",
}
ENCODERS = Registry("encoder", BUILT_IN)
