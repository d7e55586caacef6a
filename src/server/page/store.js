// The chats, in the browser's IndexedDB. Each message is a record of its own, so an attachment is written once, and two
// tabs that add to one chat lose nothing of each other's.
//
// A chat is {id, title, model, updated, leaf}. A message is {chat, id, parent, role, text}, and has `files` if it is the
// user's, or else `reasoning`, `model`, `status`, `failed` and `usedTokens`.

function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

let database;

async function begin(mode) {
  database ??= settled(Object.assign(indexedDB.open("gemlet", 1), {
    onupgradeneeded({ target: { result } }) {
      result.createObjectStore("chats", { keyPath: "id" });
      result.createObjectStore("messages", { keyPath: ["chat", "id"] });
    },
  }));
  const transaction = (await database).transaction(["chats", "messages"], mode);
  return { transaction, chats: transaction.objectStore("chats"), messages: transaction.objectStore("messages") };
}

const messagesOf = (id) => IDBKeyRange.bound([id], [id, []]);

// Other tabs get {id, isDeleted} for each change.
export const changes = new BroadcastChannel("gemlet");

async function write(change, action) {
  const stores = await begin("readwrite");
  action(stores);
  stores.transaction.commit(); // At once, in case the page is about to go.
  await new Promise((resolve, reject) => {
    stores.transaction.oncomplete = resolve;
    stores.transaction.onabort = () => reject(stores.transaction.error);
  });
  changes.postMessage(change);
}

// Later ids sort after earlier ones.
let latestTime = 0;
export function newId() {
  latestTime = Math.max(Date.now(), latestTime + 1);
  return `${latestTime.toString(36)}-${Math.random().toString(36).slice(2, 8)}`;
}

export function saveChat(chat, changed, removed) {
  return write({ id: chat.id }, ({ chats, messages }) => {
    chats.put(chat);
    for (const message of changed) messages.put(message);
    for (const message of removed) messages.delete([chat.id, message.id]);
  });
}

export function deleteChat(id) {
  return write({ id, isDeleted: true }, ({ chats, messages }) => {
    chats.delete(id);
    messages.delete(messagesOf(id));
  });
}

export async function loadChat(id) {
  const { chats, messages } = await begin("readonly");
  return Promise.all([settled(chats.get(id)), settled(messages.getAll(messagesOf(id)))]);
}

const folded = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "").toLowerCase();

// Those whose messages or file names hold every word of the query, whatever the case and accents; the latest first.
export async function findChats(query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  const { chats, messages } = await begin("readonly");
  const [all, said] = await Promise.all([settled(chats.getAll()), words.length ? settled(messages.getAll()) : []]);
  const missing = new Map(all.map((chat) => [chat.id, words]));
  for (const { chat, text, files = [] } of said) {
    const content = folded([text, ...files.map((file) => file.name)].join("\n"));
    missing.set(chat, missing.get(chat).filter((word) => !content.includes(word)));
  }
  return all.filter((chat) => missing.get(chat.id).length === 0).sort((a, b) => b.updated - a.updated);
}
