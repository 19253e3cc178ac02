"""A picture file reaches the network as a viewer shows it."""

import numpy as np
import pillow_heif
import pytest
from picture_folders import noise, save
from PIL import ExifTags, Image, ImageCms
from torchvision import transforms

from nas.datasets import find_pictures, load_picture
from nas.datasets.pictures import preparation_for
from nas.errors import NasError

SIDE = 32
RED, GREEN, BLUE, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)
UPRIGHT = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(SIDE // 2, 0).repeat(SIDE // 2, 1)
RAMP = np.arange(SIDE * SIDE).reshape(SIDE, SIDE) // 4  # every shade from 0 to 255


@pytest.fixture(autouse=True)
def heif_writer():
    pillow_heif.register_heif_opener()


def seen(path, channels=3):
    return load_picture(path, preparation_for(channels, SIDE)).transpose(1, 2, 0).astype(int)


def quadrants(pixels):
    return pixels[SIDE // 4 :: SIDE // 2, SIDE // 4 :: SIDE // 2].astype(int)


def looks_upright(path):
    return np.abs(quadrants(seen(path)) - quadrants(UPRIGHT)).max() <= 12


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "tif", "webp", "ppm", "heic", "avif", "jp2"])
def test_common_formats(tmp_path, suffix):
    assert looks_upright(save(Image.fromarray(UPRIGHT), tmp_path / f"a.{suffix}"))


# How a camera stores the upright picture under each orientation of the EXIF standard.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
def test_orientation_is_applied_once(tmp_path, suffix):
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        oblong = Image.fromarray(stored.repeat(2, axis=1))
        assert looks_upright(save(oblong, tmp_path / f"a.{suffix}", exif=exif.tobytes())), orientation


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("metadata", [{"exif": b"Exif\0\0nonsense"}, {"icc_profile": b"nonsense"}])
def test_damaged_metadata_is_passed_over(tmp_path, suffix, metadata):
    assert looks_upright(save(Image.fromarray(UPRIGHT), tmp_path / f"a.{suffix}", **metadata))


@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "RGB"), ("png", "RGBA"), ("png", "P"), ("jpg", "RGB"), ("heic", "RGB")]
)
def test_colour_profile_is_applied(tmp_path, suffix, mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    stored = Image.fromarray(UPRIGHT[..., ::-1]).convert(mode)
    assert looks_upright(save(stored, tmp_path / f"a.{suffix}", icc_profile=red_for_blue))


@pytest.mark.parametrize(("suffix", "mode"), [("jpg", "CMYK"), ("tif", "CMYK"), ("tif", "LAB"), ("png", "P")])
def test_other_colour_spaces(tmp_path, suffix, mode):
    path = save(Image.new("RGB", (SIDE, SIDE), (204, 51, 51)).convert(mode), tmp_path / f"a.{suffix}")
    assert np.abs(seen(path) - (204, 51, 51)).max() <= 3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", (RAMP * 257).astype(np.uint16)),
        ("a.tif", (RAMP * 257).astype(np.uint16)),
        ("a.tif", (RAMP * 257).astype(">u2")),
        ("a.pgm", (RAMP * 257).astype(np.uint16)),
        ("a.tif", (RAMP / 255).astype(np.float32)),
        ("a.tif", (RAMP * 3.5 - 100).astype(np.float32)),
        ("a.tif", (RAMP * 100_000 - 5).astype(np.int32)),
    ],
)
def test_high_depth_images_without_value_range_are_scaled_as_in_a_viewer(tmp_path, name, values):
    assert np.array_equal(seen(save(Image.fromarray(values), tmp_path / name), 1)[..., 0], RAMP)


@pytest.mark.parametrize("value", [np.uint16(64 * 257), np.float32(64 / 255)])
def test_a_dark_deep_picture_stays_dark(tmp_path, value):
    assert (seen(save(Image.fromarray(np.full((4, 4), value)), tmp_path / "a.tif")) == 64).all()


def test_twelve_bit_pgm(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 32 32 4095\n" + np.rint(RAMP / 255 * 4095).astype(">u2").tobytes())
    assert np.array_equal(seen(tmp_path / "a.pgm", 1)[..., 0], RAMP)


def test_deep_tiff_whose_zero_is_white(tmp_path):
    negative = Image.fromarray(((255 - RAMP) * 257).astype(np.uint16))
    path = save(negative, tmp_path / "a.tif", tiffinfo={ExifTags.Base.PhotometricInterpretation: 0})
    assert np.array_equal(seen(path, 1)[..., 0], RAMP)


def test_missing_values_are_black(tmp_path):
    values = np.where(RAMP == 7, np.nan, RAMP / 255).astype(np.float32)
    assert np.array_equal(seen(save(Image.fromarray(values), tmp_path / "a.tif"), 1)[..., 0], RAMP * (RAMP != 7))


def test_transparency_shows_white_however_it_is_stored(tmp_path):
    hole = RAMP < 100

    def two_colours(outside, inside, dtype=np.uint8):
        return Image.fromarray(np.array([outside, inside], dtype)[hole.astype(int)])

    palette = two_colours(0, 1)
    palette.putpalette([*BLACK, *GREEN])
    paths = [
        save(palette, tmp_path / "palette.png", transparency=1),
        save(palette, tmp_path / "palette.gif", transparency=1),
        save(two_colours((*BLACK, 255), (*GREEN, 0)), tmp_path / "hides-green.png"),
        save(two_colours((*BLACK, 255), (*RED, 0)), tmp_path / "hides-red.png"),
        save(two_colours(BLACK, RED), tmp_path / "keyed.png", transparency=RED),
        save(two_colours((0, 255), (90, 0)), tmp_path / "grey.png"),
        save(two_colours(0, 9000, np.uint16), tmp_path / "deep.png", transparency=9000),
    ]
    for path in paths:
        assert (seen(path) == 255 * hole[..., None]).all(), path.name


def test_partial_transparency_is_blended(tmp_path):
    assert (seen(save(Image.new("RGBA", (4, 4), (*RED, 51)), tmp_path / "a.png")) == (255, 204, 204)).all()


@pytest.mark.parametrize("suffix", ["gif", "tif", "png", "webp", "mpo", "heic"])
def test_first_frame_of_several(tmp_path, suffix):
    later = Image.new("RGB", (SIDE, SIDE), BLACK)
    assert looks_upright(save(Image.fromarray(UPRIGHT), tmp_path / f"a.{suffix}", save_all=True, append_images=[later]))


def test_a_large_jpeg_decoded_at_reduced_scale_looks_the_same(tmp_path):
    path = save(noise(0).resize((2800, 2100), Image.Resampling.BICUBIC), tmp_path / "a.jpg")
    assert np.abs(seen(path) - np.asarray(Image.open(path).resize((SIDE, SIDE), Image.Resampling.BILINEAR))).max() <= 3


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 80), (1, 300)])
def test_large_inputs_are_cut_as_torchvision_cuts_them(tmp_path, size):
    picture = noise(size, size)
    expected = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])(picture)
    pixels = load_picture(save(picture, tmp_path / "a.png"), preparation_for(3, 224))
    assert np.abs(pixels.transpose(1, 2, 0).astype(int) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "webp", "heic", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_named(tmp_path, suffix, kept):
    path = save(noise(0, (100, 100)), tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(NasError, match=rf"^Cannot read .*cut\.{suffix}: [^\n]+$"):
        seen(path)


def test_pictures_are_found_whatever_they_are_called(tmp_path):
    names = ["a.JPG", "b.Jpeg", "c.PNG", "d.pgm", "deep/er/e.heic"]
    for name in [*names, ".hidden.png", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "@eaDir/a.png"]:
        save(noise(name), tmp_path / name)
    save(noise(0), tmp_path / "no suffix", format="JPEG")
    (tmp_path / "notes.txt").write_text("BMW, P1 and others")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert find_pictures([tmp_path]) == [tmp_path / name for name in [*names, "no suffix"]]
    with pytest.raises(NasError, match="absent"):
        find_pictures([tmp_path / "absent"])
