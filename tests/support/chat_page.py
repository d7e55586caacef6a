"""Drives the chat page in headless Chromium."""

import json
from contextlib import contextmanager

from tests.server.running import encoded, wait_until

# Keeps what the page sends for a chat completion, and lets it through.
WATCH_REQUESTS = """
    const realFetch = fetch;
    window.sent = [];
    window.fetch = (path, options) => {
        if (options.body) sent.push(options.body);
        return realFetch(path, options);
    };"""

# Otherwise each visit starts a process, and the browser draws parts of its own window that nobody sees.
QUICK = [
    "--disable-site-isolation-trials",
    "--disable-features=BackForwardCache,ProactivelySwapBrowsingInstance,RenderDocument,SpareRendererForSitePerProcess,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup",
]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, server):
        """As on a first visit."""
        self.driver.get("about:blank")
        self.driver.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "all"})
        self.resize(1100, 800)
        self.driver.get_log("browser")
        return self.visit(server.url)

    def visit(self, url):
        self.driver.get(url)
        wait_until(lambda: self.texts("body.ready"))
        return self

    def reload(self):
        self.run('await (await import("./store.js")).findChats("")')  # A read waits for the writes before it.
        self.driver.refresh()
        wait_until(lambda: self.texts("body.ready"))

    def resize(self, width, height, scale=1, scheme="light"):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def run(self, script, *arguments):
        """The script is the body of an async function."""
        return self.driver.execute_script(f"return (async function () {{ {script} }})(...arguments)", *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def expect(self, selector, texts):
        try:
            wait_until(lambda: self.texts(selector) == texts)
        except AssertionError:
            raise AssertionError(f"{selector} has {self.texts(selector)}, not {texts}") from None

    def type(self, selector, text):
        self.run("const box = document.querySelector(arguments[0]); box.focus(); box.select()", selector)
        self.insert(selector, str(text))

    def insert(self, selector, text):
        """Where the focus is, and all at once, since each key takes a frame. A last line break is the Enter key."""
        if words := text.removesuffix("\n"):
            self.driver.execute_cdp_cmd("Input.insertText", {"text": words})
        if text.endswith("\n"):
            self.find(selector).send_keys("\n")

    def configure(self, **settings):
        self.click("#settings-button")
        for name, value in settings.items():
            self.type(f"#{name.replace('_', '-')}", value)
        self.click("#settings .primary")

    @property
    def requests(self):
        return [json.loads(body) for body in self.run("return sent")]

    @contextmanager
    def answering(self):
        """Waits for the end of the answer that the block asks for."""
        before = self.run("return sent.length")
        yield
        wait_until(
            lambda: self.run("return sent.length > arguments[0] && !document.querySelector('#send').hidden", before)
        )

    def ask(self, text):
        with self.answering():
            self.run("document.querySelector('#text').focus()")
            self.insert("#text", text + "\n")

    def choose_files(self, *paths):
        self.find("#files").send_keys("\n".join(map(str, paths)))

    def give(self, gesture, path, kind):
        """Pastes or drops a file."""
        script = """
            const [gesture, name, type, data] = arguments, files = new DataTransfer();
            files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name, { type }));
            document.dispatchEvent(gesture === "paste" ? new ClipboardEvent(gesture, { clipboardData: files })
                                                       : new DragEvent(gesture, { dataTransfer: files }));"""
        self.run(script, gesture, path.name, kind, encoded(path))

    def copied(self, selector):
        clipboard = "(window.realClipboard ?? navigator.clipboard)"
        self.run(f"await {clipboard}.writeText('')")
        self.click(selector)
        return wait_until(lambda: self.run(f"return {clipboard}.readText()"))

    def downloaded(self, selector, folder):
        folder.mkdir()
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
        self.click(selector)
        return wait_until(lambda: [path for path in folder.iterdir() if path.suffix in (".md", ".json")])[0]

    def keep_chat(self, question, answer, status=""):
        """Stores a chat that no model wrote, and shows it."""
        script = """
            const [question, text, status] = arguments, chat = new (await import("./conversation.js")).Conversation();
            const asked = chat.add(null, { role: "user", text: question, files: [] });
            await chat.save([asked, chat.add(asked.id, { role: "assistant", text, reasoning: "", status })]);
            location.hash = chat.chat.id;"""
        self.run(script, question, answer, status)
        self.expect(".user p", [question])

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]


@contextmanager
def chat_page(browser, *flags):
    """The browser can reach no host but this one."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = browser.binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", *offline, *QUICK, *flags]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(browser.driver)) as chrome:
        chrome.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": WATCH_REQUESTS})
        permissions = ["audioCapture", "clipboardReadWrite", "clipboardSanitizedWrite"]
        chrome.execute_cdp_cmd("Browser.grantPermissions", {"permissions": permissions})
        yield Page(chrome)
