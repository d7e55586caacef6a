"""Ordinary-looking requests that take a great deal of memory. Each is a path and a body."""

import base64
import io
import random
import subprocess
import wave

from PIL import Image

from tests.server.running import CHAT, user
from tools.fixtures.media import FFMPEG


def chat(content="hi", **options):
    return CHAT, {"messages": user(content), "max_tokens": 4} | options


def data_url(kind, data):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def picture_part(image, kind="PNG", detail="low", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return {
        "type": "image_url",
        "image_url": {"url": data_url(f"image/{kind.lower()}", file.getvalue()), "detail": detail},
    }


def photo_part(seed, megabytes):
    """Noise, as a JPEG file of about this size."""
    side = int((megabytes * 1e6 / 1.17) ** 0.5)
    return picture_part(
        Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side)), "JPEG", quality=95
    )


def wav(seconds, rate=16000, channels=1):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        sound.writeframes(bytes(2 * channels * int(seconds * rate)))
    return file.getvalue()


def sound_part(data):
    return {"type": "audio_url", "audio_url": {"url": data_url("audio/wav", data)}}


def video_part(folder, size, frames, references=1):
    path = folder / f"{size}.mp4"
    source = ["-f", "lavfi", "-i", f"color=red:s={size}:r=10", "-frames:v", str(frames), "-pix_fmt", "yuv420p"]
    subprocess.run(
        [*FFMPEG, *source, "-c:v", "libx264", "-preset", "ultrafast", "-refs", str(references), path], check=True
    )
    return {"type": "video_url", "video_url": {"url": data_url("video/mp4", path.read_bytes())}}


def small_file_of_many_pixels(shade):
    return chat([picture_part(Image.new("RGB", (64, 64), (shade, 0, 0)), detail="original")])


def tools_with_refs(count):
    """Each tool is 2 KB, and 256 KB once its references are followed."""

    def fan(target):
        return {"type": "object", "properties": {f"p{i}": {"$ref": f"#/$defs/{target}"} for i in range(16)}}

    schema = {"$defs": {"a": {"type": "string", "description": "word " * 200}, "b": fan("a")}, **fan("b")}
    return chat(tools=[{"type": "function", "function": {"name": f"t{i}", "parameters": schema}} for i in range(count)])


def with_schema(schema, **options):
    return chat(response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}, **options)


def multiplying_schema(choices, **options):
    def one(key, kind):
        return {"properties": {key: {"type": kind}}, "required": [key]}

    return with_schema(
        {"allOf": [{"anyOf": [one(f"a{i}", "string"), one(f"b{i}", "integer")]} for i in range(choices)]}, **options
    )


def many_logprobs(samples, tokens, **options):
    return chat(n=samples, max_tokens=tokens, logit_bias={"400": 100}, logprobs=True, top_logprobs=20, **options)
