// Small helpers for the document. A string that is given as a child always becomes a text node.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

export const button = (label, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, [label]);

// Makes `nodes` the children of `parent`. Those that are in place are left alone, and keep their selection and playback.
export function setChildren(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

// Enter sends, except with Shift, in an input method, or on a keyboard on the screen, where it is the only new line.
export function onEnter(textarea, send) {
  textarea.addEventListener("keydown", (event) => {
    const isComposing = event.isComposing || event.keyCode === 229; // Safari gives only the code.
    if (event.key !== "Enter" || event.shiftKey || isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send();
  });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that came from another machine without TLS has only the old command.
  const box = element("textarea", { value: text, readOnly: true, className: "unseen" });
  document.body.append(box);
  box.select();
  const copied = document.execCommand("copy");
  box.remove();
  if (!copied) throw new Error("The browser would not copy the text.");
}

export function copyButton(getText) {
  const node = button("Copy", async () => {
    await copy(getText());
    node.textContent = "Copied";
    setTimeout(() => (node.textContent = "Copy"), 1500);
  }, { className: "copy" });
  return node;
}

const urlsInUse = new FinalizationRegistry((url) => URL.revokeObjectURL(url));

// Gives the node a URL for the blob, which lasts as long as the node does.
export function withBlob(node, property, blob) {
  node[property] = URL.createObjectURL(blob);
  urlsInUse.register(node, node[property]);
  return node;
}
