// The chat page: which chat is on show, and what the user can do to it. The URL's fragment is the id of that chat.
import { writeAnswer } from "./answering.js";
import { onSend, restoreDraft } from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, notify } from "./dom.js";
import { exportJson, exportMarkdown } from "./export.js";
import { describeServer, pickModel, showContext } from "./header.js";
import { drawLog } from "./log.js";
import { drawSidebar, setSidebarOpen } from "./sidebar.js";
import { changes } from "./store.js";

let current = new Conversation();
const answering = new Map(); // By id. An answer goes on while another chat is on show.
let nextDraw; // A timer.
let drawMs = 0; // What the last one took.

const actions = {
  edit: (message, text) => answer(current.add(message.parent, { role: "user", text, files: message.files }), { isNew: true }),
  regenerate: (message) => answer(current.messages.get(message.parent)),
  choose(version) {
    current.choose(version);
    draw();
  },
};

function draw(options) {
  const start = performance.now();
  clearTimeout(nextDraw);
  nextDraw = undefined;
  const isEmpty = current.messages.size === 0;
  $("send").hidden = Boolean(current.running);
  $("stop").hidden = !current.running;
  $("chat-actions").hidden = isEmpty;
  showContext(current.path().findLast((message) => message.usedTokens)?.usedTokens ?? 0);
  drawLog(current, actions, options);
  drawMs = performance.now() - start;
}

// Drawing takes about a tenth of the time as an answer grows, since the model may need the same cores.
function drawSoon() {
  nextDraw ??= setTimeout(draw, Math.max(40, Math.min(9 * drawMs, 2000)));
}

function show(conversation) {
  current = conversation;
  history.replaceState(null, "", current.messages.size > 0 ? `#${current.chat.id}` : location.pathname);
  pickModel(current.chat.model);
  draw({ toEnd: true });
  drawSidebar(current.chat.id);
}

async function followUrl() {
  const id = location.hash.slice(1);
  const conversation = answering.get(id) ?? (id ? await Conversation.load(id) : new Conversation());
  if (id === location.hash.slice(1)) show(conversation);
}

// A message from the box that gets no answer goes back there, so that a bad file does not spoil every later turn.
async function answer(question, { isNew = false, isFromBox = false } = {}) {
  const conversation = current;
  notify("");
  answering.set(conversation.chat.id, conversation);
  const writing = writeAnswer(conversation, question, isNew, drawSoon);
  show(conversation);
  const { answer: written, error } = await writing;
  answering.delete(conversation.chat.id);
  if (isFromBox && error && !written.text && !written.reasoning && conversation === current) {
    conversation.takeBack(question, written);
    restoreDraft(question);
    show(conversation.isDeleted ? new Conversation() : conversation);
    if (written.failed) notify(error.message);
  }
  draw();
}

onSend(() => !current.running, (draft) => {
  answer(current.add(current.chat.leaf, { role: "user", ...draft }), { isNew: true, isFromBox: true });
});
$("stop").onclick = () => current.running?.abort();
$("new").onclick = () => {
  if (location.hash) history.pushState(null, "", location.pathname);
  show(new Conversation());
  setSidebarOpen(false);
  $("text").focus();
};
$("export-markdown").onclick = () => exportMarkdown(current);
$("export-json").onclick = () => exportJson(current);
$("delete").onclick = () => {
  if (!confirm(`Delete "${current.chat.title}"? This cannot be undone.`)) return;
  current.delete();
  show(new Conversation());
};
$("settings").onclose = describeServer;

// Another tab has changed a chat. What is being edited here is left alone.
changes.onmessage = ({ data: { id, isDeleted } }) => {
  if (isDeleted) answering.get(id)?.abandon();
  if (id !== current.chat.id) return drawSidebar();
  if (isDeleted) return show(new Conversation());
  if (!current.running && !document.querySelector(".editor")) return followUrl();
};
addEventListener("hashchange", followUrl);
addEventListener("unhandledrejection", ({ reason }) => notify(reason?.message ?? String(reason)));

await Promise.allSettled([describeServer(), followUrl().catch((error) => notify(error.message))]);
pickModel(current.chat.model);
document.body.classList.add("ready");
