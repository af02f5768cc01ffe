// Building blocks. Text reaches the page only as text nodes and attributes, never as markup.

const PAGE_ROWS = 100;

const byId = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const firstLine = (text = "") => text.split("\n", 1)[0];
const slug = (words) => words.replaceAll(" ", "-");

// Children may be nested in arrays, and empty ones are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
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

// Rows are drawn a page at a time, so a table costs the same however many it has.
function table(headings, items, cellsOf, { page = PAGE_ROWS, kind = "" } = {}) {
  if (!items.length) return el("p", { class: "empty" }, "Nothing matches.");
  const body = el("tbody", { keydown: moveFocus, focusin: holdTabStop });
  const more = el("button", { class: "more", click: showMore });

  function addPage() {
    for (const item of items.slice(body.rows.length, body.rows.length + page)) {
      const [name, ...rest] = cellsOf(item);
      const row = el("tr", {}, el("th", { scope: "row" }, name), rest.map((c) => el("td", {}, c)));
      for (const control of controls(row)) control.tabIndex = -1;
      body.append(row);
    }
    const left = items.length - body.rows.length;
    more.hidden = !left;
    more.textContent = `Show ${Math.min(left, page)} more of ${number(left)}`;
  }

  function showMore() {
    const next = body.rows.length;
    addPage();
    controls(body.rows[next])[0]?.focus();
  }

  // The table is one stop for Tab, and the arrow keys move within it.
  function holdTabStop({ target }) {
    body.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
  }

  function moveFocus(event) {
    const row = event.target.closest("tr");
    const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
    if (!steps[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = steps[event.key];
    if (row.sectionRowIndex + down === body.rows.length) addPage();
    const there = controls(body.rows[row.sectionRowIndex + down] ?? row);
    there[Math.min(controls(row).indexOf(event.target) + across, there.length - 1)]?.focus();
  }

  addPage();
  controls(body)[0]?.setAttribute("tabindex", 0);
  const head = el("thead", {}, el("tr", {}, headings.map((h) => el("th", { scope: "col" }, h))));
  return el("div", { class: `table ${kind}` }, el("table", {}, head, body), more);
}

function controls(node) {
  return [...node.querySelectorAll("button, a")];
}

// A link from a known gap, which is only followed if it is a web address.
function upstream(link) {
  return /^https?:\/\//.test(link) ? el("a", { href: link, rel: "noreferrer" }, link) : link;
}
