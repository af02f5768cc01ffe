// The address holds the view, the filters and what is open, so that a link can be shared. Each entry
// of the history also holds how far the reader had scrolled, for Back and for a reload.

const FIELDS = ["q", "show", "backend", "suite", "operator"];
const NARROWINGS = { outcome: "Only", gap: "Known gap", change: "Only" }; // Filters that only a link sets.
const FILTERS = [...FIELDS, ...Object.keys(NARROWINGS)];
const MOST_ROWS_SOUGHT = 6400; // For the row of a shared result. More would take seconds to draw.
const SCROLL_PAUSE = 100; // In milliseconds. Browsers limit how often the history may change.

const form = byId("filters");
const dialog = byId("details");
let drawn = null; // The address of the view that is on show.
let openedFrom = null; // The link to the result whose details are on show.

function address(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

function currentState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.has(given.get("view")) ? given.get("view") : [...VIEWS.keys()][0];
  return { view, ...Object.fromEntries([...FILTERS, "open"].map((name) => [name, given.get(name) ?? ""])) };
}

function drawFilters() {
  const choices = {
    show: ["All results", [...SHOW.keys()]],
    backend: ["All backends", backendNames],
    suite: ["All suites", report.suites],
    operator: ["All operators", operatorNames],
  };
  for (const [name, [all, values]] of Object.entries(choices)) {
    replace(form.elements[name], new Option(all, ""), values.map((value) => new Option(plain(value), value)));
  }
  replace(byId("views"), [...VIEWS.keys()].map((view) => el("a", { "data-view": view },
    capitalised(view), failuresIn(view) > 0 && [" ", el("span", { class: "failing" }, number(failuresIn(view)))])));
}

// Gives whether it is another view than before.
function drawView(state) {
  if (drawn === address(state)) return false;
  drawn = address(state);
  for (const name of FIELDS) {
    if (form.elements[name].value !== state[name]) form.elements[name].value = state[name];
    form.elements[name].hidden = name !== "q" && (FOLDS.includes(state.view) || !report.backends.length);
  }
  replace(byId("narrowed"), Object.entries(NARROWINGS).map(([name, label]) => state[name] &&
    el("a", { href: address({ ...state, [name]: "" }), title: "Remove this filter" }, `${label}: ${state[name]} ✕`)));
  for (const link of byId("views").children) {
    // The views of results share their filters. Hunts and conversions each have a search of their own.
    const { view } = link.dataset;
    const kept = [view, state.view].some((each) => FOLDS.includes(each)) ? [] : FIELDS;
    link.href = address({ view, ...Object.fromEntries(kept.map((name) => [name, state[name]])) });
    link.ariaCurrent = view === state.view ? "page" : null;
  }
  for (const id of FOLDS) byId(id).hidden = id !== state.view;
  drawRows = () => 0;
  const [count, content] = VIEWS.get(state.view)(state);
  byId("count").textContent = count;
  replace(byId("view"), content);
  fitTable();
  return true;
}

// The link or the fold that `open` names, for which more of the table may have to be drawn.
function opener({ view, open }) {
  if (FOLDS.includes(view)) return byId(view).querySelector("details[open] > summary");
  const find = () => byId("view").querySelector(`[data-open="${CSS.escape(plain(open))}"]`);
  for (let count = PAGE_ROWS; count <= MOST_ROWS_SOUGHT && !find(); count *= 2) drawRows(count);
  return find();
}

function followAddress({ isFirst = false } = {}) {
  const state = currentState();
  const place = history.state;
  const cell = cellOfKey(state.open);
  if (!cell && dialog.open) {
    dialog.close();
    openedFrom?.focus({ preventScroll: true });
  }
  const isNew = drawView({ ...state, open: "" });
  if (isNew) drawRows(place?.rows ?? 0);
  if (FOLDS.includes(state.view)) openFolds(state);
  const link = state.open && opener(state);
  if (link) link.focus({ preventScroll: true });
  if (isNew) fitTable();
  markOpen(cell && link);
  if (cell) {
    drawDetails(cell);
    dialog.show(); // It is not modal, so that the next result is one click away.
    dialog.querySelector(".close").focus({ preventScroll: true });
    dialog.scrollTop = place?.within ?? 0;
  }
  if (place) {
    scrollTo(0, place.top);
  } else if (link && isNew) {
    link.scrollIntoView({ block: cell ? "center" : "start" });
  } else if (isNew && !isFirst && !byId("views").contains(document.activeElement)) {
    // After a link anywhere but in the row of views, take the reader to what it led to.
    byId("views").querySelector("[aria-current]").focus({ preventScroll: true });
    byId("views").scrollIntoView();
  }
  rememberPlace();
}

function markOpen(link) {
  openedFrom?.removeAttribute("aria-current");
  openedFrom = link || null;
  openedFrom?.setAttribute("aria-current", "true");
}

function closeDetails() {
  if (dialog.open) location.hash = address({ ...currentState(), open: "" });
}

function rememberPlace(hash = location.hash) {
  history.replaceState({ top: scrollY, within: dialog.scrollTop, rows: drawRows(0) }, "", hash || null);
}

function applyFilters(filters) {
  const state = { ...currentState(), ...filters, open: "" };
  dialog.close();
  drawView(state);
  rememberPlace(address({ ...state, open: FOLDS.includes(state.view) ? foldsThatAreOpen(state.view) : "" }));
}

form.addEventListener("input", () => applyFilters(Object.fromEntries(new FormData(form))));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  document.querySelector("#view [tabindex='0'], .folds:not([hidden]) details:not([hidden]) > summary")?.focus();
});
byId("clear").addEventListener("click", () => applyFilters(Object.fromEntries(FILTERS.map((name) => [name, ""]))));
addEventListener("toggle", ({ target }) => {
  const state = currentState();
  if (target.closest(".folds:not([hidden])")) rememberPlace(address({ ...state, open: foldsThatAreOpen(state.view) }));
}, true);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeDetails();
  if (event.key === "/" && event.target !== form.elements.q) {
    event.preventDefault();
    form.elements.q.focus();
  }
});

// A click on the bare page closes the details. A selection that is dragged out of them is no click.
let pressed = null;
addEventListener("pointerdown", ({ target }) => { pressed = target; });
document.body.addEventListener("click", ({ target }) => {
  if (target === pressed && !target.closest("dialog, a, button, input, select, summary")) closeDetails();
});

let scrolling;
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberPlace, SCROLL_PAUSE);
}, true);
addEventListener("click", () => rememberPlace(), true);
addEventListener("hashchange", () => followAddress());
addEventListener("resize", fitTable);

history.scrollRestoration = "manual";
drawOverview();
drawFilters();
followAddress({ isFirst: true });
