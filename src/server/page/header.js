// The bar at the top: the model picker and the figures.
import { chatModels, peakMemory } from "./api.js";
import { $, element, notify } from "./dom.js";

let models = [];
let usedTokens = 0;

export const count = (number) => number.toLocaleString("en");

export function showSpeed(tokensPerSecond) {
  $("speed").textContent = `${tokensPerSecond.toFixed(1)} tokens/s`;
}

export function showMemory(bytes) {
  if (bytes) $("memory").textContent = bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

export function showContext(used = usedTokens) {
  usedTokens = used;
  const length = models.find((model) => model.id === $("model").value)?.context_length;
  $("context").textContent = length ? `${count(used)} / ${count(length)}` : count(used);
}

// It does nothing if the server has no such model.
export function pickModel(name) {
  if (models.some((model) => model.id === name)) $("model").value = name;
  showContext();
}

async function listModels() {
  models = await chatModels();
  const picked = $("model").value;
  $("model").replaceChildren(...models.map((model) => element("option", { value: model.id }, [model.id])));
  pickModel(picked);
}

export async function describeServer() {
  try {
    await listModels();
    notify(models.length > 0 ? "" : "This server has no model that can chat.");
    showMemory(await peakMemory());
  } catch (error) {
    notify(error.message);
  }
}

$("model").onchange = () => showContext();
