// Markdown to DOM nodes. marked finds the tokens, KaTeX draws the maths, and highlight.js colours the code. A build may
// lack any of them. Text only ever becomes text nodes: HTML is shown as it was written, and no picture is fetched.
import { copyButton, element, setChildren } from "./dom.js";

const { marked, katex, hljs } = globalThis;

// In characters. Longer ones are shown as plain text, because the libraries can take quadratic time.
const MAX_TEXT = 200_000;
const MAX_CODE = 50_000;
const MAX_FORMULA = 5_000;
const MAX_MARKS = 500; // Stars, or underscores, in the rest of a paragraph.

const DISPLAY_MATHS = /^(?:\$\$([^]+?)\$\$|\\\[([^]+?)\\\])/;
const MATHS_BLOCK = /^ {0,3}(?:\$\$((?:(?!\$\$)[^])+)\$\$|\\\[((?:(?!\\\])[^])+)\\\]) *(?:\n|$)/;
// Prices and the shell's variables are not maths: no space inside either dollar sign, and no word after the second.
const INLINE_MATHS = /^(?:\$(?!\s)((?:\\.|[^\\$`\n])+)(?<!\s)\$(?!\w)|\\\(([^]+?)\\\))/;
// With a space inside both signs, it must look like TeX.
const SPACED_MATHS = /^\$ (?=[^$\n]*[\\^_])([^$`\n]+) \$(?!\w)/;
// In KaTeX before 0.16.10, a macro can get round the limit on expansions and never end.
const DEFINES_MACRO = /\\([egx]?def|(future)?let|(re)?newcommand|providecommand)(?![a-zA-Z])/;

// marked turns the tabs that begin a line into spaces, which would spoil a Makefile, and ends a table's cell at the bar
// in $|x|$. Two noncharacters stand in for those while it reads.
const [TAB, BAR] = ["\ufdd0", "\ufdd1"];
const FENCED = /^ *(`{3,}|~{3,})[^`\n]*\n[^]*?(?:^ *\1|(?![^]))/gm;
const MATHS_OR_CODE = /\B\$(?!\s)[^$`]+(?<!\s)\$(?!\w)|`[^`]+`/g;

function disguised(text) {
  const hideBars = (span) => span.replace(span.startsWith("$") ? /\|/g : /(?<!\\)\|/g, BAR);
  return text
    .replace(FENCED, (fenced) => fenced.replaceAll("\t", TAB))
    .replace(/^ *\|.*/gm, (row) => row.replace(MATHS_OR_CODE, hideBars));
}

const restoredToken = (json) => JSON.parse(json.replaceAll(TAB, "\\t").replaceAll(BAR, "|"));

function mathsAt(source, pattern, isDisplay) {
  const match = pattern.exec(source);
  return match ? { type: "maths", raw: match[0], tex: match[1] ?? match[2], isDisplay } : undefined;
}

const indexOf = (pattern) => (source) => pattern.exec(source)?.index;

marked?.use({
  mangle: false,
  // Undefined means that there is no such token here, and false leaves the matter to marked.
  tokenizer: {
    html() {},
    tag() {},
    emStrong: (source) => (/^[*_]/.test(source) && source.split(source[0], MAX_MARKS).length < MAX_MARKS ? false : undefined),
    // An underlined heading of several lines would swallow a formula that has "=" on a line of its own.
    lheading: (source) => (/^.+\n *[=-]/.test(source) ? false : undefined),
  },
  extensions: [
    { name: "maths", level: "block", start: indexOf(/\n {0,3}(\$\$|\\\[) *\n/), tokenizer: (source) => mathsAt(source, MATHS_BLOCK, true) },
    {
      name: "maths",
      level: "inline",
      start: indexOf(/\$/),
      tokenizer: (source) =>
        mathsAt(source, DISPLAY_MATHS, true) ?? mathsAt(source, INLINE_MATHS, false) ?? mathsAt(source, SPACED_MATHS, false),
    },
    {
      // CommonMark reads a*b + c*d as emphasis. Between two operands, stars are an operator.
      name: "operator",
      level: "inline",
      tokenizer(source, before) {
        const raw = /^\*{1,2}(?=[\w([-])/.exec(source)?.[0];
        return raw && /[\w)\]]/.test(before.at(-1)?.raw.at(-1) ?? "") ? { type: "operator", raw } : undefined;
      },
    },
    {
      // It is the only way to break a line in a table's cell.
      name: "br",
      level: "inline",
      tokenizer(source) {
        const raw = /^<br ?\/?>/.exec(source)?.[0];
        return raw && { type: "br", raw };
      },
    },
  ],
});
hljs?.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });

// The browser has the table of entities. Its parser is only ever given one of them at a time.
const entityPolicy = globalThis.trustedTypes?.createPolicy("entity", { createHTML: (entity) => entity });
const entityReader = element("textarea");

function decodeEntities(text) {
  return text.replace(/&#?\w{1,32};/g, (entity) => {
    entityReader.innerHTML = entityPolicy?.createHTML(entity) ?? entity;
    // An entity has two characters at most. More means that the browser read only its start, as &para in &params;.
    return [...entityReader.textContent].length <= 2 ? entityReader.textContent : entity;
  });
}

const plain = (text) => element("p", { className: "plain" }, [text]);

// highlight.js gives escaped text within nested spans, and no other tags.
function highlighted(text, language) {
  if (text.length > MAX_CODE || !hljs?.getLanguage(language)) return element("code", {}, [text]);
  const open = [element("code")];
  for (const [piece, className] of hljs.highlight(language, text, true).value.matchAll(/<span class="([^"]*)">|<\/span>|[^<]+/g)) {
    if (className !== undefined) open.push(open.at(-1).appendChild(element("span", { className })));
    else if (piece === "</span>") open.pop();
    else open.at(-1).append(decodeEntities(piece));
  }
  return open[0];
}

function code({ text, lang }) {
  const [language] = /^\S*/.exec(lang ?? "");
  const bar = element("div", { className: "bar" }, [element("span", {}, [language]), copyButton(() => text)]);
  return element("div", { className: "code" }, [bar, element("pre", {}, [highlighted(text, language)])]);
}

function maths({ raw, tex, isDisplay }) {
  const node = element("span", { className: isDisplay ? "maths display" : "maths" }, [raw]);
  if (!katex || tex.length > MAX_FORMULA || DEFINES_MACRO.test(tex)) return node;
  try {
    katex.render(tex, node, { displayMode: isDisplay, strict: false, maxSize: 20 });
  } catch {
    node.textContent = raw; // It is not TeX that KaTeX knows.
  }
  return node;
}

function link(token, label) {
  const href = decodeEntities(token.href);
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return token.raw;
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

function listItem({ task, checked, tokens }) {
  const box = task ? [element("input", { type: "checkbox", disabled: true, defaultChecked: checked })] : [];
  return element("li", {}, [...box, ...nodesOf(tokens)]);
}

function table({ header, rows, align }) {
  const row = (tag, cells) =>
    element("tr", {}, cells.map((cell, column) => element(tag, { className: align[column] ?? "left" }, nodesOf(cell.tokens))));
  return element("table", {}, [row("th", header), ...rows.map((cells) => row("td", cells))]);
}

// The `text` of an inline token is escaped in some versions of marked and not in others, so these read `raw`.
function nodeOf(token) {
  const around = (tag) => element(tag, {}, nodesOf(token.tokens));
  switch (token.type) {
    case "blockquote": case "em": return around(token.type);
    case "br": case "hr": return element(token.type);
    case "checkbox": case "def": case "space": return [];
    case "code": return code(token);
    case "codespan": return element("code", {}, [token.raw.replace(/^`+|`+$/g, "").replace(/^ (.+) $/s, "$1")]);
    case "del": return token.raw.startsWith("~~") ? around("del") : ["~", ...nodesOf(token.tokens), "~"]; // As in 5~10.
    case "escape": return token.raw.slice(1);
    case "heading": return around(`h${token.depth}`);
    case "image": return link(token, [decodeEntities(token.text) || token.href]);
    case "link": return link(token, nodesOf(token.tokens));
    case "list": return element(token.ordered ? "ol" : "ul", token.ordered ? { start: token.start } : {}, token.items.map(listItem));
    case "maths": return maths(token);
    case "paragraph": return around("p");
    case "strong": return /^__\w+__$/.test(token.raw) ? token.raw : around("strong"); // As in __init__.
    case "table": return table(token);
    case "text": return token.tokens ? nodesOf(token.tokens) : decodeEntities(token.raw);
    default: return token.raw;
  }
}

const nodesOf = (tokens) => tokens.flatMap(nodeOf);

const drawn = new WeakMap(); // For each container, its blocks as {key, nodes}.

// Blocks that have not changed are left alone, so that text can be selected while more arrives.
export function renderMarkdown(container, text) {
  let blocks = [{ nodes: [plain(text)] }];
  try {
    if (marked && text.length <= MAX_TEXT) {
      const before = drawn.get(container) ?? [];
      // Code that is still being written counts as code only if its last line has ended.
      blocks = marked.lexer(`${disguised(text)}\n`).map((token, index) => {
        const key = JSON.stringify(token);
        if (before[index]?.key === key) return before[index];
        return { key, nodes: [...element("div", {}, nodesOf([restoredToken(key)])).childNodes] };
      });
    }
  } catch (error) {
    console.warn(error); // Such as quotes that are nested deeper than the stack. The text stays plain.
  }
  drawn.set(container, blocks);
  setChildren(container, blocks.flatMap((block) => block.nodes));
}
