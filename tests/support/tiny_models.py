"""Builds tiny models with random weights, and saves them in the format of published ones."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.encoders.self_check import SelfCheck, self_check_items

WORDS = ["<unk>", "<pad>", "</s>", *"abcdefg"]
TEXTS = ["a", "b c d e f g a b", "c d", "g f e d"]
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEXT = SIZES | {"vocab_size": len(WORDS), "pad_token_id": 1}
VISION = SIZES | {"image_size": 32, "patch_size": 8}


def noise(*sizes):
    generator = np.random.default_rng(0)
    return [generator.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]


def tokenizer(**options):
    """Returns a word-level tokenizer that states no limit on a text's length."""
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>", **options
    )


def saved(folder, name, *companions, **config):
    """Saves a model of the class `name` with its tokenizer or processor, and returns the model."""
    torch.manual_seed(0)
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**config)).eval().requires_grad_(False)
    for part in (model, *companions):
        part.save_pretrained(folder)
    return model


def encoded(model, items, kind="hf", **options):
    """Returns the items' features, after the encoder has passed the self-check of a build."""
    settings = encoder_settings({"kind": kind, "model": str(model), **options}, "test")
    encoder = settings.load(Target("texts" if isinstance(items[0], str) else "images", "cpu"))
    SelfCheck.of(encoder, settings.title(), self_check_items(items))
    return encoder.encode(encoder.prepare(items))


def build(store, items, encoder, **options):
    """Builds a feature set whose training rows are the items, in order."""
    folder = store.root.parent / "rows"
    if isinstance(items[0], str):
        folder.mkdir(exist_ok=True)
        lines = [f"{text},{row % 2}" for row, text in enumerate(items)]
        for split in ("train", "test"):
            (folder / f"{split}.csv").write_text("\n".join(["text,label", *lines]))
    else:
        from PIL import Image

        for split in ("train", "test"):
            for row, pixels in enumerate(items):
                class_folder = folder / split / f"c{row}"
                class_folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(class_folder / "0.png")
    return store.build("built", folder, encoder=encoder, device="cpu", **options)
