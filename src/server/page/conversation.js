// One chat, as a tree of messages. Editing a message, or regenerating one, adds a version beside it and loses nothing.
import { notify } from "./dom.js";
import { deleteChat, loadChat, newId, saveChat } from "./store.js";

const MAX_TITLE = 80;

export class Conversation {
  running = null; // Set while an answer is being written; see answering.js.
  isDeleted = false;

  constructor(chat = { id: newId(), leaf: null }, messages = []) {
    this.chat = chat;
    this.messages = new Map(messages.map((message) => [message.id, message])); // The oldest first.
  }

  static async load(id) {
    const [chat, messages] = await loadChat(id);
    return new Conversation(chat, messages);
  }

  // The messages from the first to `leaf`; by default, those on show.
  path(leaf = this.chat.leaf) {
    const path = [];
    for (let message = this.messages.get(leaf); message; message = this.messages.get(message.parent)) path.push(message);
    return path.reverse();
  }

  childrenOf(parent) {
    return [...this.messages.values()].filter((message) => message.parent === parent);
  }

  add(parent, fields) {
    const message = { chat: this.chat.id, id: newId(), parent, ...fields };
    this.messages.set(message.id, message);
    this.chat.leaf = message.id;
    this.chat.updated = Date.now();
    this.chat.title ??= [...(message.text.trim() || message.files[0].name).slice(0, 2 * MAX_TITLE)].slice(0, MAX_TITLE).join("");
    return message;
  }

  // Shows this version of a message, and the latest of what followed it.
  choose(version) {
    for (let next = version; next; next = this.childrenOf(next.id).at(-1)) this.chat.leaf = next.id;
    return this.save();
  }

  takeBack(question, answer) {
    for (const { id } of [question, answer]) this.messages.delete(id);
    this.chat.leaf = question.parent;
    return this.messages.size > 0 ? this.save([], [question, answer]) : this.delete();
  }

  async save(changed = [], removed = []) {
    if (this.isDeleted) return;
    try {
      await saveChat(this.chat, changed, removed);
    } catch (error) {
      notify(`The browser could not keep this chat (${error?.name}). Export it before you leave the page.`);
    }
  }

  // Nothing more is written of it, not even the answer that this stops.
  abandon() {
    this.isDeleted = true;
    this.running?.abort();
  }

  delete() {
    this.abandon();
    return deleteChat(this.chat.id);
  }
}
