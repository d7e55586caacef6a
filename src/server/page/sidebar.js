// The list of chats, with its search. On a narrow screen it slides over the page.
import { $, element } from "./dom.js";
import { findChats } from "./store.js";

let currentId;
let latestSearch = 0;

export function setSidebarOpen(isOpen) {
  document.body.classList.toggle("sidebar-open", isOpen);
  $("menu").ariaExpanded = String(isOpen);
}

function row({ id, title, updated }) {
  const link = element("a", { href: `#${id}`, title: new Date(updated).toLocaleString(), onclick: () => setSidebarOpen(false) }, [title]);
  if (id === currentId) link.ariaCurrent = "page";
  return element("li", {}, [link]);
}

export async function drawSidebar(id = currentId) {
  currentId = id;
  const search = ++latestSearch;
  const query = $("search").value;
  const chats = await findChats(query);
  if (search !== latestSearch) return;
  const nothing = element("li", { className: "empty" }, [query.trim() ? "No chat has those words." : "Chats are kept in this browser."]);
  $("chats").replaceChildren(...(chats.length > 0 ? chats.map(row) : [nothing]));
}

$("search").oninput = () => drawSidebar();
$("menu").onclick = () => setSidebarOpen(true);
$("shade").onclick = () => setSidebarOpen(false);
