"""Dataset discovery. All files are empty, because `find_samples` opens none."""

import pytest

from depthsal.errors import DepthsalError
from depthsal.io.pairing.samples import find_samples, read_names


def create_empty_files(root, paths):
    for path in paths.split():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def format_sample_paths(root, samples):
    files = (path for s in samples for path in (s.image, s.depth, s.mask) if path)
    return " ".join(path.relative_to(root).as_posix() for path in files)


@pytest.mark.parametrize(
    "files",
    [
        "RGB/a.jpg depth/a.bmp GT/a.png RGB/b.JPG depth/b.PNG GT/b.png",
        "RGB/a.jpg GT/a.png RGB/c.v2.png GT/c.v2.png",
        "Image/a.jpg Depth/a.npy Mask/a.png",
        "DUTS-TR-Image/a.jpg DUTS-TR-Mask/a.png",
        "testset/RGB/a.jpg testset/depth/a.png testset/GT/a.png",
        "RGB/1.jpg depth/1_depth.png GT/1_GT.png RGB/10.jpg depth/10_Depth.png GT/10.png",
        "RGB/a_rgb.jpg depth/a_depth.png GT/a.png",
        "RGB/\u00e9.jpg GT/e\u0301.png",
    ],
)
def test_find_samples_supports_common_layouts(tmp_path, files):
    assert format_sample_paths(tmp_path, find_samples(create_empty_files(tmp_path, files))) == files


def test_find_samples_skips_unrelated_files(tmp_path):
    unrelated = (
        "RGB/.DS_Store RGB/._a.jpg GT/Thumbs.db GT/notes.txt RGB/old.jpg/b.jpg __MACOSX/RGB/a.jpg"
    )
    create_empty_files(tmp_path, f"RGB/a.jpg GT/a.png {unrelated}")
    assert format_sample_paths(tmp_path, find_samples(tmp_path)) == "RGB/a.jpg GT/a.png"


@pytest.mark.parametrize(
    "files",
    [
        "{0}set/RGB/{0}.jpg {0}set/depth/{0}.png {0}set/GT/{0}.png",
        "{0}_images/{0}.jpg {0}_depth/{0}.png {0}_masks/{0}.png",
    ],
)
def test_find_samples_requires_split_name(tmp_path, files):
    create_empty_files(tmp_path, files.format("train"))
    with pytest.raises(DepthsalError, match="no test split"):
        find_samples(tmp_path, split="test")
    create_empty_files(tmp_path, files.format("test"))
    for split in ("train", "test"):
        assert format_sample_paths(tmp_path, find_samples(tmp_path, split=split)) == files.format(
            split
        )
    with pytest.raises(DepthsalError, match="a train and a test split"):
        find_samples(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("RGB/a.jpg RGB/b.JPG RGB/c.v2.png GT/a.png GT/c.v2.png", r"no mask file for b\.JPG$"),
        ("RGB/a.jpg GT/a.png depth/b.png", r"no depth file for a\.jpg"),
        ("RGB/a.jpg GT/a.png GT/b.png", r"without an image: b\.png"),
        ("RGB/a.jpg RGB/a.png GT/a.png", r"a\.jpg and a\.png have the same name"),
        ("RGB/a.jpg GT/a_gt.png GT/a_mask.png", "could be the mask of a"),
        ("RGB/a.jpg images/a.jpg GT/a.png", "could contain the photo files"),
        ("RGB/notes.txt GT/a.png", "contains no images"),
        ("RGB/a.jpg", "not a dataset"),
        ("", "not a dataset"),
    ],
)
def test_find_samples_reports_invalid_dataset(tmp_path, files, message):
    with pytest.raises(DepthsalError, match=message):
        find_samples(create_empty_files(tmp_path, files))


def test_find_samples_applies_name_list(tmp_path):
    create_empty_files(tmp_path, "RGB/a.jpg RGB/b.jpg RGB/c.jpg GT/a.png GT/c.png")
    names = tmp_path / "names.txt"
    names.write_text("c\na\n")
    assert [sample.name for sample in find_samples(tmp_path, names)] == ["a", "c"]
    names.write_text("a\nz\n")
    with pytest.raises(DepthsalError, match=r"names\.txt lists names that have no file: z"):
        find_samples(tmp_path, names)


@pytest.mark.parametrize(
    "text",
    [
        "007\nmy cat.v2\n",
        "\ufeff# test set\r\n\r\n 007 \r\nmy cat.v2  # blurred\r\n007",
        '"007.jpg",\n"my cat.v2.JPG",\n,\n',
        "RGB/007.jpg GT/007.png\nC:\\data\\my cat.v2.jpg\tdepth\\my cat.v2_depth.png",
    ],
)
def test_read_names_accepts_common_formats(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read_names(tmp_path / "names.txt") == ["007", "my cat.v2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb,c\n", "line 2 has several names"),
        ("1,10,11", "several names"),
        ("# none", "no names"),
    ],
)
def test_read_names_rejects_invalid_list(tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(DepthsalError, match=message):
        read_names(tmp_path / "names.txt")


def test_reference_datasets_have_expected_sizes(reference_data):
    assert len(find_samples(reference_data / "duts-train")) == 10_553
    for path in (reference_data / "splits").glob("*.txt"):
        assert len(read_names(path)) == int(path.stem.rpartition("-")[2])
