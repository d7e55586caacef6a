// The settings, which are the values of their own controls. The key is kept only for this tab, and the rest for good.
import { $ } from "./dom.js";

function remember(id, property, storage, event = "change") {
  try {
    const kept = globalThis[storage].getItem(id);
    if (kept !== null) $(id)[property] = property === "checked" ? kept === "true" : kept;
    $(id).addEventListener(event, () => globalThis[storage].setItem(id, $(id)[property]));
  } catch (error) {
    console.warn(error); // The browser forbids storage. The page works, and forgets.
  }
}

for (const id of ["system", "temperature", "max-tokens"]) remember(id, "value", "localStorage");
remember("think", "checked", "localStorage");
remember("key", "value", "sessionStorage");
remember("text", "value", "sessionStorage", "input");

$("settings-button").onclick = () => $("settings").showModal();

export const apiKey = () => $("key").value.trim();
export const systemPrompt = () => $("system").value.trim();

export function requestOptions() {
  const number = (id) => ($(id).value === "" ? undefined : Number($(id).value));
  return {
    model: $("model").value || undefined,
    reasoning_effort: $("think").checked ? "high" : "none",
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  };
}
