"""Sound: its files, and its features beside plain transformers on one clip at a time."""

import json
import wave
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
import transformers
from helpers import cosines
from own_data import opened
from PIL import Image
from scipy.signal import resample_poly
from sounds import CONVOLUTIONS, RATE, as_file
from tiny_models import SIZES

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile


def tone(hertz, seconds=0.3, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def write_clips(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_file(tone(200 + 10 * number), kind=name.split(".")[-1]))
    return folder


@pytest.mark.parametrize(
    ("rate", "channels", "kind", "subtype"),
    [(8000, 1, "WAV", "PCM_U8"), (44_100, 2, "FLAC", "PCM_24"), (48_000, 6, "WAV", "FLOAT")],
)
def test_any_rate_and_channels_give_the_same_sound(rate, channels, kind, subtype):
    samples = (
        tone(440, rate=rate)[:, None]
        * np.linspace(1, 2, channels)
        / np.linspace(1, 2, channels).mean()
    )
    heard = AudioFile.of("a", as_file(samples, rate, kind, subtype)).samples(RATE)
    np.testing.assert_allclose(heard[200:-200], tone(440)[200:-200], atol=0.01)


def one_at_a_time(folder, clips, frames=None):
    model = transformers.AutoModel.from_pretrained(folder).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    features = []
    for clip in clips:
        inputs = extractor(clip, sampling_rate=RATE, return_tensors="pt")[model.main_input_name]
        with torch.no_grad():
            states = model(inputs).last_hidden_state[0]
        features.append(states[: frames and frames(clip)].mean(0).numpy())
    return np.stack(features)


@pytest.mark.parametrize(
    ("family", "extractor", "config"),
    [
        ("Wav2Vec2", "Wav2Vec2", CONVOLUTIONS),
        (
            "Wav2Vec2",
            "Wav2Vec2",
            CONVOLUTIONS | {"feat_extract_norm": "layer", "do_stable_layer_norm": True},
        ),
        ("Hubert", "Wav2Vec2", CONVOLUTIONS),
        ("WavLM", "Wav2Vec2", CONVOLUTIONS),
        ("UniSpeech", "Wav2Vec2", CONVOLUTIONS),
        ("UniSpeechSat", "Wav2Vec2", CONVOLUTIONS),
        ("Data2VecAudio", "Wav2Vec2", CONVOLUTIONS),
        ("AST", "AST", {}),
        ("Whisper", "Whisper", {"decoder_attention_heads": 2, "decoder_layers": 1}),
    ],
)
def test_no_clip_depends_on_its_batch(tmp_path, family, extractor, config):
    torch.manual_seed(0)
    settings = getattr(transformers, f"{family}Config")(**SIZES, **config)
    getattr(transformers, f"{family}Model")(settings).save_pretrained(tmp_path)
    getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained(tmp_path)
    random = np.random.default_rng(0)
    clips = [random.uniform(-0.5, 0.5, size).astype(np.float32) for size in (3200, 9600, 640, 9600)]
    encoder = encoder_settings(f"hf:{tmp_path}", "test").load(Target("audio", "cpu"))
    files = [AudioFile.of("a", as_file(clip, subtype="FLOAT")) for clip in clips]
    frames = (lambda clip: len(clip) // 320) if family == "Whisper" else None
    expected = one_at_a_time(tmp_path, clips, frames)
    np.testing.assert_allclose(encoder.encode(encoder.prepare(files)), expected, atol=1e-4)
    blip = encoder.encode(encoder.prepare([AudioFile.of("a", as_file(np.zeros(3)))]))
    assert np.isfinite(blip).all()


@pytest.mark.slow
def test_spoken_digits_through_the_real_model(store, mirror):
    built = store.build("fsdd-wav2vec2", mirror=mirror, limit=10)
    assert (built.modality, built.shape) == ("audio", (768,))
    assert not built.provenance["source"]["unofficial"]
    whole = open_dataset(DatasetRequest(store.root, "fsdd", DatasetSettings(), mirror)).dataset
    assert (len(whole.train.ids), len(whole.test.ids), len(whole.domain_names)) == (2700, 300, 6)
    clips = []
    with zipfile.ZipFile(mirror / "fsdd/free-spoken-digit-dataset.zip") as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        columns = built.test.row_ids(), built.test.labels(), built.test.domains()
        for row, label, domain in zip(*columns, strict=True):
            name = whole.test.load(row).name
            digit, speaker, take = name.removesuffix(".wav").split("_")
            assert (int(digit), speaker, int(take) < 5) == (label, built.domain_names[domain], True)
            with wave.open(archive.open(members[name])) as sound:
                samples = np.frombuffer(sound.readframes(10**6), "<i2") / 32768
            clips.append(resample_poly(samples, 2, 1))
    expected = one_at_a_time("facebook/wav2vec2-base-960h", clips)
    assert cosines(built.test.arrays()[0], expected).min() > 0.9999


def test_folders_and_listings_label_clips_as_they_do_images(tmp_path):
    names = [
        f"{s}/{c}/{n}.{e}"
        for s in ("train", "test")
        for c in ("dog", "rain")
        for n, e in enumerate(("wav", "FLAC"))
    ]
    write_clips(tmp_path / "folders", names)
    Image.new("L", (3, 3)).save(tmp_path / "folders/cover.png")
    dataset = opened(tmp_path / "folders")
    for rows, split in ((dataset.train, "train"), (dataset.test, "test")):
        found = [rows.load(row).name.split("/")[-3:-1] for row in rows.ids]
        assert found == [[split, dataset.class_names[label]] for label in rows.labels]

    write_clips(tmp_path / "listed/audio", [f"{n}.wav" for n in range(4)])
    lines = [f"{n}.wav,{'ab'[n // 2]}" for n in range(4)]
    (tmp_path / "listed/meta.csv").write_text("\n".join(["filename,category", *lines]))
    assert opened(tmp_path / "listed", holdout=0).train.labels.tolist() == [0, 0, 1, 1]


def test_a_hub_datasets_audio_column(store, tmp_path):
    sound = {"_type": "Audio", "sampling_rate": 8000}
    features = {"audio": sound, "label": {"_type": "ClassLabel", "names": ["low", "high"]}}
    clips = [{"bytes": as_file(tone(hz, rate=8000), 8000), "path": None} for hz in (200, 900, 210)]
    stored = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"audio": pa.array(clips, stored), "label": [0, 1, 0]})
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    (tmp_path / "repository").mkdir()
    pyarrow.parquet.write_table(
        table.replace_schema_metadata(described), tmp_path / "repository/train.parquet"
    )
    for location in (tmp_path / "repository/train.parquet", f"hf:{tmp_path / 'repository'}"):
        built = store.build("clips", location, encoder=Pitch, holdout=0)
        assert built.train.arrays()[0].ravel().tolist() == [200, 900, 210]
        assert built.class_names == {0: "low", 1: "high"}


class Pitch:
    sample_rate = 4000

    def encode(self, items):
        return [[np.abs(np.fft.rfft(each, self.sample_rate)).argmax()] for each in items]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"RIFF nonsense", "cut short"),
        (as_file(np.zeros(0)), "it is empty"),
        (as_file(np.zeros(121 * 1000), 1000), "longer than the limit of 120 s"),
    ],
    ids=["damaged", "empty", "long"],
)
def test_a_bad_clip_is_named_or_skipped(tmp_path, content, cause):
    write_clips(tmp_path, ["a/1.wav", "a/2.wav", "b/3.wav", "b/4.wav"])
    (tmp_path / "a/bad.wav").write_bytes(content)
    with pytest.raises(StreamStoreError, match=f"bad.wav: .*{cause}"):
        opened(tmp_path)
    assert len(opened(tmp_path, skip_unreadable=True).metadata["skipped"]) == 1


def test_the_wrong_encoder_is_named(store, tmp_path):
    write_clips(tmp_path / "clips", ["a/1.wav", "a/2.wav", "b/3.wav", "b/4.wav"])
    with pytest.raises(StreamStoreError, match="vit does not encode"):
        store.build("clips", tmp_path / "clips", encoder="vit")
