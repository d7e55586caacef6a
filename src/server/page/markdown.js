// Markdown to DOM nodes. Text only ever becomes text nodes: no string is parsed as HTML, and no picture is fetched.

const MAX_DEPTH = 12;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^[ |:]*-[-|: ]*$/;

// Spans have a longest length, so that a text full of marks that never close takes linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,999}?)(?<=\S)\*\*(?!\*)/,
    /\*(?<em>[^\s*].{0,999}?)(?<=[^\s*])\*(?!\*)/,
    /(?<!\w)_(?<underscored>[^\s_].{0,999}?)(?<=\S)_(?!\w)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /!?\[(?<label>[^\]\n]{1,500})\]\((?<url>https?:\/\/[^\s)]{1,2000})\)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

function span({ escaped, code, strong, em, underscored, del, label, url }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", {}, [code]);
  if (url) return element("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, [label]);
  return element(strong ? "strong" : del ? "del" : "em", {}, inline(strong ?? del ?? em ?? underscored, depth + 1));
}

function inline(text, depth = 0) {
  const nodes = [];
  let end = 0;
  for (const match of depth < MAX_DEPTH ? text.matchAll(INLINE) : []) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

const indentOf = (line) => line.search(/[^ ]|$/);
const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);

// Reads blocks off the front of a list of lines. One that is still being written is shown as far as it goes.
class Blocks {
  constructor(lines, depth) {
    Object.assign(this, { lines, depth, at: 0 });
  }

  read() {
    const nodes = [];
    for (;;) {
      this.takeWhile((line) => !line.trim());
      if (this.at >= this.lines.length) return nodes;
      nodes.push((this.reader() ?? this.paragraph).call(this));
    }
  }

  reader() {
    const [line, next = ""] = [this.lines[this.at], this.lines[this.at + 1]];
    if (this.depth > MAX_DEPTH) return undefined;
    if (FENCE.test(line)) return this.code;
    if (HEADING.test(line)) return this.heading;
    if (RULE.test(line)) return this.rule;
    if (QUOTE.test(line)) return this.quote;
    if (ITEM.test(line)) return this.list;
    return line.includes("|") && next.includes("|") && TABLE_RULE.test(next) ? this.table : undefined;
  }

  take() {
    return this.lines[this.at++];
  }

  takeWhile(belongs) {
    const taken = [];
    while (this.at < this.lines.length && belongs(this.lines[this.at])) taken.push(this.take());
    return taken;
  }

  nested(tag, lines) {
    return element(tag, {}, new Blocks(lines, this.depth + 1).read());
  }

  paragraph() {
    const lines = [this.take(), ...this.takeWhile((line) => line.trim() && !this.reader())];
    return element("p", {}, inline(lines.join("\n")));
  }

  code() {
    const opening = this.take();
    const fence = FENCE.exec(opening)[1];
    const lines = this.takeWhile((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
    const text = lines.map((line) => line.slice(Math.min(indentOf(line), indentOf(opening)))).join("\n");
    this.take();
    const copy = { type: "button", hidden: !navigator.clipboard, onclick: () => navigator.clipboard.writeText(text) };
    const listing = element("pre", {}, [element("code", {}, [text])]);
    return element("div", { className: "code" }, [listing, element("button", copy, ["Copy"])]);
  }

  heading() {
    const [, marks, title] = HEADING.exec(this.take());
    return element(`h${marks.length}`, {}, inline(title));
  }

  rule() {
    this.take();
    return element("hr");
  }

  quote() {
    return this.nested("blockquote", this.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, "")));
  }

  list() {
    const isNumber = (mark) => /\d/.test(mark);
    const first = ITEM.exec(this.lines[this.at])[2];
    const list = isNumber(first) ? element("ol", { start: parseInt(first, 10) }) : element("ul");
    while (this.at < this.lines.length && this.reader() === this.list) {
      const [prefix, indent, mark] = ITEM.exec(this.lines[this.at]);
      if (isNumber(mark) !== isNumber(first)) break;
      const head = this.take().slice(prefix.length);
      const rest = this.takeWhile((line) => !line.trim() || indentOf(line) >= indent.length + 2);
      list.append(this.nested("li", [head, ...rest.map((line) => line.slice(Math.min(indentOf(line), prefix.length)))]));
    }
    return list;
  }

  table() {
    const [head, rule, ...body] = this.takeWhile((line) => line.includes("|"));
    const sides = cells(rule).map((cell) => (/:-+:/.test(cell) ? "center" : /-:/.test(cell) ? "right" : "left"));
    const row = (tag, line) =>
      element("tr", {}, cells(line).map((text, column) => {
        const cell = element(tag, {}, inline(text.trim()));
        cell.style.textAlign = sides[column] ?? "left";
        return cell;
      }));
    return element("table", {}, [row("th", head), ...body.map((line) => row("td", line))]);
  }
}

// Blocks that have not changed are left alone, so that text can be selected while more arrives.
export function renderMarkdown(container, text) {
  const blocks = new Blocks(text.split(/\r\n|[\n\r\u2028\u2029]/), 0).read();
  blocks.forEach((block, index) => {
    const old = container.children[index];
    if (!old) container.append(block);
    else if (!old.isEqualNode(block)) old.replaceWith(block);
  });
  while (container.children.length > blocks.length) container.lastChild.remove();
}
