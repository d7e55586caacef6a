// The page is an ordinary client of the server's OpenAI routes.
import { partsOf } from "./attachments.js";
import { apiKey, systemPrompt } from "./settings.js";

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This server needs its API key. Enter it under Settings.");
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error?.message ?? `The server answered ${response.status}.`);
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch((error) => {
      if (error.name === "AbortError") throw error;
      return { done: true };
    });
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

export async function chatModels() {
  const { data } = await (await call("v1/models")).json();
  return data.filter((model) => !model.capabilities?.includes("embedding"));
}

export async function peakMemory() {
  return Number(/^gemlet_peak_resident_bytes (.+)/m.exec(await (await call("metrics")).text())?.[1]);
}

// The system prompt and these messages in OpenAI's form, less any answer that failed before it began.
export async function openaiMessages(messages) {
  const found = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  for (const { role, text, files = [] } of messages) {
    const parts = (await Promise.all(files.map(partsOf))).flat();
    if (parts.length > 0) found.push({ role, content: [...parts, { type: "text", text }] });
    else if (text) found.push({ role, content: text });
  }
  return found;
}

// Yields {progress} from 0 to 1 while the prompt is read, then {text, reasoning} for each piece of the answer, and at
// last {usage, stats, isCutShort}. A stream that ends without that throws.
export async function* streamAnswer(messages, options, signal) {
  const request = { ...options, messages: await openaiMessages(messages), stream: true, stream_options: { include_usage: true } };
  let isCutShort = false;
  for await (const line of linesOf(await call("v1/chat/completions", { method: "POST", body: JSON.stringify(request), signal }))) {
    const progress = /^: progress (\d+)\/(\d+)/.exec(line);
    if (progress) yield { progress: progress[1] / progress[2] };
    if (!line.startsWith("data: {")) continue;
    const { error, choices: [choice] = [], usage, stats } = JSON.parse(line.slice("data: ".length));
    if (error) throw new Error(error.message);
    if (usage) return yield { usage, stats, isCutShort };
    isCutShort = choice.finish_reason === "length";
    const { content, reasoning_content: reasoning } = choice.delta;
    if (content || reasoning) yield { text: content ?? "", reasoning: reasoning ?? "" };
  }
  throw new Error("The connection was lost.");
}
