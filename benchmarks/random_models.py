"""Models with random weights, saved as the real ones are, for machines with no network."""

import json

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    GPT2Config,
    GPT2Model,
    GPT2Tokenizer,
    ViTConfig,
    ViTImageProcessor,
    ViTModel,
)

TINY_TRANSFORMER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}


def save_vit(folder, **changes):
    """Saves ViT-B/16 with some changes to its configuration, and returns the folder's name."""
    torch.manual_seed(0)
    config = ViTConfig(**changes)
    ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    ViTImageProcessor(size=config.image_size).save_pretrained(folder)
    return str(folder)


def save_gpt2(folder, **changes):
    """Saves GPT-2 with a tokenizer of single bytes, and returns the folder's name."""
    torch.manual_seed(0)
    GPT2Model(GPT2Config(**changes)).save_pretrained(folder)
    _byte_tokenizer().save_pretrained(folder)
    return str(folder)


def save_tiny_model(kind, parent):
    """Saves a very small stand-in for a built-in encoder's model, and returns its folder's name."""
    save = {
        "vit": lambda folder: save_vit(folder, image_size=32, **TINY_TRANSFORMER),
        "gpt2": lambda folder: save_gpt2(folder, n_embd=16, n_head=2, n_layer=2),
        "minilm": _save_tiny_bert,
        "wav2vec2": _save_tiny_wav2vec2,
        "conv1": lambda folder: _save_timm(folder, "test_resnet", stem_type=""),
        "vit-in21k": lambda folder: _save_timm(folder, "test_vit", img_size=224, depth=2),
    }[kind]
    folder = parent / f"tiny-{kind}"
    if not folder.exists():
        torch.manual_seed(0)
        save(folder)
    return str(folder)


def model_options(bench, kind):
    """Returns the encoder options that make a tiny run use a tiny model."""
    return {"model": save_tiny_model(kind, bench.folder)} if bench.tiny else {}


def _byte_tokenizer(**options):
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    return GPT2Tokenizer(vocab={t: i for i, t in enumerate(tokens)}, merges=[], **options)


def _save_tiny_bert(folder):
    tokenizer = _byte_tokenizer(pad_token="<|endoftext|>")
    config = transformers.BertConfig(vocab_size=len(tokenizer), **TINY_TRANSFORMER)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _save_tiny_wav2vec2(folder):
    config = transformers.Wav2Vec2Config(
        conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **TINY_TRANSFORMER
    )
    transformers.Wav2Vec2Model(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)


def _save_timm(folder, architecture, **options):
    import timm
    from safetensors.torch import save_model

    model = timm.create_model(architecture, **options)
    folder.mkdir(parents=True)
    save_model(model, folder / "model.safetensors")
    config = {"architecture": architecture, "model_args": options}
    (folder / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": model.pretrained_cfg})
    )
