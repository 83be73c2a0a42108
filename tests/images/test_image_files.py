import numpy as np
import pytest
from PIL import Image

import keras_fairpre as kf
from keras_fairpre.images.pixels import infer_shape, stack_images
from keras_fairpre.io.image_manifest import ImageManifest

PIXELS = np.repeat(np.array([[255, 255], [60, 60], [0, 180]], "uint8"), 16, 0).repeat(16, 1)
IMAGE = Image.fromarray(PIXELS)


def save_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: rotate 90 degrees clockwise
    IMAGE.rotate(90, expand=True).save(path, exif=exif, quality=98)


def save_transparent(path):
    is_transparent = PIXELS == 255
    Image.fromarray(
        np.dstack([PIXELS * ~is_transparent] * 3 + [255 * ~is_transparent]).astype("uint8")
    ).save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", IMAGE.save),
        ("turned.jpg", save_rotated),
        ("alpha.png", save_transparent),
        ("palette.gif", lambda path: IMAGE.convert("P").save(path)),
        ("print.jpg", lambda path: IMAGE.convert("CMYK").save(path, quality=98)),
        ("deep.png", lambda path: Image.fromarray(PIXELS.astype("uint16") * 257).save(path)),
        ("large.webp", lambda path: IMAGE.resize((320, 480), 0).save(path, lossless=True)),
    ],
)
def test_image_formats_decode_to_the_same_pixels(tmp_path, name, save):
    save(tmp_path / name)
    pixels = stack_images([tmp_path / name], (48, 32, 3))[0]
    assert np.abs(pixels - PIXELS[..., None].astype(int)).mean() < 3


def test_default_shape_downscales_files_but_not_arrays():
    large = np.zeros((2, 256, 128, 4), "uint8")
    assert infer_shape(large, []) == (256, 128, 3)
    assert infer_shape(list(large), []) == (128, 64, 3)
    assert infer_shape(large[..., 0], [32, 32]) == (32, 32, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.png\n../a.png", "is not inside"),
        ("b.png", "No column names files"),
    ],
)
def test_manifest_rejects_external_and_missing_files(tmp_path, rows, message):
    IMAGE.save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("file,y\n" + "".join(f"{row},1\n" for row in rows.split()))
    with pytest.raises(kf.InputError, match=message):
        ImageManifest(tmp_path / "labels.csv").get_output_names()


def test_directory_manifest_lists_only_images(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("deep/b.JPG", "a.png"):
        IMAGE.save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not an image")
    assert list(ImageManifest(tmp_path).table["image"]) == ["a.png", "deep/b.JPG"]
