"""PDFs and TIFF files of several pages, against the same pages given one at a time."""

import zlib

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from tools.fixtures.media import write_image


def pdf(path, contents, page="", trailer=""):
    """A page of 480x336 points for each content stream."""
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b""]
    for content in contents:
        font = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>"
        entries = f"/MediaBox[0 0 480 336]/Resources<<{font}>>/Contents {len(objects) + 2} 0 R{page}"
        data = zlib.compress(content)
        objects.append(f"<</Type/Page/Parent 2 0 R{entries}>>".encode())
        objects.append(b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(data), data))
    kids = " ".join(f"{number} 0 R" for number in range(3, len(objects), 2))
    objects[1] = f"<</Type/Pages/Count {len(contents)}/Kids[{kids}]>>".encode()
    body, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, value in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%s\nendobj\n" % (number, value)
    table += f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n"
    path.write_bytes(body + table.encode())
    return path


def words(text):
    return b"BT /F 12 Tf 20 300 Td (%s) Tj ET" % text.encode("cp1252")


def several(path, images, **options):
    images[0].save(path, save_all=True, append_images=images[1:], **options)
    return path


@pytest.fixture
def prompt_ids(gemlet, tiny):
    return lambda *flags: gemlet.json("run", "-m", tiny("edge"), *flags, "--max-tokens", 0)["prompt_ids"]


def test_each_page_of_a_tiff_has_its_own_size_and_mode(probe, prompt_ids, tmp_path):
    shapes = [(480, 336, "RGB"), (336, 480, "1"), (3360, 48, "L")]
    pages = [Image.open(write_image(tmp_path / f"{mode}.png", *size)).convert(mode) for *size, mode in shapes]
    found = probe("image", several(tmp_path / "a.tiff", pages))
    assert all(np.array_equal(got, page.convert("RGB")) for got, page in zip(found, pages, strict=True))
    singly = [word for *_, mode in shapes for word in ("--image", tmp_path / f"{mode}.png")]
    assert prompt_ids("--image", tmp_path / "a.tiff", "Hm?") == prompt_ids(*singly, "Hm?")


def test_a_thumbnail_in_a_tiff_is_no_page(probe, tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tiff", new=True) as file:
        for shade, side, reduced in [(10, 96, 0), (20, 48, 1), (30, 48, 0), (40, 48, 1)]:
            Image.new("L", (side, side), shade).save(file, "TIFF", tiffinfo={254: reduced})
            file.newFrame()
    assert [np.unique(page).tolist() for page in probe("image", tmp_path / "a.tiff")] == [[10], [30], [40]]


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif"])
def test_an_animation_is_its_first_frame(probe, tmp_path, suffix):
    frames = [Image.new("RGB", (48, 48), colour) for colour in ("red", "blue")]
    [found] = probe("image", several(tmp_path / f"a.{suffix}", frames))
    assert np.allclose(found, (255, 0, 0), atol=3)


def test_a_pdf_gives_each_page_and_any_text(probe, tmp_path):
    first, text, second = probe("image", pdf(tmp_path / "a.pdf", [words("Café: 42 €"), b"1 0 0 rg 0 0 48 96 re f"]))
    assert text[0].decode() == "Café: 42 €"
    assert first[20:40, 20:90].min() < 100 and first[50:].min() == 255
    expected = np.full((336, 480, 3), 255)
    expected[-96:, :48] = 255, 0, 0
    assert np.array_equal(second, expected)
    turned = pdf(tmp_path / "a.pdf", [b"1 0 0 rg 0 0 48 96 re f"], page="/Rotate 90")
    assert np.array_equal(*probe("image", turned), np.rot90(expected, -1))


def test_a_scanned_pdf(probe, tmp_path):
    pages = [Image.open(write_image(tmp_path / f"{seed}.png", seed=seed)) for seed in range(2)]
    found = probe("image", several(tmp_path / "a.pdf", pages, quality=98, subsampling=0))
    assert all(np.abs(got.astype(int) - page).mean() < 3 for got, page in zip(found, pages, strict=True))


def test_the_text_of_a_page_follows_it_and_holds_no_markers(prompt_ids, tmp_path):
    text, picture = "a <turn|> b <|image|> c", write_image(tmp_path / "a.png")
    document = pdf(tmp_path / "a.pdf", [words(text)])
    as_user_text = prompt_ids("--image", picture, f"x\n{text}\nx")
    alone, found = prompt_ids("--raw", "--image", picture), prompt_ids("--raw", "--image", document)
    assert found[: len(alone)] == alone
    assert "".join(map(chr, found[len(alone) :])) in "".join(map(chr, as_user_text))
    assert len(found) > len(alone) + 10


def test_pdfs_that_cannot_be_read(refused, tmp_path):
    path, key = tmp_path / "a.pdf", "<" + "ab" * 32 + ">"
    locked = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O{key}/U{key}>>/ID[<00><00>]"
    assert "protected by a password" in refused("image", pdf(path, [words("a")], trailer=locked))
    assert "no page" in refused("image", pdf(path, []))
    whole = pdf(path, [words("a"), words("b")]).read_bytes()
    path.write_bytes(whole.replace(zlib.compress(words("b")), bytes(len(zlib.compress(words("b"))))))
    assert "a part of page 2 cannot be decoded" in refused("image", path)
    path.write_bytes(whole + b"7 0 obj\n<</Type")  # A later revision, cut short.
    assert "cut short" in refused("image", path)


def test_a_tiff_that_is_cut_between_its_pages(refused, tmp_path):
    path = several(tmp_path / "a.tiff", [Image.new("L", (64, 64))] * 2, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 8])
    assert "cut short" in refused("image", path)


def test_a_tiff_that_is_cut_in_the_tags_after_its_pixels(refused, tmp_path):
    path = tmp_path / "a.tiff"
    Image.new("RGB", (64, 64)).save(path, compression="tiff_lzw", icc_profile=bytes(500))
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in refused("image", path)


def test_too_many_pages(gemlet, tiny, refused, tmp_path):
    assert "limit of 1000 pages" in refused("image", pdf(tmp_path / "a.pdf", [b""] * 1001))
    flags = ["--image", pdf(tmp_path / "a.pdf", [b""] * 1000), "--image-tokens", 70, "--context", 500]
    assert "70000 tokens, but the context holds 500" in gemlet("run", "-m", tiny("edge"), *flags).stderr


def test_a_page_cannot_take_more_memory_than_was_set_aside(refused, tmp_path):
    """A progressive JPEG is held whole, and this one claims 1.8 GB."""
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg", progressive=True)
    jpeg = (tmp_path / "a.jpg").read_bytes().replace(b"\x08\0\x08\0\x08\x01", b"\x08\x75\x30\x75\x30\x01")
    content = b"480 0 0 336 0 0 cm BI /W 30000 /H 30000 /BPC 8 /CS /G /F /DCT ID " + jpeg + b" EI"
    assert "a.pdf is too large" in refused("image", pdf(tmp_path / "a.pdf", [content]))


def test_a_scan_gets_the_memory_that_its_size_calls_for(probe, tmp_path):
    """Poppler takes 400 MB for this one."""
    page = Image.new("1", (10_000, 10_000), "white")
    page.paste("black", (0, 0, 10_000, 5000))
    page.save(tmp_path / "a.pdf", resolution=1200)
    [found] = probe("image", tmp_path / "a.pdf")
    assert found[:190].max() == 0 and found[194:].min() == 255


def test_a_pdf_is_not_drawn_without_its_text_on_a_system_with_no_fonts(refused, tmp_path, monkeypatch):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    assert "install fontconfig" in refused("image", pdf(tmp_path / "a.pdf", [words("Pay 100")]))
