// Building blocks. Text reaches the page only as text nodes and attributes, never as markup.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);

const number = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const slug = (words) => words.replaceAll(" ", "-");

const TERMINAL_CODE = new RegExp(report.terminal_code, "g");

// As `plain` in wording.py: without terminal codes, and with other control characters spelled out.
function plain(text) {
  return text.replaceAll("\0", "").replace(TERMINAL_CODE, "").replace(/\r\n?/g, "\n")
    .replace(/[^\P{Cc}\t\n]/gu, (c) => `\\x${c.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

// Children may be nested in arrays, and empty ones are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, plain(String(value)));
  }
  for (const child of children.flat(Infinity)) {
    if (child) node.append(typeof child === "string" ? plain(child) : child);
  }
  return node;
}

function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replace(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// A line may end between the parts of a name.
function named(text, attributes = {}) {
  const parts = plain(text).split(/(?<=[_/.:@])/);
  return el("bdi", attributes, parts.map((part, index) => [index > 0 && el("wbr"), part]));
}

function sign(kind) {
  return el("span", { class: "sign", "aria-hidden": "true" }, report.signs[kind]);
}

function tag(kind, words = kind) {
  return el("span", { class: `chip ${slug(kind)}` }, sign(kind), words);
}

function tagLink(kind, words, attributes) {
  return el("a", { class: `chip ${slug(kind)}`, ...attributes }, sign(kind), words);
}

function nothingMatches() {
  return el("p", { class: "empty" }, "Nothing matches.");
}

function clipped(text) {
  return text && el("span", { class: "clipped" }, text);
}

// A link from a known gap, which is only followed if it is a web address.
function upstream(link) {
  return /^https?:\/\//.test(link) ? el("a", { href: link, rel: "noreferrer" }, named(link)) : link;
}
