"""Images as people have them, through the sidecar."""

import io
import os
import zipfile

import numpy as np
import pytest
from PIL import Image

from ketflow import Quanvolution
from ketflow.errors import InputError
from ketflow_services.quanvolution.images import RawImage
from ketflow_services.quanvolution.preparation import Preparation
from tests.support.images import noise, run_sidecar, write_folder

GRAY = noise(9, 11)
EXPECTED = Quanvolution().transform(GRAY[None])[0]


def test_one_picture_gives_one_result_however_it_is_stored(tmp_path):
    folder, picture = tmp_path / "in", Image.fromarray(GRAY)
    folder.mkdir()
    for mode in ("L", "LA", "RGB", "RGBA", "P"):
        picture.convert(mode).save(folder / f"{mode}.png")
    with Image.open(folder / "P.png") as palette:
        palette.remap_palette(list(range(255, -1, -1))).save(folder / "x.png")
    deep = GRAY.astype(np.uint16) * 257
    Image.fromarray(deep).save(folder / "16.png")
    Image.fromarray(deep.astype(">u2")).save(folder / "16.TIF")
    Image.fromarray(GRAY / np.float32(255)).save(folder / "float.tiff")
    picture.convert("CMYK").save(folder / "cmyk.tiff", compression="tiff_lzw")
    picture.save(folder / "no suffix", "PNG")
    turned = Image.Exif()
    turned[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(folder / "phone.png", exif=turned)
    progress, output = run_sidecar(folder, tmp_path / "out.npz")
    assert (progress.made, progress.skipped) == (12, [])
    for id, features in zip(output["ids"], output["features"], strict=True):
        np.testing.assert_array_equal(features, EXPECTED, id)
    assert "labels" not in output


def test_colour_is_kept_or_weighed_as_asked(tmp_path):
    picture = noise(6, 6, 3)
    Image.fromarray(picture).save(tmp_path / "a.jpg")
    picture = np.asarray(Image.open(tmp_path / "a.jpg"))[None]
    _, colour = run_sidecar(tmp_path / "a.jpg", tmp_path / "colour.npz", color="rgb")
    np.testing.assert_array_equal(colour["features"], Quanvolution().transform(picture))
    _, gray = run_sidecar(tmp_path / "a.jpg", tmp_path / "gray.npz", levels=0)
    expected = Quanvolution(levels=None).transform(picture @ [0.299, 0.587, 0.114] / 255)
    np.testing.assert_allclose(gray["features"], expected, atol=1e-5)


@pytest.mark.parametrize("background", [0.0, 1.0])
def test_transparent_pixels_show_the_background(tmp_path, background):
    opaque = noise(9, 11, seed=1) > 99
    Image.fromarray(np.dstack([GRAY, np.uint8(255) * opaque])).save(tmp_path / "a.png")
    _, output = run_sidecar(tmp_path / "a.png", tmp_path / "out.npz", background=background)
    expected = Quanvolution().transform(np.where(opaque, GRAY / 255, background)[None])
    np.testing.assert_array_equal(output["features"], expected)


def test_an_rgba_array_is_read_as_the_same_file_is(tmp_path):
    picture, settings = noise(6, 7, 4), {"color": "gray", "background": 1.0}
    Image.fromarray(picture).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", picture[None])
    _, file = run_sidecar(tmp_path / "a.png", tmp_path / "file.npz", **settings)
    _, array = run_sidecar(tmp_path / "a.npy", tmp_path / "array.npz", **settings)
    np.testing.assert_array_equal(array["features"], file["features"])
    np.save(tmp_path / "a.npy", noise(2, 6, 7, 5))
    with pytest.raises(InputError, match="--color needs 1, 3 or 4 channels"):
        run_sidecar(tmp_path / "a.npy", tmp_path / "array.npz", **settings)
    with pytest.raises(InputError, match="name arrays of a"):
        run_sidecar(tmp_path / "a.npy", tmp_path / "array.npz", labels_key="y")


def test_images_that_are_all_nearly_black_need_their_white_named(tmp_path):
    folder, out = write_folder(tmp_path / "in", [GRAY.astype("u2")], "a"), tmp_path / "out.npz"
    with pytest.raises(InputError, match="--max-value"):
        run_sidecar(folder, out)
    _, output = run_sidecar(folder, out, max_value=255)
    np.testing.assert_array_equal(output["features"][0], EXPECTED)
    write_folder(folder, [GRAY.astype("u2") * 257], "b")
    assert run_sidecar(folder, out, force=True)[0].made == 2


def test_resizing_is_antialiased_bilinear(tmp_path):
    folder = write_folder(tmp_path / "in", [GRAY, noise(40, 23)], ["a", "b"])
    _, output = run_sidecar(folder, tmp_path / "out.npz", size="5x4", levels=0)
    small = Image.fromarray(GRAY / np.float32(255)).resize((5, 4), Image.Resampling.BILINEAR)
    expected = Quanvolution(levels=None).transform(np.asarray(small)[None])
    assert output["features"].shape == (2, 8, 4, 5)
    np.testing.assert_allclose(output["features"][:1], expected, atol=1e-5)


def test_a_photograph_shrinks_to_within_a_gray_level_of_the_exact_resize():
    photograph, file = Image.fromarray(noise(6, 8, 3)).resize((801, 599)), io.BytesIO()
    photograph.save(file, "TIFF")
    items = [
        RawImage("file", None, file.getvalue()),
        RawImage("array", None, np.asarray(photograph)),
    ]
    _, (quick, exact), _ = Preparation((12, 16, 3), resize=True).prepare(items)
    np.testing.assert_allclose(quick, exact, atol=1 / 255)


def test_each_unusable_file_is_named_with_its_cause(tmp_path):
    folder = write_folder(tmp_path / "in", [GRAY] * 3, ["cat", "cat", "dog/small"])
    (folder / "notes.txt").write_text("not an image")
    (folder / "empty.png").touch()
    (folder / "cut.png").write_bytes((folder / "cat/000.png").read_bytes()[:90])
    (folder / "gone.png").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.png")
    Image.fromarray(noise(7, 7)).save(folder / "0-odd.png")
    Image.new("1", (9000, 9000)).save(folder / "huge.png")
    Image.fromarray(GRAY).save(folder / "pages.tif", append_images=[Image.fromarray(GRAY)])
    Image.fromarray(np.full((9, 11), np.nan, np.float32)).save(folder / "nan.tif")
    (folder / ".DS_Store").touch()
    (folder / "cat/Thumbs.db").touch()
    (folder / "cat/loop").symlink_to(folder)
    progress, output = run_sidecar(folder, tmp_path / "out.npz")
    causes = {
        "0-odd.png": "7x7 and the others are 11x9",
        "cut.png": "damaged",
        "empty.png": "not a PNG",
        "gone.png": "No such file",
        "huge.png": "9000x9000, more than the limit",
        "nan.tif": "NaN",
        "notes.txt": "not a PNG",
        "pages.tif": "several pages",
        "pipe.png": "not a regular file",
    }
    assert output["skipped"].tolist() == [f"in/{name}" for name in causes]
    for skipped, cause in zip(progress.skipped, causes.values(), strict=True):
        assert cause in skipped.cause
    assert output["labels"].tolist() == ["cat", "cat", "dog/small"]
    assert output["ids"][2] == "in/dog/small/002.png"


@pytest.mark.parametrize(
    ("arrays", "settings"),
    [
        ({"images": GRAY[None], "labels": [7]}, {}),
        ({"arr_0": np.asfortranarray(GRAY[None] / 255), "labels": [[7]]}, {}),
        ({"train_x": GRAY[None], "train_y": [7]}, {}),
        ({"data": GRAY[None], "target": [7]}, {}),
        ({"x_test": GRAY[None] * 1.0, "y_test": [7]}, {"max_value": 255}),
        (
            {"a_images": noise(2, 3, 3), "b_images": GRAY[None, :, :, None], "b_labels": [7]},
            {"images_key": "b_images"},
        ),
    ],
)
def test_archives_as_people_save_them(tmp_path, arrays, settings):
    np.savez_compressed(tmp_path / "in.npz", **arrays)
    _, output = run_sidecar(tmp_path / "in.npz", tmp_path / "out.npz", **settings)
    np.testing.assert_array_equal(output["features"][0], EXPECTED)
    assert (output["ids"].tolist(), output["labels"].tolist()) == (["in.npz:0"], [7])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": GRAY[None], "b": GRAY[None]}, "--images-key, one of: a, b"),
        ({"images": GRAY[None], "labels": [1, 2]}, "one label each"),
        ({"images": GRAY}, "must be shaped"),
        ({"images": GRAY[None] * 1.0}, "the first is in.npz:0: float64 pixels must lie"),
        ({"images": noise(9, 11, 3)}, "one colour image"),
        ({"images": GRAY[None], "labels": np.array(["a"], object)}, "'labels' holds Python"),
        ({"images": np.zeros((0, 4, 4))}, "holds no images"),
        ({"images": np.array([GRAY, None], object)}, "pickles are not read"),
    ],
)
def test_unusable_archives_are_refused_with_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        run_sidecar(tmp_path / "in.npz", tmp_path / "out.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["in.npz"]


def test_an_archive_that_claims_a_vast_array_is_refused_unread(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 1000, 1000)}
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as zip_, zip_.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        run_sidecar(tmp_path / "in.npz", tmp_path / "out.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["npy", "npz", "png", "jpg", "tif"])
def test_a_damaged_file_gives_features_or_a_clear_error(tmp_path, suffix):
    path, rng = tmp_path / f"in.{suffix}", np.random.default_rng(0)
    writers = {"npy": np.save, "npz": np.savez_compressed}
    if suffix in writers:
        writers[suffix](path, GRAY[None])
    else:
        Image.fromarray(GRAY).save(path)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for trial in range(60):
        damaged = whole[: rng.integers(1, len(whole)) if trial % 4 == 0 else None].copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            progress, _ = run_sidecar(path, tmp_path / "out.npz", filters=1, size="4")
            refused += len(progress.skipped)
        except InputError:
            refused += 1
    assert refused >= 10
