"""`stream-store add`, from files to a feature set."""

import h5py
import numpy as np
import pytest
import timm
import torch
from helpers import command, command_error, command_json, cosines, random_rows
from PIL import Image
from transformers import AutoModel, AutoTokenizer

X = random_rows(20)[0]
Y = np.array([1, 7, 30, 7] * 5)


def add(store, name, path, *options):
    command_json("add", name, path, "--root", store.root, *options)
    return store[name]


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values


def originals(features, split):
    return [features.class_names[label] for label in split.labels()]


@pytest.mark.parametrize(("name", "write"), [("f.npz", np.savez), ("f.h5", write_hdf5)])
@pytest.mark.parametrize(
    "keys",
    ["x_train y_train x_test y_test", "train/X train/labels val/X val/labels"],
)
def test_ready_features_with_their_own_splits(store, tmp_path, name, write, keys):
    write(tmp_path / name, **dict(zip(keys.split(), [X[:16], Y[:16], X[16:], Y[16:]], strict=True)))
    features = add(store, "mine", tmp_path / name, "--modality", "Audio")
    np.testing.assert_array_equal(features.train.arrays()[0], X[:16])
    np.testing.assert_array_equal(features.test.arrays()[0], X[16:])
    assert features.test.labels().tolist() == [0, 1, 2, 1]
    assert originals(features, features.test) == ["1", "7", "30", "7"]
    assert features.modality == "audio"


def test_nan_features_are_refused_by_name_or_skipped(store, tmp_path):
    x = X.copy()
    x[5, 3] = np.nan
    write_hdf5(path := tmp_path / "f.h5", x=x, y=Y.astype("S"), domains=np.arange(20) % 3)
    assert "x[5]: a feature is NaN" in command_error("add", "mine", path, "--root", store.root)
    features = add(store, "mine", path, "--skip-unreadable")
    assert sorted([*features.train.row_ids(), *features.test.row_ids()]) == [
        *range(5),
        *range(6, 20),
    ]
    for split in (features.train, features.test):
        np.testing.assert_array_equal(split.arrays()[0], X[split.row_ids()])
        assert originals(features, split) == [str(label) for label in Y[split.row_ids()]]
        np.testing.assert_array_equal(split.domains(), split.row_ids() % 3)
    assert "x[5]" in command("show", "mine", "--root", store.root).stdout


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "has the arrays arr_0, arr_1"),
        ({"x": X, "y": Y[:3]}, "20 rows, but y has shape"),
        ({"x": X, "y": Y.astype(object)}, "never loaded"),
        ({"x": X, "y": Y, "labels": Y}, "could each be label"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :5], "y_test": Y}, "x_test[0] has shape (5,)"),
    ],
)
def test_unusable_arrays_say_why(store, tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **arrays)
    assert message in command_error("add", "mine", tmp_path / "f.npz", "--root", store.root)


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / f"photos/{name}/{number}.png" for name in "ab" for number in range(2)]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(9, 6 + seed, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    return paths


TEXTS = ["Loved it", "Would not buy this again, ever", "", "So long. " * 300]


@pytest.fixture
def reviews(tmp_path):
    rows = "".join(f"{'xy'[index % 2]};{text}\n" for index, text in enumerate(TEXTS))
    (path := tmp_path / "reviews.csv").write_text(f"Verdict;What they wrote\n{rows}")
    return path, "--text-column", "what they wrote", "--label-column", "verdict"


def in_source_order(features):
    ids = np.concatenate([features.train.row_ids(), features.test.row_ids()])
    return np.concatenate([features.train.arrays()[0], features.test.arrays()[0]])[ids.argsort()]


@pytest.mark.slow
def test_photos_and_reviews_become_one_stream_in_three_commands(store, photos, reviews):
    add(store, "photos", photos[0].parents[1])
    add(store, "reviews", *reviews)
    tasks = command_json("emit", "photos,reviews", "--root", store.root)["tasks"]
    assert len(tasks) == 20
    assert "cross-modal" in {task["gap"] for task in tasks}


@pytest.mark.slow
@torch.inference_mode()
def test_any_timm_model(store, photos):
    features = add(store, "mine", photos[0].parents[1], "--encoder", "timm:resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = torch.cat([model(prepare(Image.open(path))[None]) for path in photos])
    assert cosines(in_source_order(features), expected).min() >= 0.9999
    assert features.provenance["encoder"]["model"] == "timm/resnet18.a1_in1k"


@pytest.mark.slow
@torch.inference_mode()
def test_any_transformers_text_model(store, reviews):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    features = add(store, "mine", *reviews, "--encoder", f"hf:{name}")
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
    expected = torch.cat([model(**each).last_hidden_state.mean(1) for each in inputs])
    assert cosines(in_source_order(features), expected).min() >= 0.9999


@torch.inference_mode()
def test_any_transformers_image_model(store, photos, tmp_path):
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetModel

    model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])).eval()
    processor = ConvNextImageProcessor(size={"shortest_edge": 32})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    features = add(store, "mine", photos[0].parents[1], "--encoder", f"hf:{tmp_path / 'model'}")
    inputs = processor([Image.open(path) for path in photos], return_tensors="pt")
    expected = model(**inputs).pooler_output.flatten(1)
    np.testing.assert_allclose(in_source_order(features), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("gpt2", "holds images, which gpt2 does not encode"),
        ("timm:resnet1800", "no pretrained model"),
        ("timm:resnet18.nothing", "no pretrained model"),
        ("hf:sentence-transformers/all-MiniLM-L6-v2", "not an image model"),
        ("hf:", "name the model"),
    ],
)
def test_the_wrong_encoder_is_named(store, photos, encoder, message):
    options = ("--encoder", encoder, "--root", store.root)
    assert message in command_error("add", "mine", photos[0].parents[1], *options)


def test_convnet_is_seeded_and_never_sees_the_test_split(store, photos, tmp_path):
    folder = tmp_path / "splits"
    (folder / "test/a").mkdir(parents=True)
    photos[0].parents[1].rename(folder / "train")
    built = []
    for grey in (0, 255):
        Image.new("L", (9, 9), grey).save(folder / "test/a/0.png")
        built.append(add(store, f"grey{grey}", folder, "--encoder", "convnet"))
    assert built[0].shape == (64,)
    np.testing.assert_array_equal(built[0].train.arrays()[0], built[1].train.arrays()[0])
    assert (built[0].test.arrays()[0] != built[1].test.arrays()[0]).any()
