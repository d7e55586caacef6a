// Saves the messages on show as a file.
import { openaiMessages } from "./api.js";
import { element, withBlob } from "./dom.js";

function download({ chat }, extension, type, text) {
  const name = chat.title.replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim() || "chat";
  withBlob(element("a", { download: `${name}.${extension}` }), "href", new Blob([text], { type })).click();
}

// For reading. Attachments are only named.
export function exportMarkdown(conversation) {
  const paragraphs = conversation.path().flatMap(({ role, model, text, reasoning, files = [] }) => [
    `## ${role === "user" ? "You" : (model ?? "Assistant")}`,
    ...files.map((file) => `Attached: ${file.name}`),
    reasoning?.trim() && reasoning.trim().replace(/^/gm, "> "),
    text,
  ]);
  download(conversation, "md", "text/markdown", `${paragraphs.filter(Boolean).join("\n\n")}\n`);
}

// The body of a request to /v1/chat/completions, with the attachments inside it.
export async function exportJson(conversation) {
  const body = { model: conversation.chat.model, messages: await openaiMessages(conversation.path()) };
  download(conversation, "json", "application/json", `${JSON.stringify(body, null, 2)}\n`);
}
