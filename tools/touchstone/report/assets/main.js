// The view and the filters live in the address, so that Back works and a link can be shared.

const FILTERS = ["q", "show", "backend", "suite", "operator"];
const form = byId("filters");

function address(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

function currentState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.has(given.get("view")) ? given.get("view") : [...VIEWS.keys()][0];
  return { view, ...Object.fromEntries(FILTERS.map((name) => [name, given.get(name) ?? ""])) };
}

function drawView() {
  const state = currentState();
  for (const name of FILTERS) {
    if (form.elements[name].value !== state[name]) form.elements[name].value = state[name];
  }
  for (const link of byId("views").children) {
    link.href = address({ ...state, view: link.textContent });
    link.ariaCurrent = link.textContent === state.view ? "page" : null;
  }
  const [count, content] = VIEWS.get(state.view)(state);
  byId("count").textContent = count;
  replace(byId("view"), content);
}

function drawFilters() {
  const operators = new Set();
  for (const row of rows.values()) for (const operator of row.operators) operators.add(operator);
  const choices = {
    show: ["All results", [...SHOW.keys()]],
    backend: ["All backends", backendNames],
    suite: ["All suites", report.suites],
    operator: ["All operators", [...operators].sort()],
  };
  for (const [name, [all, values]] of Object.entries(choices)) {
    replace(form.elements[name], new Option(all, ""), values.map((value) => new Option(value, value)));
  }
  replace(byId("views"), [...VIEWS.keys()].map((view) => el("a", {}, view)));
}

function applyFilters(filters) {
  history.replaceState(null, "", address({ view: currentState().view, ...filters }));
  drawView();
}

form.addEventListener("input", () => applyFilters(Object.fromEntries(new FormData(form))));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  byId("view").querySelector("[tabindex='0']")?.focus();
});
byId("clear").addEventListener("click", () => applyFilters({}));
byId("details").addEventListener("click", ({ target, currentTarget }) => {
  if (target === currentTarget) currentTarget.close(); // The backdrop.
});
addEventListener("hashchange", () => {
  drawView();
  // After a link anywhere but in the row of views, take the reader to what it led to.
  if (!byId("views").contains(document.activeElement)) {
    byId("views").querySelector("[aria-current]").focus({ preventScroll: true });
    byId("views").scrollIntoView();
  }
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== form.elements.q && !byId("details").open) {
    event.preventDefault();
    form.elements.q.focus();
  }
});

drawOverview();
drawFilters();
drawView();
