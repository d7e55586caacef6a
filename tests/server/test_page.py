"""The chat page in headless Chromium. Set GEMLET_SCREENSHOT to a path to keep a picture of it."""

import os

import pytest

from tests.server.running import CHAT, encoded, wait_until
from tests.support.browser import find_browser
from tools.demo.exam import make_cases

pytestmark = pytest.mark.slow

HOSTILE = '<img src="x" onerror="document.title=1"> <b>x</b>'


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, server):
        self.driver.get(server.url)
        wait_until(lambda: self.texts("#model, #notice") != ["", ""])
        return self

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.driver.execute_script(script, selector)

    def configure(self, **settings):
        self.find("#settings-button").click()
        for name, value in settings.items():
            self.find(f"#{name.replace('_', '-')}").send_keys(str(value))
        self.find("#settings .primary").click()

    def ask(self, text, wait=True):
        self.find("#text").send_keys(text + "\n")
        wait_until(lambda: not wait or self.find("#send").is_displayed())

    def give(self, gesture, path, kind):
        """Pastes or drops a file."""
        before = len(self.texts("#attachments button"))
        script = """
            const [gesture, name, type, data] = arguments, files = new DataTransfer();
            files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name, { type }));
            document.dispatchEvent(gesture === "paste" ? new ClipboardEvent(gesture, { clipboardData: files })
                                                       : new DragEvent(gesture, { dataTransfer: files }));"""
        self.driver.execute_script(script, gesture, path.name, kind, encoded(path))
        wait_until(lambda: len(self.texts("#attachments button")) > before)

    def render(self, *stages):
        """The HTML that the last text gives, after the others have been shown."""
        script = """
            const [stages, done] = arguments, box = document.createElement("div");
            import("./markdown.js").then(({ renderMarkdown }) => {
                for (const text of stages) renderMarkdown(box, text);
                done(box.innerHTML);
            }).catch((error) => done(String(error)));"""
        return self.driver.execute_async_script(script, stages)


@pytest.fixture(scope="module")
def page():
    if not (found := find_browser()):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = found.binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", *offline]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(found.driver)) as chrome:
        metrics = {"width": 900, "height": 760, "deviceScaleFactor": 1.5, "mobile": False}
        chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        yield Page(chrome)


def test_markdown(page, server):
    page.open(server)
    for text, html in {
        "# A *b*\n2 * 3 a_b_c": "<h1>A <em>b</em></h1><p>2 * 3 a_b_c</p>",
        "c **d `e*` *f***": "<p>c <strong>d <code>e*</code> <em>f</em></strong></p>",
        "2. a\n   * b\n\n3. c": '<ol start="2"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
        "> a\n\n---": "<blockquote><p>a</p></blockquote><hr>",
        "|a|\n|-:|\n|b|": '<table><tr><th style="text-align: right;">a</th></tr><tr><td',
        "```js\n  <i>*a*": '<div class="code"><pre><code>  &lt;i&gt;*a*</code></pre>',
        "[a](javascript:alert(1)) <script>": "<p>[a](javascript:alert(1)) &lt;script&gt;</p>",
        '![a](https://site.example/"x)': '<p><a href="https://site.example/&quot;x"',
        "> " * 5000: "<blockquote>" * 12,
    }.items():
        assert page.render(text).startswith(html)
        assert page.render(*(text[:size] for size in range(60)), text) == page.render(text)


def test_text_stays_text_and_stop_stops(page, serve):
    server = serve()
    page.open(server).configure(temperature=0)
    page.ask(HOSTILE, wait=False)
    wait_until(lambda: any(page.texts(".answer")))
    page.find("#stop").click()
    wait_until(lambda: page.texts(".status") == ["Stopped"] and server.metric("requests_total", status="499") == 1)
    assert page.texts(".user p") == [HOSTILE] and page.texts("#log img, #log b") == []
    assert page.driver.title == "gemlet" and page.driver.get_log("browser") == []


def test_a_key_is_asked_for_and_a_refused_message_comes_back(page, serve, tmp_path):
    server = serve("--api-key", "sesame")
    assert "API key" in page.open(server).find("#notice").text
    page.configure(key="sesame", max_tokens=3)
    wait_until(lambda: page.find("#model").text)

    (junk := tmp_path / "junk.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    page.give("drop", junk, "image/png")
    page.ask("Look")
    assert page.find("#notice").text and page.find("#text").get_property("value") == "Look"
    page.find("#attachments button").click()
    page.ask("")
    assert "3 tokens" in page.find(".status").text and "cut short" in page.find(".status").text
    assert f"200 {CHAT}" in server.log


def test_a_conversation_with_the_miniature(page, demo, tmp_path):
    [picture], [tone] = make_cases("picture", 1, tmp_path), make_cases("tone", 1, tmp_path)
    page.open(demo).give("paste", picture.image, "image/png")
    page.ask("What is this?")
    page.give("drop", tone.wav, "audio/wav")
    page.find("#think").click()
    page.ask("Does the tone rise or fall?")
    assert page.texts(".answer") == [picture.reply, tone.reply]
    assert page.texts(".reasoning") == ["", "I will listen."]

    thoughts = page.find("article:last-child .reasoning")
    assert not thoughts.is_displayed()
    page.find("article:last-child summary").click()
    assert thoughts.is_displayed()
    assert "tokens/s" in page.find("#speed").text and "MiB" in page.find("#memory").text
    if path := os.environ.get("GEMLET_SCREENSHOT"):
        page.driver.save_screenshot(path)

    page.find("#new").click()
    page.ask("Repeat: hello")
    assert page.texts(".answer") == ["hello"]
