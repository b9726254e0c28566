import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import byoc
from byoc.errors import InputError
from byoc.inputs import Pixels, read_samples, top_classes
from byoc.ir import Graph, Quantization, TensorType, Value

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


def with_palette(pixels):
    image = Image.frombytes("P", pixels.shape[1::-1], bytes(range(pixels.size // 3)))
    image.putpalette(pixels.tobytes())
    return image


def read(path, dtype="uint8", shape=(1, 6, 8, 3), quant=None, pixels=None):
    value = Value(TensorType(dtype, shape, quant), "image")
    return read_samples(Graph((value,), (), (value,)), [path], pixels)[0]


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("a.bmp", Image.fromarray(PIXELS), PIXELS),
        ("a.WEBP", Image.fromarray(PIXELS), PIXELS),
        ("opaque.png", Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        ("palette.png", with_palette(PIXELS), PIXELS),
        ("inks.tif", Image.fromarray(PIXELS).convert("CMYK"), PIXELS),
        ("grey.png", Image.fromarray(GREY[..., 0]), GREY),
        ("grey_alpha.png", Image.fromarray(GREY[..., 0]).convert("LA"), GREY),
        ("wide.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("wide.pgm", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("wide.tif", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("clear.png", Image.new("RGBA", (8, 6), (9, 9, 9, 0)), np.full_like(PIXELS, 255)),
    ],
)
def test_every_way_to_save_a_photo_gives_its_pixels(tmp_path, name, image, expected):
    image.save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read(tmp_path / name).arrays[0], expected[None], strict=True)


def test_cmyk_jpeg_keeps_its_colour(tmp_path):
    Image.new("RGB", (30, 30), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(read(tmp_path / "a.jpg").arrays[0][0, 3, 3], [200, 40, 90], atol=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_undone(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as saved:
        upright = np.asarray(ImageOps.exif_transpose(saved))
    np.testing.assert_array_equal(read(tmp_path / name, shape=upright.shape).arrays[0], upright)


def test_a_malformed_exif_tag_does_not_stop_the_rotation(tmp_path):
    # Orientation 6, and a resolution unit that is text.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x0128, 2, 3, b"cm", 0)
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    np.testing.assert_array_equal(read(tmp_path / "a.png").arrays[0][0], PIXELS)


def test_layouts(photo):
    np.testing.assert_array_equal(read(photo, shape=(2, 3, 6, 8)).arrays[0][1], PIXELS.transpose(2, 0, 1))
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    np.testing.assert_array_equal(read(photo, shape=(1, 6, 8)).arrays[0][0], grey)
    np.testing.assert_array_equal(read(photo, shape=(1, 6, 8, 1)).arrays[0][0, ..., 0], grey)
    assert "resized from 8x6 to 5x4" in read(photo, shape=(1, 4, 5, 3)).notes
    with pytest.raises(InputError, match=r"takes uint8 \[1, 640\], which is no grey or colour photo"):
        read(photo, shape=(1, 640))


@pytest.mark.parametrize(
    ("dtype", "quant", "shown"),
    [
        ("uint8", Quantization(1 / 128, 128), "-1..1"),
        ("uint8", Quantization(2 / 255, 127), "-1..1"),
        ("int8", Quantization(1 / 255, -128), "0..1"),
        ("int8", Quantization(1, -128), "0..255"),
    ],
)
def test_a_quantized_input_with_a_usual_range_gets_the_bytes_themselves(photo, dtype, quant, shown):
    sample = read(photo, dtype, quant=quant)
    np.testing.assert_array_equal(sample.arrays[0][0], PIXELS.astype(int) + np.iinfo(dtype).min)
    assert sample.notes == (f"pixels scaled to {shown}, as the input's range implies",)


def test_a_pytorch_range_gets_imagenet_scaling(photo):
    real = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    stored = read(photo, "int8", quant=Quantization(0.01866, -14)).arrays[0][0]
    np.testing.assert_allclose((stored + 14.0) * 0.01866, real, atol=0.02)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ("0..1", PIXELS / 255),
        ("-2..2", PIXELS / 63.75 - 2),
        ("1,2,3/4", (PIXELS - [1.0, 2, 3]) / 4),
        ("caffe", PIXELS[..., ::-1] - [103.939, 116.779, 123.68]),
    ],
)
def test_scaling_can_be_set(photo, pixels, expected):
    np.testing.assert_allclose(read(photo, "float32", pixels=pixels).arrays[0][0], expected, atol=1e-5)


def test_scaling_comes_from_metadata(photo):
    value = Value(TensorType("float32", (1, 6, 8, 3)))
    graph = Graph((value,), (), (value,), metadata={"pixels": [{"mean": [10], "std": [2]}]})
    np.testing.assert_array_equal(read_samples(graph, [photo])[0].arrays[0][0], (PIXELS - 10.0) / 2)


@pytest.mark.parametrize(("dtype", "quant"), [("float32", None), ("int8", Quantization(0.58, 83))])
def test_an_open_scaling_is_asked_for(photo, dtype, quant):
    with pytest.raises(InputError, match=r"does not say how .* pass --pixels"):
        read(photo, dtype, quant=quant)


@pytest.mark.parametrize(("scale", "pixels"), [(1 / 255, "0..255"), (1, "0..1"), (1 / 255, "-1..1")])
def test_a_scaling_that_would_wipe_out_the_photo_is_refused(photo, scale, pixels):
    with pytest.raises(InputError, match="do not fit input"):
        read(photo, quant=Quantization(scale), pixels=pixels)


@pytest.mark.parametrize("text", ["1..1", "auto", "1/0", "1,2/3", "nan/1", "1..2..3"])
def test_a_bad_scaling_is_refused(text):
    with pytest.raises(InputError, match=r"is no pixel scaling; give 0\.\.255"):
        Pixels.parse(text)


def test_bad_photos_are_refused(photo, tmp_path):
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:100])
    (tmp_path / "page.jpg").write_text("<html>")
    Image.new("F", (4, 4)).save(tmp_path / "depth.tif")
    messages = {"cut.png": "truncated", "page.jpg": "is no JPEG", "depth.tif": "32-bit", "no.png": "No such"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize("greatest", [1, 255, 65535, 2**31 - 1])
def test_a_32_bit_tiff_is_refused_whatever_its_levels(tmp_path, greatest):
    Image.fromarray(np.int32([[0, greatest]])).save(tmp_path / "levels.tif")
    with pytest.raises(InputError, match="32-bit pixels of no set range"):
        read(tmp_path / "levels.tif")


def test_white_is_white_in_a_12_bit_tiff(tmp_path):
    Image.new("I;16", (8, 6), 0xFFFF).save(path := tmp_path / "white.tif")
    bits_per_sample = b"\x02\x01\x03\x00\x01\x00\x00\x00"
    path.write_bytes(path.read_bytes().replace(bits_per_sample + b"\x10", bits_per_sample + b"\x0c"))
    with Image.open(path) as photo:
        assert photo.getpixel((0, 0)) == 4095
    assert (read(path).arrays[0] == 255).all()


def test_the_elephant_needs_no_option(shared_data):
    graph = byoc.load(shared_data / "models/mobilenet_v1_1.0_224_quant.tflite")
    (sample,) = read_samples(graph, [shared_data / "images/elephant-299.jpg"])
    (scores,) = byoc.interpret(graph, *sample.arrays)
    assert top_classes(scores, graph.outputs[0].type)[0][0].index == 387
