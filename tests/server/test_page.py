"""The chat page in headless Chromium. Set GEMLET_SCREENSHOTS to a folder to keep pictures of it."""

import base64
import io
import json
import os
import random
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.server.running import CHAT, user, wait_until
from tests.support.browser import find_browser
from tests.support.chat_page import chat_page
from tools.demo.exam import make_cases
from tools.fixtures.media import write_video

pytestmark = pytest.mark.slow

HOSTILE = '<img src="x" onerror="document.title=1"> <b>x</b>'
MICROPHONE_HZ = 700

CODE = """\
def roots(a, b, c):
\td = cmath.sqrt(b**2 - 4*a*c)  # May be complex.
\treturn (-b + d) / (2*a), (-b - d) / (2*a)"""
SAMPLE = rf"""For $ax^2 + bx + c = 0$, the **discriminant** $\Delta = b^2 - 4ac$ decides:

$$
x = \frac{{-b \pm \sqrt{{\Delta}}}}{{2a}}
$$

| Discriminant | Roots | Example |
|---|---|---|
| $\Delta > 0$ | two real | $x^2 - 1$ |
| $\Delta = 0$ | one real | $x^2 - 2x + 1$ |
| $\Delta < 0$ | two complex | $x^2 + 1$ |

```python
{CODE}
```"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (found := find_browser()):
        pytest.skip("needs chromium and chromedriver")
    heard = tmp_path_factory.mktemp("microphone") / "tone.wav"
    with wave.open(str(heard), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes((12000 * np.sin(2 * np.pi * MICROPHONE_HZ * np.arange(48000) / 48000)).astype("<i2").tobytes())
    with chat_page(found, "--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={heard}") as opened:
        yield opened


def rendered(page, *histories):
    """For each list of texts, the HTML that the last gives after the others have been shown. Maths is given as TeX."""
    script = """
        const { renderMarkdown } = await import("./markdown.js");
        return arguments[0].map((texts) => {
            const box = document.createElement("div");
            for (const text of texts) renderMarkdown(box, text);
            for (const tex of box.querySelectorAll("annotation")) {
                tex.closest(".maths").replaceWith(`{${tex.closest(".display") ? "display " : ""}${tex.textContent}}`);
            }
            for (const bar of box.querySelectorAll(".bar")) bar.remove();
            return box.innerHTML;
        });"""
    return page.run(script, histories)


def test_markdown(page, demo):
    unchanged = [
        *["a*b + c*d", "x**2 + y**2", "f(x)*g(x) - (a+b)*(c+d)", "2 * 3 * 4 a_b_c __init__", "5~10 or 20~30"],
        *["$5 or $10", "$5-$10", "$HOME/$USER", "[a](javascript:alert(1))", "[a](/metrics)", r"C:\Users"],
    ]
    link = 'href="{0}" title="{0}" target="_blank" rel="noopener noreferrer"'.format
    cases = {text: f"<p>{text}</p>" for text in unchanged} | {
        "# A *b*\n**c `d*<` ~~e~~**": "<h1>A <em>b</em></h1><p><strong>c <code>d*&lt;</code> <del>e</del></strong></p>",
        "**2*3 = 6** 是**重点**": "<p><strong>2*3 = 6</strong> 是<strong>重点</strong></p>",
        "2. a\n   * b\n3. c": '<ol start="2"><li>a<ul><li>b</li></ul></li><li>c</li></ol>',
        "- [x] a": '<ul><li><input type="checkbox" disabled="" checked="">a</li></ul>',
        "> a\n\n---": "<blockquote><p>a</p></blockquote><hr>",
        "|a|\n|-:|\n|b<br>c|": '<table><tr><th class="right">a</th></tr><tr><td class="right">b<br>c</td></tr></table>',
        "```\n\t<i>*a* &amp;": '<div class="code"><pre><code>\t&lt;i&gt;*a* &amp;amp;</code></pre></div>',
        '```c\n"<"': '<div class="code"><pre><code><span class="hljs-string">"&lt;"</span></code></pre></div>',
        "| $|x|$ `a|b` |\n|-|": '<table><tr><th class="left">{|x|} <code>a|b</code></th></tr></table>',
        "$ x^2 $ for $ 5 or $ 6": "<p>{x^2} for $ 5 or $ 6</p>",
        r"\*a\* &copy; `&copy;` R&D": "<p>*a* © <code>&amp;copy;</code> R&amp;D</p>",
        "p = &params; &notin; &nvlt;": "<p>p = &amp;params; ∉ &lt;\u20d2</p>",
        "<script>\n*a*</script>": "<p>&lt;script&gt;\n<em>a</em>&lt;/script&gt;</p>",
        "![a](https://site.example/x)": f"<p><a {link('https://site.example/x')}>a</a></p>",
        "https://a.example/?a&b": f"<p><a {link('https://a.example/?a&amp;b')}>https://a.example/?a&amp;b</a></p>",
        r"$a_1*b_2*c$, \(\vec x\) and `$y$`": r"<p>{a_1*b_2*c}, {\vec x} and <code>$y$</code></p>",
        "So\n$$\na\n=\n- b\n$$\nand \\[c\\]": "<p>So</p>{display \na\n=\n- b\n}<p>and {display c}</p>",
        r"$\nothing$": r'<p><span class="maths">$\nothing$</span></p>',
        r"$\edef\a{\a\a}\a$": r'<p><span class="maths">$\edef\a{\a\a}\a$</span></p>',
    }
    page.open(demo)
    assert dict(zip(cases, rendered(page, *([text] for text in cases)), strict=True)) == cases
    assert rendered(page, *([text[:size] for size in range(len(text) + 1)] for text in cases)) == list(cases.values())
    assert all("end" in html for html in rendered(page, ["> " * 5000 + "end"], ["*a " * 5000 + "end"]))
    assert page.errors() == []


def test_no_text_becomes_markup(page, demo):
    pieces = [
        *["<img src=x>", "<script>", "</textarea>", "<a href=x>", "<style>", "&lt;img&gt;", "<", ">", '"', " ", "\n"],
        *[
            "$",
            "$$",
            "*",
            "`",
            "\n```html\n",
            "[",
            "](",
            ")",
            "![",
            "|",
            "\n|-|\n",
            "javascript:x",
            "https://a.example",
        ],
        *[r"$\href{javascript:x}{y}$", r"$\includegraphics{x}$", r"$\htmlId{send}{x}$", " onclick=x ", "\n\n"],
    ]
    rng = random.Random(1)
    script = """
        const { renderMarkdown } = await import("./markdown.js");
        return arguments[0].filter((text) => {
            const box = document.createElement("div");
            renderMarkdown(box, text);
            return box.querySelector("img, script, style, textarea, [id], [src], [onclick], [href]:not([href^=https])");
        });"""
    assert page.open(demo).run(script, ["".join(rng.choices(pieces, k=12)) for _ in range(300)]) == []

    page.keep_chat(HOSTILE, HOSTILE)
    page.reload()
    page.expect("#chats a, .user p, .answer", [HOSTILE] * 3)
    assert page.driver.title == "gemlet" and page.errors() == []


def test_without_its_libraries_the_page_shows_plain_text(page, demo):
    page.driver.execute_cdp_cmd("Network.enable", {})
    page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["*/lib/*"]})
    try:
        page.open(demo).keep_chat("Why?", SAMPLE)
        page.ask("Repeat: plain")
        assert page.texts(".answer")[0] == SAMPLE and len(page.texts(".status")) == 2
    finally:
        page.driver.execute_cdp_cmd("Network.disable", {})


def test_chats_are_kept_searched_exported_and_deleted(page, demo, tmp_path):
    [picture] = make_cases("picture", 1, tmp_path)
    page.open(demo).give("paste", picture.image, "image/png")
    page.ask("What is this?")
    page.click("#new")
    page.click("#think")
    page.ask("Repeat: green tea")
    page.find("#text").send_keys("half a thought")

    page.reload()
    page.expect("#chats a", ["Repeat: green tea", "What is this?"])
    assert page.texts(".reasoning, .answer") == ["I will repeat the text.", "green tea"]
    assert page.find("#think").is_selected() and page.find("#text").get_property("value") == "half a thought"
    assert not page.find(".reasoning").is_displayed()
    page.click("summary")
    assert page.find(".reasoning").is_displayed()
    saved = page.downloaded("#export-markdown", tmp_path / "markdown")
    assert saved.name == "Repeat green tea.md"
    assert saved.read_text() == "## You\n\nRepeat: green tea\n\n## demo\n\n> I will repeat the text.\n\ngreen tea\n"

    for query, titles in [("coffee", []), ("TÉA gre", ["Repeat: green tea"]), (picture.reply, ["What is this?"])]:
        page.type("#search", query)
        page.expect("#chats a", titles)
    page.click("#chats a")
    page.expect(".answer", [picture.reply])
    wait_until(lambda: page.find(".user img").get_property("naturalWidth") == Image.open(picture.image).width)
    *question, answer = json.loads(page.downloaded("#export-json", tmp_path / "json").read_text())["messages"]
    assert demo.chat(question, max_tokens=50)["choices"][0]["message"]["content"] == answer["content"] == picture.reply

    page.click("#delete")
    page.driver.switch_to.alert.dismiss()
    page.click("#delete")
    page.driver.switch_to.alert.accept()
    page.expect("#chats a, article", [])
    page.reload()
    page.expect("#chats a", ["Repeat: green tea"])
    assert page.errors() == []


def test_editing_and_regenerating_keep_the_earlier_versions(page, demo):
    page.open(demo).ask("Repeat: one")
    page.ask("Repeat: two")
    page.click(".edit")
    with page.answering():
        page.type(".editor textarea", "Repeat: three\n")
    assert page.texts(".answer") == ["three"] and page.requests[-1]["messages"] == user("Repeat: three")
    page.configure(max_tokens=3)
    with page.answering():
        page.click(".regenerate")
    assert page.requests[-1]["messages"] == user("Repeat: three") and "cut short" in page.find(".status").text
    assert "tokens/s" in page.find("#speed").text and "MiB" in page.find("#memory").text

    page.reload()
    assert page.texts(".answer, .versions") == ["‹2/2›", "thr", "‹2/2›"]
    page.click(".assistant .previous")
    assert page.copied(".assistant .copy") == "three"
    page.click(".user .previous")
    page.reload()
    assert page.texts(".answer") == ["one", "two"] and page.find("#max-tokens").get_property("value") == "3"
    # A page that is served to another machine without TLS has no navigator.clipboard.
    page.run("window.realClipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    assert page.copied(".user .copy") == "Repeat: one"


def test_two_tabs_share_their_chats(page, demo):
    page.open(demo).ask("Repeat: one")
    first, url = page.driver.current_window_handle, page.driver.current_url
    page.driver.switch_to.new_window()
    page.visit(url).find("#text").send_keys("Repeat: two\n")
    page.expect(".answer", ["one", "two"])
    wait_until(page.find("#send").is_displayed)
    page.driver.close()
    page.driver.switch_to.window(first)
    page.expect(".answer", ["one", "two"])


def test_an_answer_goes_on_behind_another_chat_and_outlasts_a_reload(page, serve):
    server = serve()
    page.open(server).configure(temperature=0)
    page.find("#text").send_keys(HOSTILE + "\n")
    wait_until(lambda: any(page.texts(".answer")))
    page.click("#new")
    assert page.find("#send").is_displayed()
    page.driver.back()
    wait_until(page.find("#stop").is_displayed)
    page.click("#stop")
    wait_until(lambda: page.texts(".status") == ["Stopped"] and server.metric("requests_total", status="499") == 1)
    wait_until(page.find("#send").is_displayed)
    stopped = page.texts(".answer")

    page.click(".regenerate")
    wait_until(lambda: page.texts(".status") == ["Writing…"])
    page.reload()
    assert page.texts(".status, .error") == ["Unfinished"]
    page.click(".assistant .previous")
    assert page.texts(".answer") == stopped


def test_the_picker_chooses_the_model_and_each_chat_remembers_it(page, serve, tiny, tiny_embedding):
    server = serve(
        "--add", f"noise={tiny('edge')}", "--add", f"vectors={tiny_embedding}", "--context", 512, model="demo"
    )
    assert page.open(server).texts("#model option") == ["demo", "noise"]
    page.configure(max_tokens=4, temperature=0)
    page.ask("Repeat: toy")
    assert page.texts(".answer") == ["toy"]
    page.click("#model option[value=noise]")
    with page.answering():
        page.click(".regenerate")
    expected = server.chat(user("Repeat: toy"), model="noise", max_tokens=4)["choices"][0]["message"]["content"]
    page.reload()
    assert page.copied(".assistant .copy") == expected != "toy"
    assert page.find("#model").get_property("value") == "noise"


def test_a_key_is_asked_for_and_a_refused_message_comes_back(page, serve, tmp_path):
    server = serve("--api-key", "sesame")
    assert "API key" in page.open(server).find("#notice").text
    page.configure(key="sesame", max_tokens=3)
    wait_until(lambda: page.texts("#model option"))

    (junk := tmp_path / "junk.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    page.give("drop", junk, "image/png")
    page.ask("Look")
    wait_until(lambda: page.find("#notice").text)
    assert page.find("#text").get_property("value") == "Look"
    page.expect("#chats a, article", [])
    page.click("#attachments button")
    page.ask("")
    assert "3 tokens" in page.find(".status").text and f"200 {CHAT}" in server.log


def test_the_model_gets_each_kind_of_file_before_and_after_a_reload(page, demo, tmp_path):
    [tone] = make_cases("tone", 1, tmp_path)
    page.open(demo).give("drop", tone.wav, "audio/wav")
    page.ask("Does the tone rise or fall?")
    assert page.texts(".answer") == [tone.reply]

    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "main.ts").write_text("let café = 1;\n")  # The browser calls it video/mp2t.
    (folder / "notes.txt").write_text("from Notepad\r\n", "utf-16")
    (folder / "empty.txt").touch()
    Image.new("RGB", (48, 48)).save(folder / "page.pdf")
    write_video(folder / "video.mkv", frames=1)
    page.click("#new")
    page.configure(max_tokens=1)
    page.choose_files(*sorted(folder.iterdir()))
    page.expect(
        "#attachments button, #notice", ["empty.txt is empty.", "main.ts", "notes.txt", "page.pdf", "video.mkv"]
    )
    shutil.rmtree(folder)
    page.ask("Read these.")
    [before] = page.requests[-1]["messages"]
    assert "prompt" in page.find(".status").text

    page.reload()
    with page.answering():
        page.click(".regenerate")
    assert page.requests[-1]["messages"] == [before]
    prompt = demo.post("/detokenize", tokens=demo.post("/tokenize", messages=[before])["tokens"])["content"]
    assert "File main.ts:\n\nlet café = 1;\n" in prompt and "File notes.txt:\n\nfrom Notepad\n" in prompt
    assert "File page.pdf:" in prompt and "<|image|>" in prompt and "<|video|>" in prompt


def test_the_microphone(page, demo):
    page.open(demo).click("#record")
    wait_until(lambda: page.find("#record").text not in ("Record", "Done 0:00"))
    page.click("#record")
    page.expect("#attachments button", ["recording.wav"])
    page.ask("Does the tone rise or fall?")
    url = page.requests[-1]["messages"][0]["content"][0]["audio_url"]["url"]
    with wave.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as file:
        assert file.getparams()[:3] == (1, 2, 16000)
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    assert abs(np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples) - MICROPHONE_HZ) < 10
    page.reload()
    assert page.texts(".answer")[0].startswith("The tone")
    wait_until(lambda: page.find(".user audio").get_property("duration") == pytest.approx(len(samples) / 16000))


def test_maths_a_table_and_code_fit_a_desktop_and_a_phone(page, demo, tmp_path):
    [picture] = make_cases("picture", 1, tmp_path)
    page.open(demo).give("paste", picture.image, "image/png")
    page.ask("What is this?")
    page.keep_chat("How do I solve a quadratic equation?", SAMPLE, "Sample text, not a model's answer")
    assert page.copied(".code .copy") == CODE
    page.reload()
    fonts = "await document.fonts.ready; return [...document.fonts].filter((f) => f.status === 'loaded').length"
    assert page.run(fonts) > 0 and page.texts(".hljs-keyword") == ["def", "return"] and len(page.texts("td")) == 9

    backgrounds = set()
    for name, size in {"desktop": (1100, 700, 1.5), "phone": (375, 740, 2)}.items():
        for scheme in ("light", "dark"):
            page.resize(*size, scheme)
            assert page.run("return [document.documentElement, scroller].every((n) => n.scrollWidth <= n.clientWidth)")
            backgrounds.add(page.find("body").value_of_css_property("background-color"))
            if folder := os.environ.get("GEMLET_SCREENSHOTS"):
                page.driver.save_screenshot(Path(folder, f"{name}-{scheme}.png"))
    assert len(backgrounds) == 2 and not page.find("#chats").is_displayed()
    page.click("#menu")
    page.click("#chats li:last-child a")
    page.expect(".answer", [picture.reply])
    assert not page.find("#chats").is_displayed() and page.errors() == []
