"""Folders of images as datasets ship them: read rightly, or refused with the flag to use."""

import io
import json
import shutil
import zipfile

import pytest
from helpers import command
from own_data import loaded, opened
from PIL import Image

from stream_store import StreamStoreError

PETS, SPLITS, STYLES = ("cat", "dog", "fox"), ("train", "test"), ("art", "photo")


class Shipped:
    """Writes images that are each one grey, and remembers what each should be read as."""

    def __init__(self, root):
        self.root, self.truth, self.paths = root, {}, []

    def image(self, path, label=None, split=None, domain=None):
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 3), len(self.paths)).save(file, "PNG")
        if label:
            self.truth[len(self.paths)] = (label, split, domain)
        self.paths.append(path)

    def images(self, pattern, labels=PETS, splits=(None,), domains=(None,), each=2):
        """`n` counts within a folder, and `k` over all."""
        rows = []
        for split in splits:
            for domain in domains:
                for label in labels:
                    for n in range(each):
                        values = {"s": split, "d": domain, "c": label, "n": n, "k": len(self.paths)}
                        self.image(pattern.format(**values), label, split, domain)
                        rows.append(values | {"path": self.paths[-1], "i": labels.index(label)})
        return rows

    def listing(self, path, line, rows=(), header=None):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        lines = [line.format(**row) for row in rows]
        (self.root / path).write_text("\n".join([header, *lines] if header else lines) + "\n")

    def check(self, path=None, **options):
        dataset, found = opened(path or self.root, **options), {}
        own_split = "held out" not in dataset.metadata["split"]
        for split in SPLITS:
            rows = getattr(dataset, split)
            for place, row in enumerate(rows.ids.tolist()):
                domain = None if rows.domains is None else dataset.domain_names[rows.domains[place]]
                label = dataset.class_names[rows.labels[place]]
                found[loaded(rows, row).getpixel((0, 0))[0]] = (
                    label,
                    (own_split and split) or None,
                    domain,
                )
        assert found == self.truth
        return dataset


@pytest.fixture
def shipped(tmp_path):
    return Shipped(tmp_path / "set")


def of(split, rows):
    return [row for row in rows if row["s"] == split]


@pytest.mark.parametrize(
    ("pattern", "splits", "domains"),
    [
        ("{c}/{n}.png", [None], [None]),
        ("{c}/images/{n}.png", [None], [None]),
        ("{c}/batch_{n}/0.png", [None], [None]),
        ("{c}/202{n}/0.png", [None], [None]),
        ("{s}/{c}/{n}.png", SPLITS, [None]),
        ("{c}/{s}/{n}.png", SPLITS, [None]),
        ("{s}ing_set/{c}/{n}.png", SPLITS, [None]),
        ("seg_{s}/seg_{s}/{c}/{n}.png", SPLITS, [None]),
        ("v2/data/{s}2017/{c}/{n}.png", SPLITS, [None]),
        ("{d}/{c}/{n}.png", [None], ["lab", "wild"]),
        ("{d}/{c}/{n}.png", [None], ["art_painting", "cartoon", "photo", "sketch"]),
        ("{d}/images/{c}/{n}.png", [None], STYLES),
        ("{d}/{s}/{c}/{n}.png", SPLITS, STYLES),
        ("{s}/{d}/{c}/{n}.png", SPLITS, STYLES),
        ("{d}/{c}/{s}/{n}.png", SPLITS, STYLES),
    ],
)
@pytest.mark.parametrize("packed", [None, "zip", "tar", "gztar"])
def test_plain_layouts_are_inferred(shipped, tmp_path, pattern, splits, domains, packed):
    shipped.images(pattern, splits=splits, domains=domains)
    archive = packed and shutil.make_archive(tmp_path / "packed", packed, tmp_path, "set")
    found = shipped.check(archive)
    assert found.train.ids.tolist() == opened(shipped.root).train.ids.tolist()


@pytest.mark.parametrize(
    ("pattern", "domains", "layout"),
    [
        ("{c}/{d}/{n}.png", ["red", "blue"], "class/domain"),
        ("{d}/{c}/{n}.png", ["a", "b", "c", "d"], "Domain / Class"),
        ("{c}/{d}/{n}.png", [f"sample_{x}" for x in "abcd"], "class/domain"),
        ("{c}s/{c}/{n}.png", [None], "*/class"),
        ("{c}/{c} walk {k}/0.png", [None], "class"),
        ("part_{n}/{c}/0.png", [None], "*/class"),
    ],
)
def test_unclear_layouts_are_refused_until_they_are_said(shipped, pattern, domains, layout):
    shipped.images(pattern, domains=domains)
    with pytest.raises(StreamStoreError, match="--layout"):
        opened(shipped.root)
    shipped.check(layout=layout)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("train/0.png train/1.png test/0.png", "--layout"),
        ("training/0.png training/1.png validation/0.png test1/0.png", "--layout"),
        ("val/0.png val/1.png test/0.png test/1.png", "look like splits"),
        ("images/a_1.png images/b_1.png annotations/trimaps/a_1.png", "--layout"),
        ("images_part_1/0.png images_part_1/1.png images_part_2/0.png", "--layout"),
        ("JPEGImages/0.png SegmentationClass/0.png SegmentationObject/0.png", "--layout"),
        ("train/a/0.png train/b/0.png test/c/0.png test/d/0.png", "no test class"),
        ("train/a/0.png train/b/0.png test/a/0.png test/0.png", "0.png: it has no label"),
        ("a/0.png a/1.png b/0.png unlabeled/0.png", "marks a missing value"),
    ],
)
def test_folders_that_are_no_classes_are_refused(shipped, paths, message):
    for path in paths.split():
        shipped.image(path)
    with pytest.raises(StreamStoreError, match=message):
        opened(shipped.root)


def test_classes_may_be_named_like_splits_or_differ_in_case(shipped):
    shipped.images("{c}/{n}.png", ["A", "a", "bullet_train", "mask", "test_tube", "train"])
    if len(list(shipped.root.iterdir())) < 6:
        pytest.skip("this file system merges the folders")
    shipped.check()


def test_numbers_padded_in_one_split_alone(shipped):
    for label in (1, 2, 12):
        shipped.image(f"train/{label:02}/0.png", f"{label:02}", "train")
        shipped.image(f"test/{label}/0.png", f"{label:02}", "test")
    shipped.check()


@pytest.mark.parametrize("hidden", ["test/0.png", "test/images/0.png", "test/unknown/0.png"])
def test_tiny_imagenet(shipped, hidden):
    rows = shipped.images("train/{c}/images/{c}_{n}.JPEG", splits=["train"])
    for label in PETS:
        shipped.listing(f"train/{label}/{label}_boxes.txt", "{c}_{n}.JPEG\t0\t0\t9\t9", rows[:1])
    rows = shipped.images("val/images/val_{k}.JPEG", splits=["test"])
    shipped.listing("val/val_annotations.txt", "val_{k}.JPEG\t{c}\t0\t0\t9\t9", rows)
    shipped.image(hidden)
    assert "1 test rows, with no label" in " ".join(shipped.check().metadata["left_out"])


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("metadata.csv", "file_name,label", "{n}{c}.png,{c}"),
        ("metadata.csv", "\ufeffLabel;File Name", "{c};.\\{n}{c}.png"),
        ("metadata.jsonl", None, '{{"file_name": "{n}{c}.png", "label": "{c}"}}'),
    ],
)
def test_hugging_faces_metadata(shipped, name, header, line):
    rows = shipped.images("{s}/{n}{c}.png", splits=SPLITS)
    for split in SPLITS:
        shipped.listing(f"{split}/{name}", line, of(split, rows), header)
    shipped.check()


@pytest.mark.parametrize("path", ["", "metadata.csv"])
def test_one_table_with_splits_and_domains(shipped, path):
    rows = shipped.images("shard_{n}/{k}.png", splits=SPLITS, domains=STYLES)
    shipped.listing("metadata.csv", "{path},{c},{s},{d}", rows, "file_name,label,split,domain")
    shipped.check(shipped.root / path)


def test_kaggles_ids_and_its_sample_submission(shipped, tmp_path):
    rows = shipped.images("train/{k}.png")
    shipped.listing("trainLabels.csv", "{k},{c}", rows, "id,breed")
    for row in rows:
        shipped.image("test/{k}.png".format(**row))
    shipped.listing("sampleSubmission.csv", "{k},cat", rows, "id,breed")
    with pytest.raises(StreamStoreError, match=r"'id', 'breed'.*--label-column"):
        opened(shipped.root)
    shipped.check(label_column="breed")
    for split in SPLITS:  # as it is downloaded
        shutil.make_archive(shipped.root / split, "zip", shipped.root, split)
        shutil.rmtree(shipped.root / split)
    shipped.check(label_column="breed")


def test_domainnets_lists(shipped):
    rows = shipped.images("{d}/{c}/{k} a.png", splits=SPLITS, domains=["real", "sketch"])
    for split in SPLITS:
        for domain in ("real", "sketch"):
            own = [row for row in of(split, rows) if row["d"] == domain]
            shipped.listing(f"{domain}_{split}.txt", "{path} {i}", own)
    shipped.check()


def test_food_101s_lists(shipped):
    rows = shipped.images("images/{c}/{k}.jpg", splits=SPLITS)
    shipped.listing("meta/classes.txt", "{c}", rows)
    for split in SPLITS:
        shipped.listing(f"meta/{split}.txt", "{c}/{k}", of(split, rows))
        by_class = {c: [f"{c}/{r['k']}" for r in of(split, rows) if r["c"] == c] for c in PETS}
        (shipped.root / f"meta/{split}.json").write_text(json.dumps(by_class))
    shipped.check()


@pytest.mark.parametrize("key", ["{k}", "0f3c139e-21dc-4d0c-bfe1-4cae3c85c8{k:02}"])
def test_cubs_numbered_lists(shipped, key):
    rows = shipped.images("CUB/images/{c}/{c}_{k}.jpg", splits=SPLITS)
    shipped.listing("CUB/images.txt", key + " {c}/{c}_{k}.jpg", rows)
    shipped.listing("CUB/image_class_labels.txt", key + " {i}", rows)
    marked = [row | {"trains": int(row["s"] == "train")} for row in rows]
    shipped.listing("CUB/train_test_split.txt", key + " {trains}", marked)
    shipped.image("CUB/segmentations/cat/cat_0.png")
    shipped.check()


def test_imagenets_numbered_validation_list(shipped):
    rows = shipped.images("train/{c}/{k}.JPEG", splits=["train"])
    shipped.listing("val.txt", "{k}.JPEG {i}", shipped.images("val/{k}.JPEG", splits=["test"]))
    with pytest.raises(StreamStoreError, match="no test class"):
        opened(shipped.root)
    shipped.listing("train.txt", "{c}/{k}.JPEG {i}", rows)
    shipped.check()


def test_rival_lists_are_refused_until_one_set_is_chosen(shipped):
    names = ("Boeing 737", "A320", "Cessna Skyhawk II")
    rows = shipped.images("data/images/00{k}.jpg", names, SPLITS)
    for split in SPLITS:
        shipped.listing(f"data/images_variant_{split}.txt", "00{k} {c}", of(split, rows))
        shipped.listing(f"data/images_family_{split}.txt", "00{k} jet", of(split, rows))
    with pytest.raises(StreamStoreError, match="--label-file"):
        opened(shipped.root)
    shipped.check(label_files="images_variant_*")


def test_a_list_that_contradicts_the_folders_is_refused(shipped):
    rows = shipped.images("{c}/{k}.png")
    shipped.listing("class_guesses.txt", "{path} {n}", rows)
    with pytest.raises(StreamStoreError, match="do not match its folders"):
        opened(shipped.root)
    shipped.check(label_files="none")


def test_a_listed_image_that_is_absent_is_not_taken_from_another_folder(shipped):
    rows = shipped.images("{c}/{n}.png")
    shipped.listing(
        "labels.csv", "{path},{c}", [*rows, {"path": "emu/0.png", "c": "emu"}], "path,class"
    )
    with pytest.raises(StreamStoreError, match=r"line 8: there is no image 'emu/0\.png'"):
        opened(shipped.root)
    shipped.check(skip_unreadable=True)


def test_a_label_file_may_lie_outside_an_archive_and_a_path_inside(shipped, tmp_path):
    rows = shipped.images("wanted/{k}.png")
    shipped.image("other/0.png")
    archive = shutil.make_archive(tmp_path / "packed", "zip", shipped.root)
    shipped.listing("../list.txt", "/mnt/elsewhere/wanted/{k}.png {c}", rows)
    shipped.check(f"{archive}/wanted", label_files=str(tmp_path / "list.txt"))


def test_a_damaged_archive_is_named(shipped, tmp_path):
    shipped.images("{c}/{n}.png")
    for kind in ("zip", "gztar"):
        path = tmp_path / shutil.make_archive(tmp_path / "packed", kind, shipped.root)
        path.write_bytes(path.read_bytes()[:-60])
        with pytest.raises(StreamStoreError, match=f"cannot read {path}"):
            opened(path)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("../../escaped/0.png", "")
    (tmp_path / "odd.zip").write_bytes(content.getvalue())
    with pytest.raises(StreamStoreError, match="has no images"):
        opened(tmp_path / "odd.zip")


def test_the_command_says_what_it_understood_and_left_out(shipped, store):
    shipped.images("{s}/{d}/{c}/{n}.png", splits=["train", "val", "test"], domains=STYLES)
    shipped.image("extra/0.png")
    shipped.listing("notes.txt", "")
    said = command("add", "pets", shipped.root, "--encoder", "pixels", "--root", store.root).stderr
    for part in (
        "laid out as split/domain/class",
        "own test split, by its folders' names; 12 training and 12 test rows",
        "3 classes: cat, dog, fox",
        "2 domains: art, photo",
        "notes.txt",
        "extra/0.png",
        "the 12 rows of the split validation",
    ):
        assert part in said
    assert "extra/0.png" in command("show", "pets", "--root", store.root).stdout


def test_a_second_copy_of_the_dataset_is_no_class(shipped, tmp_path):
    shipped.images("{c}/{n}.png")
    shutil.copytree(shutil.copytree(shipped.root, tmp_path / "copy"), shipped.root / "set")
    assert "set/" in shipped.check().metadata["left_out"][0]
    for number, path in enumerate(sorted(shipped.root.glob("set/*/*"))):
        path.rename(shipped.root / f"set/{number}.png")
    with pytest.raises(StreamStoreError, match=r"again under another label.*--exclude"):
        opened(shipped.root)
    shipped.check(exclude="set")


def test_masks_beside_their_images_are_left_out(shipped):
    for row in shipped.images("{c}/{c} ({n}).png"):
        shipped.image("{c}/{c} ({n})_mask_1.png".format(**row))
    shipped.image("cat/in_a_mask.png", "cat")
    shipped.check()


def test_splits_in_the_files_names(shipped):
    rows = shipped.images("aligned/{s}_{k}.jpg", splits=SPLITS)
    shipped.listing("list_label.txt", "{path} {c}", rows)
    shipped.check()


def test_a_star_counts_no_wrapper_and_classes_may_differ_in_depth(shipped, warned):
    for folder in ("a/abbey", "c/church/indoor", "c/church/outdoor"):
        shipped.images(f"SUN/{folder}/{{n}}.png", [folder[2:]])
    shipped.check(layout="*/class/class")
    assert "c/church/indoor" in opened(shipped.root, layout="*/class").metadata["read_as"]
    assert "folders-merged" in warned


def test_a_listing_may_label_whole_folders(shipped):
    rows = shipped.images("{s}/patient{k}/study_{c}/0.png", splits=SPLITS)
    for row in rows:
        shipped.image(row["path"].replace("0.png", "1.png"), row["c"], row["s"])
    for split in SPLITS:
        own = [row for row in rows if row["s"] == split]
        shipped.listing(f"{split}_labeled.csv", "{s}/patient{k}/study_{c}/,{c}", own)
    shipped.check()


def test_namesakes_go_to_the_split_that_their_folder_mentions(shipped):
    for split in SPLITS:
        for number, label in enumerate(PETS if split == "train" else PETS[::-1]):
            shipped.image(f"pets_{split}/{number}.png", label, split)
            with (shipped.root / f"pets_{split}_labels.txt").open("a") as listing:
                listing.write(f"{number}.png {label}\n")
    shipped.check()


def test_evaluation_beside_validation_is_the_test_split(shipped):
    shipped.images("training/{c}/{n}.png", splits=["train"])
    shipped.images("evaluation/{c}/{n}.png", splits=["test"])
    shipped.check()
    shipped.image("validation/cat/0.png")
    shipped.check()


@pytest.mark.parametrize("layout", ["domain/class", "domain/*/class", "*/*/domain/*/class"])
def test_a_layout_may_count_the_wrappers_or_not(shipped, layout):
    shipped.images("English/Img/{d}/Bmp/{c}/{n}.png", domains=["good", "bad"])
    shipped.image("English/Img/good/Msk/cat/0.png")
    shipped.check(layout=layout)


def test_objects_or_their_defects_may_be_the_classes(shipped):
    shipped.images("{d}/train/good/{n}.png", ["good"], ["train"], ["bottle", "cable"])
    shipped.images("{d}/test/{c}/{n}.png", ["good", "bent"], ["test"], ["bottle", "cable"])
    with pytest.raises(StreamStoreError, match=r"or bent, good.*--layout"):
        opened(shipped.root)
    shipped.check(layout="domain/split/class")


def test_line_numbers_are_not_labels(shipped):
    for split in SPLITS:
        rows = shipped.images(f"{split}/{{k}}.png", splits=[split], each=4)
        shipped.listing(f"{split}.txt", "{path} {n}", [r | {"n": n} for n, r in enumerate(rows)])
    with pytest.raises(StreamStoreError, match="as row numbers do"):
        opened(shipped.root)
    assert len(opened(shipped.root, unlabelled="").class_names) == 12


def test_an_unread_official_split_is_not_replaced_in_silence(shipped):
    shipped.images("Images/{c}/{n}.png")
    for split in SPLITS:
        (shipped.root / f"{split}_list.mat").write_bytes(b"MATLAB")
    with pytest.raises(StreamStoreError, match="seem to give its split"):
        opened(shipped.root)
    shipped.check(label_files=["none"])


def test_contexts_under_every_class_are_not_taken_for_classes(shipped):
    shipped.images("{c}/{d}/{n}.png", domains=["autumn", "dim", "grass", "rock", "water"])
    with pytest.raises(StreamStoreError, match="--layout"):
        opened(shipped.root)


def test_one_hot_labels_and_ids_under_another_heading(shipped):
    rows = shipped.images("images/x{k}.png")
    marked = [row | {"hot": ",".join(str(float(c == row["c"])) for c in PETS)} for row in rows]
    shipped.listing("GroundTruth.csv", "x{k},{hot},0.0", marked, "id_code,cat,dog,fox,UNK")
    shipped.check()


def test_a_class_named_train_in_another_split(shipped):
    rows = shipped.images("{s}/{c}/{n}.png", ["bus", "train"], SPLITS)
    for split in SPLITS:
        shipped.listing(f"{split}/image_list.txt", "{c}/{n}.png {i}", of(split, rows))
    shipped.check(label_files="image_list.txt")
