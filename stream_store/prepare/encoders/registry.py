"""The table of encoders that can be selected by name.

The built-in encoders are defined as follows. The manifest marks any other `model` as a substitute.
A model that does not load is an error.

- `pixels`: 28x28 greyscale, normalised with mean 0.1307 and standard deviation 0.3081.
- `conv1`: ResNet-18's first convolution alone, on 32x32 images with ImageNet normalisation.
- `vit`: the last hidden state of the first token.
- `vit-in21k`: RanPAC's backbone and CIFAR preprocessing, which is a bicubic resize to 224, a centre
  crop, and pixels in [0, 1].
- `resnet18`: the pooled features of a 224x224 image.
- `convnet`: four 3x3 convolutions of stride 2 with batch norm, averaged. The `train` stage trains
  it on the training split to predict the domains, or else the classes.
- `gpt2`: the mean last hidden state of the first 1,024 tokens. An empty text is one end token.
- `minilm`: the model's sentence embedding, as with `st:`.
- `wav2vec2`: the mean last hidden state of a clip, resampled to 16 kHz by scipy's `resample_poly`.
- `timm:ID`: the model's pooled features.
- `st:ID`: the result of `SentenceTransformer(ID).encode`, with the model's own prompt, length,
  pooling, dense layers and normalisation.
"""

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
