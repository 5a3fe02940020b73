"""Generates the small files in `second/inputs`, for `write_second_fixture.py`.

The files are committed, so the tests do not depend on how the installed Pillow compresses images.
"""

import io
import tarfile
import wave
import zipfile

import numpy as np
from PIL import Image

ORIENTATION_TAG = 0x0112


def encoded(picture, file_format, **options):
    content = io.BytesIO()
    picture.save(content, file_format, **options)
    return content.getvalue()


def noise(seed, mode="RGB"):
    shape = (5 + seed % 3, 6 + seed % 4, 4)
    pixels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def images(folder, seeds):
    """PNG and JPEG files in turn. Their names sort differently as texts and as numbers."""
    files = {}
    for number, seed in enumerate(seeds, start=8):
        ending, file_format = ("jpg", "JPEG") if number % 2 else ("png", "PNG")
        files[f"{folder}/{number}.{ending}"] = encoded(noise(seed), file_format)
    return files


def class_folders():
    files = images("cat", range(6)) | images("Dog", range(10, 16)) | images("fox", range(20, 25))
    for number in (8, 9, 10):
        original = next(name for name in files if name.startswith(f"cat/{number}."))
        files[original.replace("cat/", "cat/Copy of ")] = files[original]
    files["fox/also a dog.png"] = files["Dog/8.png"]
    return files


def split_folders():
    files = images("train/cat", range(30, 34)) | images("train/dog", range(34, 38))
    files |= images("test/cat", range(40, 43)) | images("test/dog", range(43, 46))
    files["test/dog/also in training.png"] = files["train/dog/8.png"]
    files["README.md"] = b"Generated noise.\n"
    files["train/cat/9.xml"] = b"<annotation/>\n"
    files["test/dog/NOTES"] = b"This file has no ending, and is not an image.\n"
    return files


def image_modes():
    """One file for each way in which an image is converted to upright 8-bit RGB."""
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    deep = np.random.default_rng(0).integers(65536, size=(6, 7), dtype=np.uint16)
    # A JPEG of this size is decoded at half its resolution. It has enough detail for that to show.
    detail = np.random.default_rng(1).integers(256, size=(21, 21), dtype=np.uint8)
    large = Image.fromarray(detail).resize((2688, 2688), Image.Resampling.BICUBIC)
    return {
        "a/grey.png": encoded(noise(51, "L"), "PNG"),
        "a/transparent.png": encoded(noise(52, "RGBA"), "PNG"),
        "a/palette.gif": encoded(noise(53), "GIF"),
        "a/sixteen bits.png": encoded(Image.fromarray(deep), "PNG"),
        "a/no ending": encoded(noise(54), "PNG"),
        "b/turned.JPEG": encoded(noise(55), "JPEG", exif=exif),
        "b/cmyk.jpg": encoded(noise(56, "CMYK"), "JPEG"),
        "b/really a png.jpg": encoded(noise(57), "PNG"),
        "b/plain.bmp": encoded(noise(58), "BMP"),
        "b/large.jpg": encoded(large, "JPEG", quality=30, optimize=True),
    }


def damaged_images():
    files = images("cat", range(60, 66)) | images("dog", range(70, 76))
    # The truncated files have whole headers, so only decoding them shows the damage.
    picture = noise(66).resize((32, 32))
    return files | {
        "cat/10 empty.png": b"",
        "cat/8 truncated.jpg": encoded(picture, "JPEG")[:-100],
        "cover.png": encoded(noise(67), "PNG"),
        "dog/0 text.jpg": b"This is not an image.\n",
        "dog/12 truncated.png": encoded(picture, "PNG")[:-200],
    }


def dated_images():
    """Images with a table that gives their labels, domains and dates."""
    files = images("images", range(80, 92))
    lines = ["file,label,place,date"]
    for row, name in enumerate(files):
        label, place = ("cat", "dog")[row % 2], ("north", "south", "west")[row % 3]
        lines.append(f"{name},{label},{place},2024-0{1 + row * 3 % 4}-15")
    return files | {"labels.csv": "\n".join([*lines, ""]).encode()}


def clip(seed, channels):
    samples = np.random.default_rng(seed).integers(-20000, 20000, size=40 * channels)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((channels, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


def clips():
    files = {f"{('no', 'yes')[n % 2]}/{n}.wav": clip(n, 1 + n % 3 // 2) for n in range(10)}
    return files | {
        "no/0 copy.wav": files["no/0.wav"],
        "no/3 empty.wav": b"",
        "yes/2 text.wav": b"This is not a clip.\n",
    }


def tables():
    texts = [f"{'a' * row} é {'b' * (row % 4)},{('no', 'yes')[row % 2]}" for row in range(12)]
    generator, prices = np.random.default_rng(0), []
    for row in range(90):
        label = row // 4 % 2
        first, second = generator.normal(label, 0.7, size=2)
        prices.append(f"0{1 + row * 7 % 9}/02/2024,{first:.3f},{second:.3f},{label}")
    return {
        "texts.csv": "\n".join(["text,label", *texts, texts[3], ""]).encode(),
        "prices.csv": "\n".join(["date,first,second,label", *prices, ""]).encode(),
    }


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_archives(folder):
    """The members are in reverse order, which must not affect the order of the rows."""
    with zipfile.ZipFile(folder / "classes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in reversed(class_folders().items()):
            archive.writestr(f"classes/{name}", content)
    with tarfile.open(folder / "splits.tar.gz", "w:gz") as archive:
        for name, content in reversed(split_folders().items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_inputs(folder):
    write_files(folder / "classes", class_folders())
    write_files(folder / "splits", split_folders())
    write_files(folder / "modes", image_modes())
    write_files(folder / "damaged", damaged_images())
    write_files(folder / "dated", dated_images())
    write_files(folder / "clips", clips())
    write_files(folder, tables())
    write_archives(folder)
