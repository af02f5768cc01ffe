// The views under the overview. Each takes the filters, and gives a count and what to show.

const UNEXPECTED_ROWS = 1000;

const failures = report.other_failures.length + report.backends.reduce((n, b) => n + b.totals.unexpected, 0);
const hasCases = report.backends.length > 0;
const FOLDS = ["hunts", "conversions"].filter((id) => byId(id).hasChildNodes());

// The page opens on the first.
const VIEWS = new Map([
  failures > 0 && hasCases && ["unexpected", unexpectedView],
  report.since && ["changes", changesView],
  ...(hasCases || !FOLDS.length
    ? [["cases", casesView], ["operators", operatorsView], ["known gaps", gapsView], ["suites", suitesView]] : []),
  ...FOLDS.map((id) => [id, foldsView]),
].filter(Boolean));

function unexpectedView(filters) {
  const results = matchingCells(filters).filter(({ result }) => result.kind === "unexpected").map((cell) => {
    const { backend, verdict, message, gap_complaint } = cell.result;
    const said = [gap_complaint && `${capitalised(gap_complaint)}.`, message].filter(Boolean).join(" ");
    return { row: cell.row, backend, verdict, said, link: () => chip(cell, filters) };
  });
  const matches = matcher(filters);
  const others = report.other_failures.flatMap(({ view, open, suite, name, backend, verdict, words, message }) => {
    const row = newRow(suite, name);
    const result = { backend, verdict, kind: "unexpected", words: backendWords(backend), text: searchable("unexpected", words, message) };
    const link = () => tagLink("unexpected", words, { href: address({ view, open }) });
    return matches({ row, result, operators: NO_OPERATORS }) ? [{ row, backend, verdict, said: message, link }] : [];
  });
  const rank = ({ verdict }) => report.worst_first.indexOf(verdict);
  const found = [...results, ...others].sort((a, b) => rank(a) - rank(b));
  return [`${number(found.length)} unexpected`, table(["Case", "Verdict", "Backend", "Message"], found,
    ({ row, backend, said, link }) => [caseName(row), link(), backend && named(backend), clipped(said)],
    { page: UNEXPECTED_ROWS, kind: "failures" })];
}

// A backend with nothing to show takes no column, unless it is asked for.
function columns({ backend, show, q }) {
  const hasResults = (b) => countRun(b.totals) + b.stale > 0;
  const all = ["unavailable", "not run"].includes(show) || !report.backends.some(hasResults);
  const isSought = (b) => wordsOf(q).some((word) => [...backendWords(b.name), b.status].includes(word));
  const isShown = (b) => (backend ? b.name === backend : all || hasResults(b) || b.status === "broken" || isSought(b));
  return report.backends.flatMap((each, column) => (isShown(each) ? [column] : []));
}

function matrix(title, filters, items, nameOf, cellOf) {
  const shown = columns(filters);
  return table([title, ...shown.map((column) => backendNames[column])], items,
    (item) => [nameOf(item), ...shown.map((column) => cellOf(item, column))], { kind: `matrix by-${slug(title.toLowerCase())}` });
}

function casesView(filters) {
  const matches = matcher(filters);
  const found = [...rows.values()].filter((row) => row.cells.some(matches));
  const shown = columns(filters);
  const nameOf = (row) => {
    const notes = new Set(shown.flatMap((column) =>
      noteKinds(row.cells[column].result).filter((kind) => !usualNotes[column].has(kind))));
    return [caseName(row), " ", notes.size > 0 && el("small", { class: "notes" }, `* ${[...notes].join(", ")}`)];
  };
  return [counted(found.length, "case"),
    matrix("Case", filters, found, nameOf, (row, column) =>
      chip(row.cells[column], filters, tellingNotes(row.cells[column].result).length ? "*" : ""))];
}

// For each key that some cell has: the totals of each backend.
function totalsBy(cells, keysOf) {
  const found = new Map();
  for (const cell of cells) {
    const { backend, kind, column = backendNames.indexOf(backend) } = cell.result;
    for (const key of keysOf(cell)) {
      if (!found.has(key)) found.set(key, backendNames.map(() => ({})));
      const totals = found.get(key)[column];
      totals[kind] = (totals[kind] ?? 0) + 1;
    }
  }
  return found;
}

function totalsCell(totals, filters) {
  const links = countLinks(totals, filters);
  if (links.length) return el("div", { class: "tally" }, bar(totals), links);
  const absent = ["unavailable", "not run"].find((kind) => totals[kind]);
  return absent ? tag(absent) : el("span", { class: "muted", title: "No such case" }, "–");
}

function operatorsView(filters) {
  const uses = totalsBy(matchingCells(filters), (cell) => cell.operators.names);
  const found = [...uses.keys()].filter((op) => !filters.operator || op === filters.operator).sort();
  const cell = (operator, column) =>
    totalsCell(uses.get(operator)[column], { ...filters, operator, backend: backendNames[column] });
  return [counted(found.length, "operator"), [
    legend("A case counts for every operator in the model that a backend was given, whichever is at fault. ",
      el("a", { href: address({ ...filters, show: "single operator" }) }, "Count single-operator cases only")),
    matrix("Operator", filters, found, (operator) => named(operator), cell),
  ]];
}

function suitesView(filters) {
  const members = totalsBy(matchingCells(filters), (cell) => [cell.row.suite]);
  const all = !(filters.q || filters.show || filters.operator || filters.outcome || filters.gap);
  const found = report.suites.filter((suite) =>
    members.has(suite) || (all && (!filters.suite || suite === filters.suite)));
  const cell = (suite, column) => {
    const backend = backendNames[column];
    const own = tests.get(pair(suite, backend)) ?? [];
    const totals = members.get(suite)?.[column] ?? { [absence(suite, backend).kind]: 1 };
    return [
      totalsCell(totals, { ...filters, suite, backend }),
      own.length > 0 && own.every((test) => test.cached) && el("p", { class: "muted" }, "cached"),
      own.filter((test) => ["broken", "partial"].includes(test.status))
        .map((test) => el("p", { class: test.status }, `${test.status}: ${test.detail}`)),
    ];
  };
  return [counted(found.length, "suite"), [legend(), matrix("Suite", filters, found, (suite) => named(suite), cell)]];
}

function legend(...more) {
  return el("p", { class: "muted" }, RUN_KINDS.map((kind) => [tag(kind), " "]), more);
}

function gapsView(filters) {
  const found = matchingCells(filters).filter(({ result }) => result.kind === "known gap");
  const groups = [...groupBy(found, ({ result }) => `${result.column} ${reasonOf(result)}`).values()];
  groups.sort((a, b) => b.length - a.length);
  return [`${counted(found.length, "known gap")}, ${counted(groups.length, "reason")}`,
    table(["Reason", "Backend", "Cases", "For example"], groups, (group) => {
      const { row, result } = group[0];
      const link = result.known_gap?.link;
      const href = address({ ...filters, view: "cases", backend: result.backend, gap: reasonOf(result) });
      return [[reasonOf(result), " ", link && upstream(link)], named(result.backend),
        el("a", { href, class: "cases" }, counted(group.length, "case")), [chip(group[0], filters), " ", named(row.name)]];
    }, { kind: "reasons" })];
}

// Hunts and conversions are in the page already, and only need searching.
function foldsView({ view, q }) {
  const words = wordsOf(q);
  const folds = [...byId(view).querySelectorAll("details")];
  for (const fold of folds) fold.hidden = !words.every((word) => fold.textContent.toLowerCase().includes(word));
  const noun = view === "hunts" ? "finding" : "conversion";
  return [counted(folds.filter((fold) => !fold.hidden && fold.id.startsWith(noun)).length, noun), []];
}
