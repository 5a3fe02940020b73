"""A cut archive or clip is refused, or is left out by name. It is never read in part."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from helpers import warns
from own_data import opened
from PIL import Image
from sounds import RATE, as_file

from stream_store import StreamStoreError
from stream_store.prepare.sources.audio import AudioFile

NOISE = np.random.default_rng(0).normal(size=3 * RATE) * 0.1


def image_files():
    for number in range(30):
        Image.new("L", (3, 3), number).save(content := io.BytesIO(), "PNG")
        yield f"{'abc'[number // 10]}/{number}.png", content.getvalue()


@pytest.mark.parametrize("damage", ["cut between files", "cut in a header", "bad byte", "zeroed"])
def test_a_damaged_tar_is_refused(tmp_path, damage):
    with tarfile.open(path := tmp_path / "set.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in image_files():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert len(opened(path).class_names) == 3
    whole, start = path.read_bytes(), 20 * 1024  # Each file takes a header and one block.
    damaged = {
        "cut between files": whole[:start],
        "cut in a header": whole[: start + 100],
        "bad byte": whole[:start] + b"!" + whole[start + 1 :],
        "zeroed": whole[:start] + bytes(1024) + whole[start + 1024 :],
    }
    path.write_bytes(damaged[damage])
    with pytest.raises(StreamStoreError, match="cut short or damaged after 20 files"):
        opened(path)


def test_members_outside_the_archive_are_named(tmp_path, warned):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        for name, content in image_files():
            archive.writestr(name.replace("c/", "../c/"), content)
    assert len(opened(path).class_names) == 2
    assert "archive-members-left-out" in warned


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "OGG", "MP3", "FLAC"])
def test_a_cut_clip_is_refused(kind):
    content = as_file(NOISE, kind=kind)
    assert len(AudioFile.of("a", content).samples()) == len(NOISE)
    for share in (0.3, 0.7):
        with pytest.raises(StreamStoreError, match=r"cut short|no whole"):
            AudioFile.of("a", content[: int(share * len(content))]).check()


def test_clips_that_cannot_seek_or_have_no_length_are_read():
    assert len(AudioFile.of("a", as_file(NOISE, subtype="GSM610")).samples()) >= len(NOISE)
    whole = as_file(NOISE, kind="FLAC")
    no_length = AudioFile.of("a", whole[:21] + bytes([whole[21] & 0xF0]) + bytes(4) + whole[26:])
    np.testing.assert_array_equal(no_length.samples(), AudioFile.of("a", whole).samples())
    assert no_length.seconds() == 3
    wav = as_file(NOISE)
    piped = wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]
    assert len(AudioFile.of("a", piped).samples()) == len(NOISE)


def test_losing_a_whole_class_is_a_warning(tmp_path, warned):
    for name, content in image_files():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content[:20] if name.startswith("c") else content)
    assert len(opened(tmp_path, skip_unreadable=True).class_names) == 2
    assert warned == ["classes-lost"]


@pytest.mark.parametrize("content", [None, "scan.dcm", ".DS_Store"])
def test_a_class_folder_without_images_is_a_warning(tmp_path, content):
    for shade, name in enumerate(["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), shade).save(tmp_path / name)
    (tmp_path / "owl").mkdir()
    if content:
        (tmp_path / "owl" / content).write_bytes(b"data")
    with warns("classes-lost", "owl"):
        assert opened(tmp_path).class_names == {0: "cat", 1: "dog"}
