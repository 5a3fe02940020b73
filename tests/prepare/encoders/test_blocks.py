"""The reader of blocks, against the hidden states that transformers itself returns."""

import pytest
import torch
import transformers
from tiny_models import SIZES, TEXT

from stream_store import StreamStoreError
from stream_store.prepare.encoders.models.blocks import BlockReader
from stream_store.prepare.encoders.options import OutputOptions

DEEP = {"num_hidden_layers": 3}
IDS = torch.tensor([[3, 4, 5, 6, 2], [7, 8, 9, 3, 2]])
SOUND = torch.linspace(0, 300, 800).sin().view(2, 400)
T5 = {"vocab_size": 10, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 3}
WAV2VEC2 = SIZES | DEEP | {"conv_dim": [8], "conv_stride": [40], "conv_kernel": [40]}


def random_model(name, **config):
    """Its norms are not the identity, as after training."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config)).eval().requires_grad_(False)
    for weights in model.parameters():
        weights.add_(torch.randn_like(weights) * 0.2)
    return model


def mean(states):
    return states.mean(1)


def read(model, inputs, layers, pool=mean):
    def run():
        return mean(model(inputs).last_hidden_state)

    reader = BlockReader(model, OutputOptions(layers=layers), "the model", run, pool)
    return reader.read(run, pool), reader.metadata


@pytest.mark.parametrize(("layers", "numbers"), [("all", [0, 1, 2]), ([-2, 0], [0, 1])])
@pytest.mark.parametrize(
    ("name", "config", "inputs", "norm"),
    [
        ("BertModel", TEXT | DEEP, IDS, None),
        ("GPT2Model", TEXT | DEEP, IDS, "ln_f"),
        ("T5EncoderModel", T5, IDS, "encoder.final_layer_norm"),
        ("Wav2Vec2Model", WAV2VEC2, SOUND, None),  # Its encoder's norm comes before the blocks.
        ("Wav2Vec2Model", WAV2VEC2 | {"do_stable_layer_norm": True}, SOUND, "encoder.layer_norm"),
    ],
)
def test_blocks_pass_the_final_norm_and_the_pooling(name, config, inputs, norm, layers, numbers):
    model = random_model(name, **config)
    output = model(inputs, output_hidden_states=True)
    norm = model.get_submodule(norm) if norm else torch.nn.Identity()
    states = [*map(norm, output.hidden_states[1:3]), output.last_hidden_state]
    found, metadata = read(model, inputs, layers)
    torch.testing.assert_close(found, torch.cat([mean(states[n]) for n in numbers], 1))
    assert metadata == {"layers": numbers, "blocks": 3}


def test_blocks_after_the_last_wanted_one_do_not_run():
    model = random_model("BertModel", **TEXT | DEEP)
    read(model, IDS, [1])
    assert len(model.encoder.layer) == 2


def test_a_pooling_that_is_not_the_models_own_is_refused():
    with pytest.raises(StreamStoreError, match="usual features"):
        read(random_model("BertModel", **TEXT | DEEP), IDS, "all", lambda states: states[:, 0])


def test_a_model_that_repeats_one_block_is_refused():
    with pytest.raises(StreamStoreError, match="one stack of separate blocks"):
        read(random_model("AlbertModel", **TEXT | DEEP), IDS, "all")
