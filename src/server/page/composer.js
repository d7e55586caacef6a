// The box to write in, with the files and the recording that will go with the text.
import { attachmentOf } from "./attachments.js";
import { $, element, fitHeight, notify, onEnter, withBlob } from "./dom.js";
import { record } from "./microphone.js";

let files = [];
let reading = Promise.resolve(); // Settles when every file that has been chosen is in `files`.
let recording = null; // {controller, done}

function setDraft(text, attached) {
  $("text").value = text;
  $("text").dispatchEvent(new Event("input"));
  files = attached;
  $("attachments").replaceChildren(...files.map((file) => {
    const remove = () => setDraft($("text").value, files.filter((other) => other !== file));
    const picture = element("img", { alt: "", onerror: () => picture.remove() });
    const preview = file.kind === "image" ? [withBlob(picture, "src", file.blob)] : [];
    return element("button", { type: "button", title: "Remove", onclick: remove }, [...preview, file.name]);
  }));
}

function attach(chosen) {
  notify("");
  for (const file of chosen) {
    reading = reading.then(async () => {
      const attachment = await attachmentOf(file);
      setDraft($("text").value, [...files, attachment]);
    }).catch((error) => notify(error.message));
  }
}

function toggleRecording() {
  if (recording) return recording.controller.abort();
  const show = (label) => Object.assign($("record"), { textContent: label, ariaPressed: String(label !== "Record") });
  const showTime = (seconds) => show(`Done ${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`);
  const controller = new AbortController();
  const done = record(controller.signal, showTime).then((file) => attach([file]), (error) => notify(error.message)).finally(() => {
    recording = null;
    show("Record");
  });
  recording = { controller, done };
}

// Puts a message that got no answer back, before anything that has been written since.
export function restoreDraft(message) {
  setDraft([message.text, $("text").value].filter(Boolean).join("\n"), [...message.files, ...files]);
}

// `send` gets {text, files} whenever the user sends them and `canSend()` holds.
export function onSend(canSend, send) {
  const submit = async () => {
    recording?.controller.abort();
    await recording?.done;
    await reading;
    const draft = { text: $("text").value.trim(), files };
    if (!canSend() || (!draft.text && files.length === 0)) return;
    setDraft("", []);
    send(draft);
  };
  onEnter($("text"), submit);
  $("composer").onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
}

$("text").oninput = () => fitHeight($("text"));
fitHeight($("text"));
$("record").onclick = toggleRecording;
$("attach").onclick = () => $("files").click();
$("files").onchange = () => {
  attach([...$("files").files]);
  $("files").value = "";
};
document.addEventListener("paste", (event) => {
  // Text copied from a spreadsheet comes with a picture of itself.
  const pasted = event.clipboardData.files;
  if (pasted.length === 0 || event.clipboardData.getData("text/html").includes("<table")) return;
  event.preventDefault();
  attach(pasted);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") attach(event.dataTransfer.files);
  });
}
