"""Photographs and texts of realistic sizes, for benchmarks that run without any dataset."""

import csv
import io
import itertools
import string

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoTokenizer

DISTINCT_PICTURES = 64
# These are percentiles of the length of 9,000 IMDb reviews in GPT-2's tokens, cut at 1,024.
# The mean is 293.
IMDB_LENGTHS = {
    **{0: 11, 1: 51, 5: 79, 10: 117, 20: 151, 30: 168, 40: 190, 50: 219},
    **{60: 259, 70: 319, 80: 409, 90: 582, 95: 775, 98: 1011, 100: 1024},
}
WORDS = 5000


def write_jpegs(folder, count, size):
    """Writes crops of scikit-learn's two photographs into two class folders.

    The pictures repeat. Each file ends with its own number, so none is skipped as a duplicate.
    """
    generator, contents = np.random.default_rng(0), []
    photographs = itertools.cycle(load_sample_images().images)
    for photograph in itertools.islice(photographs, min(count, DISTINCT_PICTURES)):
        top, left = generator.integers(100, size=2)
        Image.fromarray(photograph[top:, left:]).resize(size).save(
            content := io.BytesIO(), "JPEG", quality=85
        )
        contents.append(content.getvalue())
    for label in "ab":
        (folder / label).mkdir(parents=True)
    for number in range(count):
        path = folder / "ab"[number % 2] / f"{number}.jpg"
        path.write_bytes(contents[number % DISTINCT_PICTURES] + b"%d" % number)
    return folder


def write_reviews(path, count, model_folder, vocabulary=WORDS):
    """Writes a table of random texts with IMDb's lengths, and returns the texts.

    The model's tokenizer is replaced by one that is trained on the texts' words. Each word is then
    one token of 4.5 characters on average, as in IMDb, so tokenising takes a realistic time.
    `vocabulary` is the number of different words.
    """
    generator, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    words = [" " + "".join(generator.choice(letters, 3 + word % 2)) for word in range(vocabulary)]
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    trained = tokenizer.train_new_from_iterator([words], vocab_size=50_257, show_progress=False)
    trained.save_pretrained(model_folder)
    lengths = np.interp(100 * generator.random(count), *zip(*IMDB_LENGTHS.items(), strict=True))
    pool = np.array(words, object)
    texts = ["".join(pool[generator.integers(vocabulary, size=int(n))]).strip() for n in lengths]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, itertools.cycle("ab"))])
    return texts
