// The views under the overview. Each takes the filters, and gives a count and what to show.

const LONG_PAGE_ROWS = 1000; // For the views that are read from top to bottom.

const failures = report.other_failures.length + report.backends.reduce((n, b) => n + b.totals.unexpected, 0);
const FOLDS = ["hunts", "conversions"].filter((id) => byId(id).hasChildNodes());
const isArchitecture = ({ suite }) => /^architectures(_|$)/.test(suite);
const architectures = [...rows.values()].filter(isArchitecture);

// The page opens on the first.
const VIEWS = new Map([
  failures > 0 && ["unexpected", unexpectedView],
  report.since && ["changes", changesView],
  architectures.length > 0 && ["architectures", architecturesView],
  ...(report.backends.length > 0 || !FOLDS.length
    ? [["cases", casesView], ["operators", operatorsView], ["known gaps", gapsView], ["suites", suitesView]] : []),
  ...FOLDS.map((id) => [id, foldsView]),
].filter(Boolean));

// How many failures a view has, for its tab.
function failuresIn(view) {
  return view === "unexpected" ? failures : report.other_failures.filter((each) => each.view === view).length;
}

function unexpectedView(filters) {
  const results = matchingCells(filters).filter(({ result }) => result.kind === "unexpected").map((cell) => {
    const { backend, verdict, gap_complaint } = cell.result;
    const [message] = messageParts(cell.result);
    const said = [gap_complaint && `${capitalised(gap_complaint)}.`, message].filter(Boolean).join(" ");
    return { backend, verdict, said, links: () => [caseLink(cell, filters), chip(cell, filters)] };
  });
  const matches = matcher(filters);
  const others = report.other_failures.flatMap(({ view, open, suite, name, backend, verdict, words, message }) => {
    const row = newRow(suite, name);
    const result = { backend, verdict, kind: "unexpected", words: backendWords(backend), text: searchable("unexpected", words, message) };
    const href = address({ view, open });
    const links = () => [el("a", { class: "name", href }, caseName(row)), tagLink("unexpected", words, { href })];
    return matches({ row, result, operators: NO_OPERATORS }) ? [{ backend, verdict, said: message, links }] : [];
  });
  const rank = ({ verdict }) => report.worst_first.indexOf(verdict);
  const found = [...results, ...others].sort((a, b) => rank(a) - rank(b));
  return [`${number(found.length)} unexpected`, table(["Case", "Verdict", "Backend", "Message"], found,
    ({ backend, said, links }) => [...links(), backend && named(backend), clipped(said)],
    { page: LONG_PAGE_ROWS, kind: "failures" })];
}

// A backend with nothing to show takes no column, unless it is asked for.
function columns({ backend, show, q }) {
  const hasResults = (b) => countRun(b.totals) + b.stale > 0;
  const all = ["unavailable", "not run"].includes(show) || !report.backends.some(hasResults);
  const isSought = (b) => wordsOf(q).some((word) => [...backendWords(b.name), b.status].includes(word));
  const isShown = (b) => (backend ? b.name === backend : all || hasResults(b) || b.status === "broken" || isSought(b));
  return report.backends.flatMap((each, column) => (isShown(each) ? [column] : []));
}

function matrix(title, filters, items, nameOf, cellOf, { shown = columns(filters), page } = {}) {
  return table([title, ...shown.map((column) => backendNames[column])], items,
    (item) => [nameOf(item), ...shown.map((column) => cellOf(item, column))], { kind: `matrix by-${slug(title.toLowerCase())}`, page });
}

// The result that a click on a case's name opens: the worst of those that get through the filters.
function mostTelling(row, matches) {
  return row.cells.filter(matches).reduce((most, cell) => (severity(cell) > severity(most) ? cell : most));
}

// What is unexpected is worse than a known gap. Of two alike, the worse verdict is.
function severity({ result }) {
  const verdicts = report.worst_first;
  return RUN_KINDS.indexOf(result.kind) * verdicts.length - Math.max(verdicts.indexOf(result.verdict), 0);
}

function casesView(filters) {
  const matches = matcher(filters);
  const found = [...rows.values()].filter((row) => row.cells.some(matches));
  const shown = columns(filters);
  const nameOf = (row) => {
    const notes = new Set(shown.flatMap((column) =>
      noteKinds(row.cells[column].result).filter((kind) => !usualNotes[column].has(kind))));
    return [caseLink(mostTelling(row, matches), filters), " ", notes.size > 0 && el("small", { class: "notes" }, `* ${[...notes].join(", ")}`)];
  };
  return [counted(found.length, "case"),
    matrix("Case", filters, found, nameOf, (row, column) =>
      chip(row.cells[column], filters, tellingNotes(row.cells[column].result).length ? "*" : ""))];
}

// A known gap's reason says whose fault or limit it is.
function culpritOf(result) {
  if (result.kind === "known gap") return reasonOf(result);
  return result.kind === "unexpected" && result.verdict !== "pass" && `Not yet explained: ${result.message ?? ""}`;
}

function architecturesView(filters) {
  const matches = matcher(filters);
  const worst = (row) => severity(mostTelling(row, matches));
  const found = architectures.filter((row) => row.cells.some(matches))
    .sort((a, b) => worst(b) - worst(a) || a.name.localeCompare(b.name, "en"));
  const ran = (some, column) => some.map((row) => row.cells[column].result).filter(hasRun);
  const shown = columns(filters).filter((column) => ran(architectures, column).length > 0);
  const score = (column) => {
    const results = ran(found, column);
    const totals = Object.fromEntries(RUN_KINDS.map((kind) => [kind, results.filter((each) => each.kind === kind).length]));
    return el("div", { class: "tally" }, el("b", {}, `${totals.pass} of ${results.length} pass`), bar(totals));
  };
  const cell = (row, column) => [chip(row.cells[column], filters), clipped(culpritOf(row.cells[column].result))];
  return [counted(found.length, "architecture"), [
    el("p", { class: "muted" }, "Each is a small model with the layers of its namesake and seeded weights. " +
      "Those that fail come first, and each failing cell says what is at fault."),
    matrix("Architecture", filters, found.length ? [null, ...found] : [],
      (row) => (row ? caseLink(mostTelling(row, matches), filters) : "All"),
      (row, column) => (row ? cell(row, column) : score(column)), { shown, page: LONG_PAGE_ROWS }),
  ]];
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

// In a table of totals, words that name some of its rows choose those rows, and leave their counts
// whole. Gives the names, the closest first, and the filters that are left to narrow the counts.
function chooseRows(names, filters) {
  const ofResults = [...SHOW.keys(), ...backendNames.flatMap(backendWords)];
  const words = groupBy(wordsOf(filters.q), (word) => !ofResults.includes(word));
  const naming = words.get(true) ?? [];
  const chosen = names.filter((name) => naming.every((word) => name.toLowerCase().includes(word)));
  if (!naming.length || !chosen.length) return [names, filters];
  const distance = (name) => name.toLowerCase().indexOf(naming[0]) + (name.length > naming[0].length);
  return [chosen.sort((a, b) => distance(a) - distance(b)), { ...filters, q: (words.get(false) ?? []).join(" ") }];
}

// Gives the totals of the cells that get through the filters, and a row's name, which says if
// those are only a part of its results.
function countedBy(keysOf, filters) {
  const sum = (totals = []) => totals.reduce((count, each) => count + countRun(each), 0);
  const some = totalsBy(matchingCells(filters), keysOf);
  const isNarrowed = ["q", "show", "suite", "operator", "outcome", "gap"].some((name) => filters[name]);
  const all = isNarrowed ? totalsBy(matchingCells({ q: "", backend: filters.backend }), keysOf) : some;
  return [some, (key) => [named(key), sum(some.get(key)) < sum(all.get(key)) &&
    el("p", { class: "part" }, `only ${number(sum(some.get(key)))} of its ${counted(sum(all.get(key)), "result")}`)]];
}

function operatorsView(given) {
  const [names, filters] = chooseRows(given.operator ? [given.operator] : operatorNames, given);
  const [uses, nameOf] = countedBy((cell) => cell.operators.names, filters);
  const found = names.filter((operator) => uses.has(operator));
  const cell = (operator, column) =>
    totalsCell(uses.get(operator)[column], { ...filters, operator, backend: backendNames[column] });
  return [counted(found.length, "operator"), [
    legend("A case counts for every operator in the model that a backend was given, whichever is at fault. ",
      el("a", { href: address({ ...given, show: "single operator" }) }, "Count single-operator cases only")),
    matrix("Operator", filters, found, nameOf, cell),
  ]];
}

function suitesView(given) {
  const [names, filters] = chooseRows(given.suite ? [given.suite] : report.suites, given);
  const [members, nameOf] = countedBy((cell) => [cell.row.suite], filters);
  const all = !(filters.q || filters.show || filters.operator || filters.outcome || filters.gap);
  const found = names.filter((suite) => members.has(suite) || all);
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
  return [counted(found.length, "suite"), [legend(), matrix("Suite", filters, found, nameOf, cell)]];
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
      const { result } = group[0];
      const link = result.known_gap?.link;
      const href = address({ ...filters, view: "cases", backend: result.backend, gap: reasonOf(result) });
      return [[reasonOf(result), " ", link && upstream(link)], named(result.backend),
        el("a", { href, class: "cases" }, counted(group.length, "case")), [chip(group[0], filters), " ", caseLink(group[0], filters)]];
    }, { kind: "reasons" })];
}
