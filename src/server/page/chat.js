// The chat page. It is an ordinary client of /v1/chat/completions, and keeps the conversation only in this tab.
import { element, renderMarkdown } from "./markdown.js";

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

let messages = [];
let attachments = []; // Each is {name, url, isImage}, with the file in a data: URL.
let running = null; // Aborts the answer that is being written.
let contextLength = 0;

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This server needs its API key. Enter it under Settings.");
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error?.message ?? `The server answered ${response.status}.`);
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}

function showContext(used) {
  $("context").textContent = `${count(used)} / ${count(contextLength)}`;
}

function showMemory(bytes) {
  $("memory").textContent = bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

async function describeServer() {
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    $("model").textContent = model.id;
    contextLength = model.context_length;
    if (messages.length === 0) showContext(0);
    showMemory(Number(/^gemlet_peak_resident_bytes (.+)/m.exec(await (await call("metrics")).text())[1]));
    notify("");
  } catch (error) {
    notify(error.message);
  }
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function keepingScroll(change) {
  const scroller = $("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

class Answer {
  text = "";
  reasoning = "";
  pieces = 0;

  constructor() {
    this.summary = element("summary");
    this.thoughts = element("div", { className: "reasoning" });
    this.fold = element("details", { hidden: true }, [this.summary, this.thoughts]);
    this.body = element("div", { className: "answer" });
    this.status = element("p", { className: "status" }, ["Reading…"]);
    this.node = element("article", { className: "assistant", ariaBusy: "true" }, [this.fold, this.body, this.status]);
  }

  take(line) {
    const progress = /^: progress (\d+)\/(\d+)/.exec(line);
    if (progress) this.status.textContent = `Reading… ${Math.round((100 * progress[1]) / progress[2])}%`;
    if (!line.startsWith("data: {")) return;
    const { error, choices: [choice] = [], usage, stats } = JSON.parse(line.slice("data: ".length));
    if (error) throw new Error(error.message);
    if (usage) return this.showUsage(usage, stats);
    this.cutShort = choice.finish_reason === "length";
    if (choice.delta.content || choice.delta.reasoning_content) this.add(choice.delta);
  }

  add({ content = "", reasoning_content: reasoning = "" }) {
    this.text += content;
    this.reasoning += reasoning;
    this.start ??= performance.now();
    const seconds = (performance.now() - this.start) / 1000;
    if (seconds > 0.5) $("speed").textContent = `${(this.pieces / seconds).toFixed(1)} tokens/s`;
    this.pieces += 1;
    this.status.textContent = "Writing…";
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.frame = undefined;
    keepingScroll(() => {
      this.fold.hidden = !this.reasoning;
      this.summary.textContent = this.text || this.ended ? "Reasoning" : "Thinking…";
      this.thoughts.textContent = this.reasoning.trim();
      renderMarkdown(this.body, this.text);
    });
  }

  showUsage(usage, stats) {
    const speed = `${stats.decode_tps.toFixed(1)} tokens/s`;
    const prompt = `prompt ${count(usage.prompt_tokens)}, ${count(usage.prompt_tokens_details.cached_tokens)} cached`;
    const parts = [`${count(usage.completion_tokens)} tokens`, speed, prompt];
    this.outcome = [...parts, ...(this.cutShort ? ["cut short at the token limit"] : [])].join(" · ");
    $("speed").textContent = speed;
    showContext(usage.total_tokens);
    showMemory(stats.peak_rss_bytes);
  }

  end(error) {
    const stopped = error?.name === "AbortError";
    this.ended = true;
    this.node.ariaBusy = "false";
    this.status.textContent = stopped ? "Stopped" : (error?.message ?? this.outcome);
    if (error && !stopped) this.status.className = "error";
    this.draw();
  }
}

function requestBody() {
  const number = (id) => ($(id).value === "" ? undefined : Number($(id).value));
  const system = $("system").value.trim();
  return JSON.stringify({
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    stream: true,
    stream_options: { include_usage: true },
    reasoning_effort: $("think").checked ? "high" : "none",
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  });
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = running !== null;
  $("stop").hidden = running === null;
}

function setDraft(text, files) {
  $("text").value = text;
  attachments = files;
  showAttachments();
  fitText();
}

async function send() {
  const [text, files, history] = [$("text").value.trim(), attachments, messages];
  if (running || (!text && files.length === 0)) return;
  const parts = files.map(({ url, isImage }) =>
    isImage ? { type: "image_url", image_url: { url } } : { type: "audio_url", audio_url: { url } });
  const previews = files.map(({ name, url, isImage }) =>
    isImage ? element("img", { src: url, alt: name }) : element("audio", { src: url, controls: true }));
  const question = element("article", { className: "user" }, [...previews, element("p", {}, [text])]);
  const answer = new Answer();
  history.push({ role: "user", content: [...parts, { type: "text", text }] });
  $("log").append(question, answer.node);
  setDraft("", []);
  notify("");
  answer.node.scrollIntoView();

  setRunning(new AbortController());
  let failure;
  try {
    const response = await call("v1/chat/completions", { method: "POST", body: requestBody(), signal: running.signal });
    for await (const line of linesOf(response)) answer.take(line);
    if (!answer.outcome) throw new Error("The connection was lost.");
  } catch (error) {
    failure = error;
  }
  setRunning(null);
  answer.end(failure);
  if (!failure || answer.pieces > 0) return history.push({ role: "assistant", content: answer.text });

  // A message that got no answer goes back into the box, so that a bad file does not spoil every later turn.
  history.pop();
  question.remove();
  answer.node.remove();
  if (history !== messages) return;
  setDraft([text, $("text").value].filter(Boolean).join("\n"), [...files, ...attachments]);
  if (failure.name !== "AbortError") notify(failure.message);
}

function showAttachments() {
  $("attachments").replaceChildren(...attachments.map((file) => {
    const remove = () => setDraft($("text").value, attachments.filter((other) => other !== file));
    const preview = file.isImage ? [element("img", { src: file.url, alt: "" })] : [];
    return element("button", { type: "button", title: "Remove", onclick: remove }, [...preview, file.name]);
  }));
}

async function attach(files) {
  for (const file of [...files]) {
    if (!/^(image|audio)\//.test(file.type)) {
      notify(`${file.name} is neither a picture nor a sound.`);
      continue;
    }
    const reader = new FileReader();
    reader.readAsDataURL(file);
    await new Promise((resolve) => (reader.onloadend = resolve));
    if (reader.error) notify(`${file.name} cannot be read.`);
    else attachments.push({ name: file.name, url: reader.result, isImage: file.type.startsWith("image/") });
    showAttachments();
  }
}

function fitText() {
  $("text").style.height = "auto";
  $("text").style.height = `${$("text").scrollHeight}px`;
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
$("text").oninput = fitText;
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
$("stop").onclick = () => running?.abort();
$("new").onclick = () => {
  running?.abort();
  messages = [];
  $("log").replaceChildren();
  showContext(0);
  $("text").focus();
};

$("settings-button").onclick = () => $("settings").showModal();
$("settings").onclose = () => {
  sessionStorage.setItem("key", $("key").value);
  describeServer();
};

$("attach").onclick = () => $("files").click();
$("files").onchange = () => attach($("files").files).then(() => ($("files").value = ""));
document.addEventListener("paste", (event) => {
  // Text copied from a spreadsheet comes with a picture of itself.
  const { files } = event.clipboardData;
  if (files.length === 0 || event.clipboardData.getData("text/html").includes("<table")) return;
  event.preventDefault();
  attach(files);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") attach(event.dataTransfer.files);
  });
}

$("key").value = sessionStorage.getItem("key") ?? "";
describeServer();
