// Draws the messages of the chat on show.
import { previewOf } from "./attachments.js";
import { $, button, copyButton, element, fitHeight, onEnter, setChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

// `actions` has edit(message, text), regenerate(message) and choose(message).
class MessageView {
  constructor(message, actions, change) {
    Object.assign(this, { message, actions, change });
    this.versions = element("span", { className: "versions" });
    this.buttons = element("div", { className: "actions" }, [this.versions, copyButton(() => this.message.text), change]);
  }

  // Nothing can be changed while an answer is being written.
  update(versions, isBusy) {
    this.change.disabled = isBusy;
    const at = versions.indexOf(this.message);
    const state = `${at} ${versions.length} ${isBusy}`;
    if (state === this.state) return;
    this.state = state;
    const step = (label, name, version) =>
      button(label, () => this.actions.choose(version), { className: name, ariaLabel: `${name} version`, disabled: isBusy || !version });
    this.versions.hidden = versions.length < 2;
    this.versions.replaceChildren(step("‹", "previous", versions[at - 1]), `${at + 1}/${versions.length}`, step("›", "next", versions[at + 1]));
  }
}

class QuestionView extends MessageView {
  constructor(message, actions) {
    super(message, actions, button("Edit", () => this.openEditor(), { className: "edit" }));
    this.bubble = element("div", { className: "bubble" }, [...message.files.map(previewOf), element("p", {}, [message.text])]);
    this.node = element("article", { className: "user" }, [this.bubble, this.buttons]);
  }

  openEditor() {
    const box = element("textarea", { value: this.message.text, rows: 1, ariaLabel: "Edited message", oninput: () => fitHeight(box) });
    const close = () => this.node.replaceChildren(this.bubble, this.buttons);
    const send = () => {
      if (this.change.disabled || (!box.value.trim() && this.message.files.length === 0)) return;
      close();
      this.actions.edit(this.message, box.value.trim());
    };
    onEnter(box, send);
    box.addEventListener("keydown", (event) => event.key === "Escape" && close());
    const controls = element("div", { className: "controls" }, [button("Cancel", close), button("Send", send, { className: "primary" })]);
    this.node.replaceChildren(element("div", { className: "editor" }, [box, controls]));
    fitHeight(box);
    box.focus();
  }
}

class AnswerView extends MessageView {
  constructor(message, actions) {
    super(message, actions, button("Regenerate", () => actions.regenerate(message), { className: "regenerate" }));
    this.summary = element("summary");
    this.thoughts = element("div", { className: "reasoning markdown" });
    this.fold = element("details", {}, [this.summary, this.thoughts]);
    this.body = element("div", { className: "answer markdown" });
    this.status = element("span");
    this.buttons.append(this.status);
    this.node = element("article", { className: "assistant" }, [this.fold, this.body, this.buttons]);
  }

  update(versions, isBusy, activity) {
    super.update(versions, isBusy);
    const { text, reasoning, status, failed } = this.message;
    this.node.ariaBusy = String(Boolean(activity));
    this.fold.hidden = !reasoning;
    this.summary.textContent = activity && !text ? "Thinking…" : "Reasoning";
    Object.assign(this.status, { textContent: activity ?? status, className: failed ? "error" : "status" });
    if (reasoning !== this.drawnReasoning) renderMarkdown(this.thoughts, (this.drawnReasoning = reasoning));
    if (text !== this.drawnText) renderMarkdown(this.body, (this.drawnText = text));
  }
}

const views = new WeakMap();

// Follows the end of the conversation, unless the reader has scrolled away from it.
export function drawLog(conversation, actions, { toEnd = false } = {}) {
  const scroller = $("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  const { running } = conversation;
  setChildren($("log"), conversation.path().map((message) => {
    if (!views.has(message)) views.set(message, new (message.role === "user" ? QuestionView : AnswerView)(message, actions));
    const view = views.get(message);
    view.update(conversation.childrenOf(message.parent), Boolean(running), running?.answer === message ? running.activity : undefined);
    return view.node;
  }));
  if (atEnd || toEnd) scroller.scrollTop = scroller.scrollHeight;
}
