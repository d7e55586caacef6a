"""Files of several pages, and the limits on pictures, as clients meet them."""

import base64
import io

from PIL import Image

from tests.server.running import CHAT, user


def attached(kind, pages, size=(48, 48), **options):
    """As a file part that does not give its type."""
    page, file = Image.new("L", size), io.BytesIO()
    page.save(file, kind, save_all=True, append_images=[page] * (pages - 1), **options)
    return user([{"type": "file", "file": {"file_data": base64.b64encode(file.getvalue()).decode()}}])


def test_a_tiff_is_known_by_its_content(server):
    one, three, pdf = (
        server.chat(attached(kind, pages), image_tokens=70, max_tokens=0)["usage"]["prompt_tokens"]
        for kind, pages in [("TIFF", 1), ("TIFF", 3), ("PDF", 3)]
    )
    assert three == pdf == one + 2 * (64 + 2)


def test_a_picture_that_could_never_fit_the_memory_is_not_to_be_retried(serve):
    server = serve("--memory", "192M", "--context", 2048, model="demo")
    reply = server.send(CHAT, {"messages": attached("TIFF", 1, (6000, 6000), compression="packbits")})
    assert (reply.status, "--memory" in reply.text) == (413, True), reply.text
    assert server.chat(attached("TIFF", 1), max_tokens=1)["usage"]["completion_tokens"] == 1
