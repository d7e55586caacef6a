// Has the model write one answer into a conversation.
import { streamAnswer } from "./api.js";
import { count, showMemory, showSpeed } from "./header.js";
import { requestOptions } from "./settings.js";

const SAVE_EVERY_MS = 1000;
const LEAVING_MS = 200;

function summaryOf({ usage, stats, isCutShort }, model) {
  const prompt = `prompt ${count(usage.prompt_tokens)}, ${count(usage.prompt_tokens_details.cached_tokens)} cached`;
  const parts = [model, `${count(usage.completion_tokens)} tokens`, `${stats.decode_tps.toFixed(1)} tokens/s`, prompt];
  return [...parts, isCutShort && "cut short at the token limit"].filter(Boolean).join(" · ");
}

// Adds an answer to `question`, which is saved with it if it is new. It calls `onChange` as the answer grows, and returns
// {answer, error}. Meanwhile `conversation.running` is an AbortController with the `answer` and its `activity`.
export async function writeAnswer(conversation, question, isNew, onChange) {
  const options = requestOptions();
  // This status is seen only if the page goes away before the answer ends.
  const answer = conversation.add(question.id, { role: "assistant", text: "", reasoning: "", model: options.model, status: "Unfinished" });
  const running = Object.assign(new AbortController(), { answer, activity: "Waiting…" });
  conversation.running = running;
  conversation.chat.model = options.model;
  conversation.save(isNew ? [question, answer] : [answer]);
  onChange();

  let [pieces, start, savedAt, error] = [0, 0, 0, undefined];
  try {
    for await (const event of streamAnswer(conversation.path(question.id), options, running.signal)) {
      const now = performance.now();
      if (event.usage) {
        Object.assign(answer, { status: summaryOf(event, options.model), usedTokens: event.usage.total_tokens });
        showSpeed(event.stats.decode_tps);
        showMemory(event.stats.peak_rss_bytes);
      } else if ("progress" in event) {
        running.activity = `Reading… ${Math.round(100 * event.progress)}%`;
      } else {
        answer.text += event.text;
        answer.reasoning += event.reasoning;
        running.activity = "Writing…";
        start ||= now;
        if (now - start > 500) showSpeed((1000 * pieces) / (now - start));
        pieces += 1;
        if (!savedAt || now - savedAt > SAVE_EVERY_MS) {
          savedAt = now;
          conversation.save([answer]);
        }
      }
      onChange();
    }
  } catch (thrown) {
    error = thrown;
    // A browser ends the request just before it leaves the page. That is no failure, and this wait then never ends.
    if (error.name !== "AbortError") await new Promise((resolve) => setTimeout(resolve, LEAVING_MS));
    answer.failed = error.name !== "AbortError";
    answer.status = answer.failed ? error.message : "Stopped";
  }
  await conversation.save([answer]);
  conversation.running = null;
  return { answer, error };
}
