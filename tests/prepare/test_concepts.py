import csv
import json
import string

import numpy as np
import pytest
import sklearn
import torch
from helpers import command, command_error, command_json
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

from stream_store import CorruptStoreError, StreamStoreError

NAMES = [
    "dog",
    "horse",
    "zebra",
    "guitar",
    "violin",
    "piano",
    "apple",
    "pear",
    "hot_dog",
    "t-shirt",
]


def add_named(store, name, class_names):
    rows = np.arange(len(class_names))[:, None], np.arange(len(class_names))
    store.add(name, rows, rows, class_names=class_names)


def concepts(store, name, *options):
    return command_json("concepts", name, "--root", store.root, *options)


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    letters = string.ascii_lowercase + "-"
    tokens = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={t: i for i, t in enumerate(tokens)}, merges=[]).save_pretrained(folder)
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    size["num_attention_heads"] = 2
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    text = size | ends | {"vocab_size": len(tokens)}
    torch.manual_seed(0)
    config = CLIPConfig(text_config=text, vision_config=size, projection_dim=16)
    CLIPModel(config).save_pretrained(folder)
    return folder


def test_clip_concepts_equal_plain_transformers_and_scikit_learn(store, tiny_clip):
    add_named(store, "things", NAMES)
    options = ("--features", "things", "--model", tiny_clip, "-k", 3, "--root", store.root)
    printed = command("concepts", "mine", *options, "--json")
    assert "10/10" in printed.stderr
    found = json.loads(printed.stdout)

    model, tokenizer = (
        CLIPModel.from_pretrained(tiny_clip),
        CLIPTokenizer.from_pretrained(tiny_clip),
    )
    names = sorted(name.replace("_", " ") for name in NAMES)
    with torch.inference_mode():
        outputs = [model.get_text_features(**tokenizer(n, return_tensors="pt")) for n in names]
    directions = torch.nn.functional.normalize(torch.cat([each.pooler_output for each in outputs]))
    expected = KMeans(3, n_init=10, random_state=0).fit_predict(directions.double())
    numbers = [found["concepts"][name] for name in names]
    assert adjusted_rand_score(expected, numbers) == 1
    assert list(dict.fromkeys(numbers)) == [0, 1, 2]
    record = json.loads((store.root / "concepts/mine.json").read_text())
    assert record["model"]["scikit_learn"] == sklearn.__version__

    add_named(store, "reversed", [name.upper() for name in reversed(NAMES)])
    again = concepts(store, "other", "--features", "reversed", "--model", tiny_clip, "-k", 3)
    assert again == found


def test_a_real_model_groups_by_meaning(store):
    add_named(store, "things", ["dog", "horse", "zebra", "guitar", "violin", "piano"])
    model = "sentence-transformers/all-MiniLM-L6-v2"
    found = concepts(store, "mine", "--features", "things", "--model", model, "-k", 2)
    assert [found["concepts"][name] for name in NAMES[:6]] == [0, 0, 0, 1, 1, 1]
    assert '"substitute": true' in (store.root / "concepts/mine.json").read_text()


def test_the_published_table_maps_its_sets_on_reading_and_leaves_the_rest(store, tmp_path):
    add_named(store, "images", ["dog", "giraffe", "The_Eiffel_Tower", "hot_dog"])
    add_named(store, "reviews", ["1", "2", "3", "4"])
    concepts(store, "paper", "--features", "images", "--method", "paper")
    stream = store.stream("images,reviews", concepts="paper", permutations=0, rotations=0)
    expected = {"images": [1, 5, 2, 0], "reviews": [0, 1, 2, 3]}
    assert {task.name: task.test.arrays()[1].tolist() for task in stream} == expected
    assert stream.num_classes == 6
    assert store["images"].train.labels().tolist() == [0, 1, 2, 3]

    stream.save(tmp_path / "paper.json")
    concepts(store, "paper", "--features", "images", "--method", "random", "-k", 2)
    pinned = store.load(tmp_path / "paper.json")
    assert {task.name: task.test.arrays()[1].tolist() for task in pinned} == expected
    with pytest.raises(StreamStoreError, match="this stream has none of those"):
        store.stream("reviews", concepts="paper")


def test_random_concepts_are_even_and_seeded(store):
    add_named(store, "things", [f"class {number}" for number in range(40)])
    options = ("--features", "things", "--method", "random")
    first, second = (concepts(store, f"t{seed}", *options, "--seed", seed) for seed in (0, 1))
    assert np.bincount(list(first["concepts"].values())).tolist() == [4] * 10
    assert concepts(store, "again", *options) == first != second
    printed = command("concepts", "again", "--root", store.root, *options, "-k", 2)
    _, *lines = printed.stdout.splitlines()
    assert [(line.split()[0], line[-11:]) for line in lines] == [(n, "and 10 more") for n in "01"]
    assert "concepts/again.csv" in printed.stderr


def test_the_table_is_inert_text_and_edits_are_caught(store):
    add_named(store, "things", ["=1+1", "'quoted", "-2", 'a,"b"'])
    concepts(store, "mine", "--features", "things", "--method", "random", "-k", 2)
    path = store.root / "concepts/mine.csv"
    with path.open() as file:
        assert {row["class"] for row in csv.DictReader(file)} == {
            "'=1+1",
            "''quoted",
            "'-2",
            'a,"b"',
        }
    assert store.stream("things", concepts="mine", permutations=0).num_classes == 2
    path.write_text(path.read_text().replace(",0,", ",1,", 1))
    assert "damaged: concepts/mine" in command_error("verify", "--root", store.root)
    with pytest.raises(CorruptStoreError, match="no longer matches its hash"):
        store.stream("things", concepts="mine", permutations=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "needs --features"),
        ("--features things", "only 2 classes in things"),
        ("--features things --method paper", "'unicorn' is not one"),
        ("--features things --method random --model x", "uses no model"),
    ],
)
def test_mistakes_are_named(store, options, message):
    add_named(store, "things", ["dog", "unicorn"])
    assert message in command_error("concepts", "mine", "--root", store.root, *options.split())
