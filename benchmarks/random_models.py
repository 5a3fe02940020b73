"""ViT and GPT-2 with random weights, saved as the real ones are, for machines with no network."""

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    GPT2Config,
    GPT2Model,
    GPT2Tokenizer,
    ViTConfig,
    ViTImageProcessor,
    ViTModel,
)


def save_vit(folder, **changes):
    torch.manual_seed(0)
    config = ViTConfig(**changes)
    ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    ViTImageProcessor(size=config.image_size).save_pretrained(folder)
    return str(folder)


def save_gpt2(folder, **changes):
    """Its tokens are single bytes."""
    torch.manual_seed(0)
    GPT2Model(GPT2Config(**changes)).save_pretrained(folder)
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    GPT2Tokenizer(vocab={t: i for i, t in enumerate(tokens)}, merges=[]).save_pretrained(folder)
    return str(folder)
