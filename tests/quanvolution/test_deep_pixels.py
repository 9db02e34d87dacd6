"""Files with more than 8 bits a sample."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from ketflow import Quanvolution
from ketflow.errors import InputError
from ketflow_services.quanvolution.image_files import decode
from ketflow_services.quanvolution.images import RawImage
from ketflow_services.quanvolution.preparation import Preparation
from tests.support.command import KETFLOW
from tests.support.images import run_sidecar, write_folder

DEEP = np.random.default_rng(0).integers(65_536, size=(5, 6, 4), dtype=np.uint16)
RGB, GRAY, ALPHA = DEEP[..., :3], DEEP[..., :1], DEEP[..., 3:]


def png(samples, orientation=1):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    height, width, channels = samples.shape
    header = struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    parts = {
        b"IHDR": header,
        b"eXIf": exif.tobytes()[6:],
        b"IDAT": zlib.compress(rows),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items())


def tiff(samples, photometric="rgb", **options):
    tifffile.imwrite(file := io.BytesIO(), np.squeeze(samples), photometric=photometric, **options)
    return file.getvalue()


def read(content, shape, max_value=None):
    _, images, skipped = Preparation(shape, False, max_value).prepare([RawImage("", None, content)])
    if skipped:
        raise InputError(skipped[0].cause)
    return images[0]


FILES = {
    "png": (png(RGB), RGB),
    "png, gray": (png(GRAY), GRAY),
    "png, alpha": (png(DEEP), RGB * (ALPHA / 65_535)),
    "png, gray and alpha": (png(DEEP[..., ::3]), GRAY * (ALPHA / 65_535)),
    "tiff": (tiff(RGB), RGB),
    "tiff, lzw": (tiff(RGB, compression="lzw", predictor=True, byteorder=">"), RGB),
    "tiff, planes": (tiff(np.moveaxis(RGB, 2, 0), planarconfig="separate"), RGB),
    "tiff, tiles": (tiff(RGB, tile=(16, 16), bigtiff=True), RGB),
    "tiff, floats": (tiff(RGB / np.float32(65_535)), RGB),
    "tiff, alpha": (tiff(DEEP, extrasamples=["unassalpha"]), RGB * (ALPHA / 65_535)),
    "tiff, multiplied alpha": (
        tiff(np.dstack([np.minimum(RGB, ALPHA), ALPHA]), extrasamples=["assocalpha"]),
        np.minimum(RGB, ALPHA),
    ),
    "tiff, spare channel": (tiff(DEEP, extrasamples=["unspecified"]), RGB),
    "white is zero": (tiff(~GRAY, "miniswhite"), GRAY),
    "white is zero, big-endian": (tiff(~GRAY, "miniswhite", byteorder=">"), GRAY),
    "white is zero, floats": (tiff(~GRAY / np.float32(65_535), "miniswhite"), GRAY),
    "white is zero, 8 bits": (tiff(~GRAY.astype("u1"), "miniswhite"), GRAY % 256 * 257),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_true_pixels(name):
    content, expected = FILES[name]
    np.testing.assert_allclose(read(content, expected.shape) * 65_535, expected, atol=1.01)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("pixels", [GRAY, GRAY / np.float32(65_535)], ids=["whole", "floats"])
def test_gray_pixels_are_the_same_under_a_compression_that_pillow_reads(pixels, orientation, order):
    options = {"byteorder": order, "extratags": [(274, "H", 1, orientation)]}
    plain, coded = (
        decode(tiff(pixels, "minisblack", compression=each, **options), (0, 0), None).pixels
        for each in (None, "lzw")
    )
    np.testing.assert_array_equal(coded, plain, strict=True)


def test_without_the_codecs_extra_a_file_is_read_or_the_extra_is_named(tmp_path):
    plain = {name: FILES[name][0] for name in ("png, gray", "tiff", "tiff, floats")}
    plain["deflate"] = tiff(RGB, compression="zlib", predictor=True)
    plain["gray lzw"] = tiff(GRAY, "minisblack", compression="lzw")
    coded = {name: FILES[name][0] for name in ("png", "png, gray and alpha", "tiff, lzw")}
    coded["predicted floats"] = tiff(RGB / np.float32(65_535), compression="zlib", predictor=True)
    for name, content in (plain | coded).items():
        (tmp_path / name).write_bytes(content)
    program = f"import sys; sys.modules['imagecodecs'] = None; {KETFLOW[-1]}"
    command = [sys.executable, "-c", program, "quanvolve", tmp_path, "--out", tmp_path / "out.npz"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 3 and result.stderr.count("'.[codecs]'") == len(coded)
    assert {each.split("/")[1] for each in np.load(tmp_path / "out.npz")["ids"]} == set(plain)


@pytest.mark.parametrize("black", [4095, 65_535])
def test_twelve_bits_with_white_at_zero_are_read_whichever_value_is_black(black):
    found = read(tiff(black - GRAY // 16, "miniswhite"), GRAY.shape, max_value=4095)
    np.testing.assert_allclose(found * 4095, GRAY // 16, atol=0.01)


def test_the_layer_turns_round_a_negative_that_pillow_has_opened():
    image = Image.open(io.BytesIO(FILES["white is zero"][0]))
    np.testing.assert_array_equal(
        Quanvolution().quantize(image), Quanvolution().quantize(GRAY)[..., 0]
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_files_are_turned_as_pillow_turns_them(orientation):
    content = png(GRAY, orientation)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))[..., None]
    tag = (ExifTags.Base.Orientation, "H", 1, orientation)
    for each in (content, tiff(GRAY, "minisblack", extratags=[tag])):
        np.testing.assert_allclose(read(each, expected.shape) * 65_535, expected, atol=0.01)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["png", "tiff", "tiff, lzw", "tiff, tiles"])
def test_a_damaged_file_gives_pixels_or_a_clear_error(name, capfd):
    whole, rng, refused = np.frombuffer(FILES[name][0], np.uint8), np.random.default_rng(0), 0
    for trial in range(80):
        damaged = whole[: rng.integers(1, len(whole)) if trial % 4 == 0 else None].copy()
        damaged[rng.integers(min(len(damaged), 400), size=2)] = rng.integers(256, size=2)
        try:
            assert read(damaged.tobytes(), RGB.shape).shape == RGB.shape
        except InputError:
            refused += 1
    assert refused >= 20
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("low", "high"), [(950, 1250), (0, 4096), (32_000, 34_000)])
def test_twelve_bits_in_sixteen_need_their_white_named(tmp_path, low, high):
    scans = np.random.default_rng(0).integers(low, high, (2, 8, 8), dtype=np.uint16)
    folder, out = write_folder(tmp_path / "in", scans, "ab"), tmp_path / "out.npz"
    with pytest.raises(InputError, match=f"from {scans.min()} to {scans.max()}.*--max-value"):
        run_sidecar(folder, out)
    with pytest.raises(InputError, match="set max_value"):
        Quanvolution().fit(scans)
    with pytest.warns(UserWarning, match="set max_value"):
        Quanvolution().transform(scans)
    _, output = run_sidecar(folder, out, max_value=high)
    np.testing.assert_array_equal(output["features"], Quanvolution(max_value=high).transform(scans))
    assert not np.allclose(*output["features"])


def test_images_within_one_level_are_refused_unless_there_are_more_levels():
    faint = np.random.default_rng(0).random((2, 6, 6)) / 60
    with pytest.raises(InputError, match="would hardly differ"):
        Quanvolution().fit(faint)
    assert Quanvolution(levels=1000).fit_transform(faint).std() > 0
