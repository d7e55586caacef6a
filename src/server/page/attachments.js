// The files of a message. Each is {name, kind, blob}, where the kind is "image", "audio", "video", "pdf" or "text".
import { element, withBlob } from "./dom.js";

const MAX_BYTES = 200e6; // A request is one string, and Chromium's longest holds 400 MB of files in base64.

// For systems that have no media type for these.
const KIND_BY_NAME = [
  [/\.(avif|hei[cf]|jxl|tiff?)$/i, "image"],
  [/\.(aiff?|amr|caf|flac|m4a|opus)$/i, "audio"],
  [/\.(avi|mkv|mov)$/i, "video"],
];

// The content comes first, because a browser takes TypeScript's .ts for a video. The server reads whatever is left as
// text, or says why it cannot.
function kindOf(file, bytes) {
  const start = new TextDecoder().decode(bytes.slice(0, 4096), { stream: true });
  if (start.startsWith("%PDF-") || file.type === "application/pdf") return "pdf";
  if (!/[\0\ufffd]/.test(start)) return "text";
  return /^(image|audio|video)\//.exec(file.type)?.[1] ?? KIND_BY_NAME.find(([name]) => name.test(file.name))?.[1] ?? "text";
}

// It holds a copy, so the file may then be changed or deleted.
export async function attachmentOf(file) {
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is larger than ${MAX_BYTES / 1e6} MB.`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read.`);
  });
  if (bytes.byteLength === 0) throw new Error(`${file.name} is empty.`);
  const kind = kindOf(file, bytes);
  const type = { pdf: "application/pdf", text: "text/plain" }[kind] ?? file.type;
  return { name: file.name, kind, blob: new Blob([bytes], { type }) };
}

function dataUrl({ name, blob }) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`The browser no longer has ${name}.`));
    reader.readAsDataURL(blob);
  });
}

// As the parts of a message in OpenAI's form. The server does not show the model a document's name, so a text part does.
export async function partsOf(file) {
  const url = await dataUrl(file);
  if (file.kind !== "pdf" && file.kind !== "text") return [{ type: `${file.kind}_url`, [`${file.kind}_url`]: { url } }];
  return [{ type: "text", text: `File ${file.name}:` }, { type: "file", file: { filename: file.name, file_data: url } }];
}

// A player or a picture, or a link that saves the file if the browser cannot show it.
export function previewOf({ name, kind, blob }) {
  const saver = () => withBlob(element("a", { className: "file", download: name }, [name]), "href", blob);
  const tag = { image: "img", audio: "audio", video: "video" }[kind];
  if (!tag) return saver();
  const node = element(tag, { alt: name, title: name, controls: true, preload: "metadata" });
  node.onerror = () => node.replaceWith(saver());
  return withBlob(node, "src", blob);
}
