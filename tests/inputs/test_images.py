import io
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import estimator_kit as kit
from estimator_kit.inputs.formats.conversion import in_format
from estimator_kit.inputs.formats.decoders import tiff
from estimator_kit.inputs.formats.images import decode_image, decode_raster, page_count, read_image, read_raster
from estimator_kit.inputs.formats.pixel_survey import find_pixel_format, prepare_in_format
from estimator_kit.inputs.pixel_format import PixelFormat, Pixels

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]


def noise(*shape, seed=0, dtype="u1", low=0, high=256):
    return np.random.RandomState(seed).randint(low, high, shape).astype(dtype)


def as_tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def encoded(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def source_of(contents):
    return kit.Source(list(map(str, range(len(contents)))), lambda index: {"image": decode_image(contents[index], "x")})


def surveyed(contents, **options):
    pixels = find_pixel_format(source_of(contents), Pixels(**options))
    return pixels, [in_format(source_of(contents), pixels).read(index)["image"] for index in range(len(contents))]


@given(
    st.integers(0, 999),
    st.sampled_from(TYPES),
    st.integers(1, 14),
    st.integers(1, 3),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
            "tile": st.sampled_from([None, (16, 16)]),
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
        }
    ),
)
def test_any_tiff_gives_back_its_values(seed, dtype, bands, pages, planar, options):
    values = noise(pages, 19, 23, bands, seed=seed, dtype=dtype, low=-100, high=2000)
    stored = values[..., 0] if bands == 1 else np.moveaxis(values, 3, 1) if planar else values
    layout = None if bands == 1 else "separate" if planar else "contig"
    content = as_tiff(stored, photometric="minisblack", planarconfig=layout, metadata=None, **options)
    for page in range(pages):
        np.testing.assert_array_equal(decode_raster(content, "x", page).values, values[page])
    with pytest.raises(kit.UserError, match=f"no page {pages}"):
        decode_raster(content, "x", pages)


@given(
    st.sampled_from(
        [
            *[("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
            *[("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")],
            *[("JPEG", "L"), ("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGBA"), ("AVIF", "RGB")],
        ]
    ),
    st.integers(1, 8),
)
def test_ordinary_files_look_as_pillow_shows_them_on_white(kind_and_mode, orientation):
    values, exif = noise(10, 14, 4), Image.Exif()
    values[:6, :, 3], exif[274] = 255, orientation
    content = encoded(Image.fromarray(values).convert(kind_and_mode[1]), kind_and_mode[0], exif=exif)
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    np.testing.assert_array_equal(decode_image(content, "x"), np.asarray(expected), strict=True)


@given(st.sampled_from(["PNG", "JPEG", "TIFF", "AVIF", "WEBP", "GIF", "BMP"]), st.floats(0, 0.9))
def test_a_file_that_is_cut_short_is_refused_by_name(kind, fraction):
    content = encoded(Image.fromarray(noise(40, 40, 3)), kind)
    with pytest.raises(kit.UserError, match="Cannot decode cut.img"):
        decode_image(content[: int(fraction * len(content))], "cut.img")


def as_ppm(values):
    return b"P6\n# a comment\n%d %d\n65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes()


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("bands", [1, 3, 4])
def test_a_deep_avif_keeps_its_depth(bits, bands):
    values = noise(8, 12, bands, dtype="u2", high=2**bits)
    content = imagecodecs.avif_encode(values.squeeze(), level=100, bitspersample=bits, numthreads=1)
    np.testing.assert_allclose(decode_raster(content, "x").values, values * (65535 / (2**bits - 1)), atol=1)


@pytest.mark.parametrize("write", [imagecodecs.png_encode, as_tiff, as_ppm])
def test_16_bit_colour_keeps_its_low_byte(write):
    values = noise(9, 7, 3, dtype="u2", high=1024)
    np.testing.assert_array_equal(decode_raster(write(values), "x").values, values)


@pytest.mark.parametrize(
    ("axes", "options"),
    [("ZCYX", {"imagej": True}), ("ZCYX", {"ome": True}), ("CZYX", {"ome": True}), ("CZYX", {})],
)
def test_channels_that_are_stored_as_pages_are_bands(tmp_path, axes, options):
    values = noise(5, 2, 9, 11, dtype="u2")
    stored = values if axes == "ZCYX" else values.swapaxes(0, 1)
    tifffile.imwrite(path := f"{tmp_path}/a.tif", stored, metadata={"axes": axes}, **options)
    assert page_count(path) == 5
    np.testing.assert_array_equal(read_raster(path, 3).values, values[3].transpose(1, 2, 0))


def test_bands_that_tifffile_wrote_row_by_row_are_one_image(tmp_path):
    tifffile.imwrite(path := f"{tmp_path}/a.tif", values := noise(20, 24, 6, dtype="u2"))
    assert page_count(path) == 1
    np.testing.assert_array_equal(read_raster(path).values, values)


def test_overviews_are_no_pages_and_other_formats_are_not_opened(tmp_path):
    with tifffile.TiffWriter(path := f"{tmp_path}/a.tif") as writer:
        for level in (1, 2):
            writer.write(np.full((8, 8), level, "u1"), metadata=None)
            writer.write(np.zeros((4, 4), "u1"), subfiletype=1, metadata=None)
    assert page_count(path) == 2 and (read_image(path, 1) == 2).all()
    assert page_count(f"{tmp_path}/absent.png") == 1


def png_chunk(kind, body, checksum=None):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum or zlib.crc32(kind + body))


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"eXIf", b"\0\x08 no header"),
        png_chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(2**22))),
        png_chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(2**22))),
        png_chunk(b"tEXt", b"key\0value", checksum=1),
        png_chunk(b"pHYs", b"\0"),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
@pytest.mark.parametrize("position", [33, -12])
def test_bad_or_large_metadata_does_not_stop_a_png(chunk, position):
    content = encoded(Image.fromarray(values := noise(8, 8, 3)), "PNG")
    np.testing.assert_array_equal(decode_image(content[:position] + chunk + content[position:], "x"), values)


@pytest.mark.parametrize("segment", [b"", b"\xff\xe0\0\x07JFIF\0", b"\xff\xe2\0\x0eICC_PROFILE\0"])
def test_a_jpeg_with_odd_metadata_is_still_turned(segment):
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    content = encoded(Image.fromarray(noise(8, 16, 3)), "JPEG", exif=exif)
    assert decode_image(content[:2] + segment + content[2:], "x").shape == (16, 8, 3)


def declaring(**tags):
    buffer = io.BytesIO(as_tiff(noise(8, 8), compression="zlib"))
    with tifffile.TiffFile(buffer) as opened:
        for name, value in tags.items():
            opened.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (declaring(ImageWidth=20_000, ImageLength=20_000), "more than 160,000,000 pixels"),
        (declaring(SamplesPerPixel=5000), "5,000 bands"),
        (declaring(ImageWidth=9000, ImageLength=9000, SamplesPerPixel=100), "8,100,000,000 values"),
        (declaring(ImageWidth=9000, ImageLength=9000), "strips or tiles are missing"),
        (as_tiff(noise(8, 8, dtype="c8")), "complex64 values"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_takes_little_memory(content, cause):
    tracemalloc.start()
    with pytest.raises(kit.UserError, match=cause):
        decode_image(content, "x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


def test_too_many_pages_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "MAX_PAGES", 5)
    tifffile.imwrite(path := f"{tmp_path}/a.tif", noise(6, 20, 20))
    with pytest.raises(kit.UserError, match="more than 5 pages"):
        page_count(path)


def test_infrared_is_a_channel_even_in_a_blank_tile_and_opacity_is_not():
    tiles = [noise(8, 8, 4, seed=seed, high=200) for seed in range(3)] + [np.zeros((8, 8, 4), "u1")]
    np.testing.assert_array_equal(surveyed([as_tiff(tile) for tile in tiles])[1], tiles)
    cut_out = np.dstack([np.full((8, 8, 3), 7, "u1"), 255 * np.eye(8, dtype="u1")])
    np.testing.assert_array_equal(surveyed([as_tiff(cut_out)])[1][0][0, :2], [[7] * 3, [255] * 3])
    np.testing.assert_array_equal(surveyed([as_tiff(tiles[0])], bands=[3, 0])[1][0], tiles[0][..., [3, 0]])


def test_a_pngs_alpha_is_a_channel_or_opacity_where_that_is_clear_and_else_is_refused():
    def pngs(colours, alpha):
        return [imagecodecs.png_encode(np.dstack([colours, alpha]))] * 3

    colours, infrared = noise(20, 20, 3), noise(20, 20, seed=1, low=20, high=220)
    shape = np.tri(20, dtype="u1")
    np.testing.assert_array_equal(surveyed(pngs(colours, infrared))[1][0], np.dstack([colours, infrared]))
    for picture in [(colours, 255 * shape), (colours, 128 * shape), (0 * colours, infrared * shape)]:
        assert surveyed(pngs(*picture))[1][0][0, -1].tolist() == [255] * 3
    smoke = pngs(colours, infrared * shape)
    with pytest.raises(kit.UserError, match="data.pixels.alpha"):
        surveyed(smoke)
    assert [surveyed(smoke, alpha=alpha)[1][0].shape[2] for alpha in ("opacity", "band")] == [3, 4]
    assert in_format(source_of(pngs(colours, infrared)), PixelFormat(legacy=True)).read(0)["image"].shape[2] == 3


@given(st.integers(0, 999), st.sampled_from([("u2", 4, 0), ("u2", 16, 32768), ("i2", 8, -1000), ("f4", 0.001, -0.1)]))
def test_deep_images_span_0_to_255_by_one_range(seed, kind):
    dtype, gain, offset = kind
    levels = [noise(30, 30, seed=seed + index, dtype=float, high=256 if index % 2 else 99) for index in range(8)]
    levels[1][0, :2] = 0, 255
    images = surveyed([as_tiff((each * gain + offset).astype(dtype)) for each in levels])[1]
    np.testing.assert_allclose(np.array(images)[..., 0], levels, atol=0.01)


@pytest.mark.parametrize(
    ("dtype", "fill", "rows", "tags"),
    [
        ("f4", np.nan, 20, []),
        ("f4", -np.inf, 20, []),
        ("f4", -3.4e38, 20, []),
        ("i2", -9999, 20, []),
        ("u2", 65535, 20, []),
        ("u2", 1500, 20, [(42113, "s", 0, "1500")]),
        ("u2", 40000, 0, []),
    ],
)
def test_missing_and_hot_pixels_do_not_move_the_range(dtype, fill, rows, tags):
    images = [noise(40, 40, seed=seed, dtype=dtype, low=100, high=901) for seed in range(6)]
    for image in images:
        image[:rows], image[-1, -1] = fill, fill
    pixels, scaled = surveyed([as_tiff(image, extratags=tags) for image in [*images, np.full((40, 40), fill, dtype)]])
    assert pixels.range == [100, 900] and np.min(scaled) == 0 and np.max(scaled) == 255


@pytest.mark.parametrize(("suffix", "write"), [("png", imagecodecs.png_encode), ("tif", as_tiff), ("ppm", as_ppm)])
def test_one_deep_image_among_many_others_gives_the_range(tmp_path, suffix, write):
    for index in range(150):
        Image.fromarray(noise(4, 4)).save(tmp_path / f"{index}.png")
    (tmp_path / f"last.{suffix}").write_bytes(write(noise(20, 20, 3, dtype="u2", low=100, high=201)))
    data = kit.Data.model_validate({"class": "ImageFolders", "root": str(tmp_path), "holdout": 0})
    assert prepare_in_format(data).pixels.range == [100, 200]


def test_without_a_range_a_deep_image_is_refused_unless_it_fills_16_bits():
    dim, full = (noise(8, 8, dtype="u2", high=high) for high in (4096, 65536))
    source = in_format(source_of([as_tiff(dim), as_tiff(full)]), PixelFormat())
    with pytest.raises(kit.UserError, match=f"x is a deep image .* to {dim.max()}.*data.pixels.range"):
        source.read(0)
    np.testing.assert_allclose(source.read(1)["image"][..., 0], full / 257, atol=0.001)


def test_an_image_that_was_decoded_beforehand_is_scaled_too():
    kept = decode_image(as_tiff(np.arange(100, dtype="u2").reshape(10, 10)), "x")
    source = kit.Source(["a"], lambda index: {"image": kept})
    assert in_format(source, find_pixel_format(source, None)).read(0)["image"].max() == pytest.approx(255)


def test_a_run_that_saved_no_format_keeps_its_scale():
    grey, colour = noise(8, 8, dtype="u2", high=4096), noise(8, 8, 3, dtype="u2", high=65536)
    source = in_format(source_of([as_tiff(grey), as_tiff(colour), as_ppm(colour)]), PixelFormat(legacy=True))
    np.testing.assert_array_equal(source.read(0)["image"][..., 2], grey / np.float32(257), strict=True)
    np.testing.assert_array_equal(source.read(1)["image"], (colour >> 8).astype("u1"), strict=True)
    np.testing.assert_array_equal(source.read(2)["image"], np.round(colour / 257).astype("u1"), strict=True)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"colormap": np.arange(768).reshape(3, -1) % 256 * 257}]
)
def test_a_stack_is_read_from_a_url(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", values := noise(5, 20, 24), **options)
    assert page_count(url := f"file://{tmp_path}/a.tif") == 5
    np.testing.assert_array_equal(read_image(url, 3)[..., 0], values[3])
