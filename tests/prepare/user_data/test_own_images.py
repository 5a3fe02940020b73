import io
import shutil
import struct
import zlib

import datasets
import numpy as np
import pytest
from own_data import labelled, opened
from PIL import Image, ImageOps

from stream_store import StreamStoreError
from stream_store.prepare.sources.images import decode

RAMP = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (16, 1))
COLOUR = Image.fromarray(np.stack([RAMP, RAMP[:, ::-1], RAMP // 2], axis=2))


def encoded(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def write_classes(folder, classes, each=3, first=0):
    """Every image is one grey, and that grey is returned with its class."""
    expected = []
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            grey = first + len(expected)
            Image.new("L", (5, 4), grey).save(folder / name / f"{number}.PNG")
            expected.append((grey, name))
    return expected


def greys(dataset, split=None):
    return [(image.getpixel((0, 0))[0], name) for image, name in labelled(dataset, split)]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    content = encoded(COLOUR, "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(decode(content, "x"), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01"])
def test_broken_exif_is_ignored(kind, exif):
    found = decode(encoded(COLOUR, kind, exif=exif), "x")
    np.testing.assert_array_equal(found, decode(encoded(COLOUR, kind), "x"))


GREY = np.stack([RAMP] * 3, axis=2)
CLEAR = COLOUR.convert("RGBA")
CLEAR.putalpha(Image.fromarray((RAMP > 100).astype(np.uint8) * 255))
MODES = {
    "CMYK": (encoded(COLOUR.convert("CMYK"), "JPEG", quality=100), COLOUR),
    "grey": (encoded(Image.fromarray(RAMP)), GREY),
    "1-bit": (encoded(Image.fromarray(RAMP > 100)), (GREY > 100) * 255),
    "16-bit": (encoded(Image.fromarray(RAMP.astype(np.uint16) * 257)), GREY),
    "16-bit TIFF": (encoded(Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF"), GREY),
    "float": (encoded(Image.fromarray(RAMP.astype(np.float32) / 255), "TIFF"), GREY),
    "alpha": (encoded(CLEAR), np.where(GREY > 100, COLOUR, 255)),
    "palette": (
        encoded(Image.fromarray(RAMP).convert("P"), transparency=0),
        np.where(GREY, GREY, 255),
    ),
}


@pytest.mark.parametrize(("content", "expected"), MODES.values(), ids=MODES)
def test_every_mode_looks_as_it_does_in_a_viewer(content, expected):
    np.testing.assert_allclose(np.asarray(decode(content, "x"), int), np.asarray(expected), atol=2)


def test_too_many_pixels_are_refused_from_the_header():
    content = bytearray(encoded(COLOUR))
    content[16:24] = struct.pack(">2I", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(StreamStoreError, match="more than 250,000,000 pixels"):
        decode(bytes(content), "x")


def test_class_folders_among_clutter(tmp_path):
    folder = tmp_path / "unzipped/photos"
    expected = write_classes(folder, ["bus", "Car", "train"])
    shutil.copytree(folder, tmp_path / "unzipped/__MACOSX/photos")
    for clutter in (".DS_Store", "bus/._0.PNG", "bus/Thumbs.db", "bus/notes.txt", "README.md"):
        (folder / clutter).write_text("clutter")
    (folder / "Car/1.PNG").rename(folder / "Car/1")
    (folder / "empty").mkdir()
    (folder / "bus/loop").symlink_to(folder)
    dataset = opened(tmp_path / "unzipped")
    assert greys(dataset) == expected
    assert [name for _, name in greys(dataset, "test")] == ["bus", "Car", "train"]


def test_split_folders_share_one_numbering(tmp_path):
    train = write_classes(tmp_path / "Train", ["2", "10", "owl"])
    write_classes(tmp_path / "val", ["10", "OWL"], each=1, first=100)
    dataset = opened(tmp_path)
    assert dataset.class_names == {0: "2", 1: "10", 2: "owl"}
    assert sorted(greys(dataset, "train")) == train
    assert greys(dataset, "test") == [(100, "10"), (101, "owl")]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a/1-cut.jpg", encoded(COLOUR.resize((400, 400)), "JPEG")[:-900], "truncated"),
        ("a/1-empty.jpg", b"", "not a valid"),
        ("a/1.HEIC", b"ftypheic", "not a valid"),
        ("a/1-script.png", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not a valid"),
        ("loose.png", encoded(COLOUR), "in no class folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_stops_the_build_or_is_listed(tmp_path, name, content, reason):
    expected = write_classes(tmp_path, ["a", "b"])
    (tmp_path / name).write_bytes(content)
    with pytest.raises(StreamStoreError, match=f"{name}: .*{reason}"):
        opened(tmp_path)
    dataset = opened(tmp_path, skip_unreadable=True)
    assert greys(dataset) == expected
    assert [entry["row"] for entry in dataset.metadata["skipped"]] == [str(tmp_path / name)]


@pytest.mark.parametrize(
    ("classes", "message"),
    [([], "no images"), (["cat"], "two classes"), (["train/a", "train/b", "extra"], "extra lies")],
)
def test_an_unusable_folder_says_why(tmp_path, classes, message):
    write_classes(tmp_path, classes)
    with pytest.raises(StreamStoreError, match=message):
        opened(tmp_path)


def test_images_in_a_saved_dataset(tmp_path):
    expected = [(grey, "xy"[grey % 2]) for grey in range(6)]
    rows = [{"img": Image.new("L", (3, 3), grey), "class": name} for grey, name in expected]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path)
    assert greys(opened(tmp_path)) == expected
