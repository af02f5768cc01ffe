// Tables, which are drawn a page at a time, so that one costs the same however many rows it has.

const PAGE_ROWS = 100;

// Draws the table that is on show up to a number of rows, and gives how many it then has.
let drawRows = () => 0;

function table(headings, items, cellsOf, { page = PAGE_ROWS, kind = "" } = {}) {
  if (!items.length) return nothingMatches();
  const body = el("tbody", { keydown: moveFocus, focusin: holdTabStop });
  const more = el("button", { class: "more", click: showMore });

  function drawUpTo(count) {
    for (const item of items.slice(body.rows.length, count)) {
      const [name, ...rest] = cellsOf(item);
      const row = el("tr", {}, el("th", { scope: "row" }, name),
        rest.map((cell, index) => el("td", { "data-label": headings[index + 1] }, cell)));
      for (const control of row.querySelectorAll("a")) control.tabIndex = -1;
      body.append(row);
    }
    const left = items.length - body.rows.length;
    more.hidden = !left;
    more.textContent = `Show ${Math.min(left, page)} more of ${number(left)}`;
    return body.rows.length;
  }

  function addPage() {
    drawUpTo(body.rows.length + page);
    fitTable();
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
    const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
    if (!steps[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = steps[event.key];
    const inRow = controls(event.target.closest("tr"));
    (down ? inColumn(event.target, down) : inRow[inRow.indexOf(event.target) + across])?.focus();
  }

  // The next link up or down in the same column, and of the same kind if that cell has one.
  function inColumn(link, down) {
    const { cellIndex, parentNode: row } = link.closest("td, th");
    for (let index = row.sectionRowIndex + down; index >= 0 && index < items.length; index += down) {
      if (index === body.rows.length) addPage();
      const links = [...body.rows[index].cells[cellIndex].querySelectorAll("a")];
      if (links.length) return links.find((other) => other.className === link.className) ?? links[0];
    }
    return null;
  }

  drawRows = drawUpTo;
  drawUpTo(page);
  controls(body)[0]?.setAttribute("tabindex", 0);
  const head = el("thead", {}, el("tr", {}, headings.map((h) => el("th", { scope: "col" }, named(h)))));
  return el("div", { class: `table ${kind}` }, el("table", {}, head, body), more);
}

// A case's name leads where one of its cells does, so the keys pass over it.
function controls(node) {
  return [...node.querySelectorAll("a:not(.name)")];
}

// A table never scrolls sideways, which would cost it its fixed heading. If its columns do not
// fit, each row becomes a block in which every cell has a label.
function fitTable() {
  const box = byId("view").querySelector(".table");
  box?.classList.remove("stacked");
  box?.classList.toggle("stacked", box.firstChild.offsetWidth > box.clientWidth);
}
