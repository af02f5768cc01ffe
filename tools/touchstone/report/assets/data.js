// The report as rows, one for each case, and the filters over them.

const RUN_KINDS = ["pass", "known gap", "unexpected"];
const hasRun = (result) => RUN_KINDS.includes(result.kind);
const countRun = (totals) => RUN_KINDS.reduce((sum, kind) => sum + (totals[kind] ?? 0), 0);
const pair = (first, second) => JSON.stringify([first, second]);
const searchable = (...texts) => plain(texts.flat().join("\n")).toLowerCase();
const reasonOf = (result) => result.known_gap?.reason || "No reason is given.";

report.backends.sort((a, b) => countRun(b.totals) - countRun(a.totals)); // The fullest first.
const backendNames = report.backends.map((backend) => backend.name);
const tests = groupBy(report.tests, (test) => pair(test.suite, test.backend));
const operatorSets = report.operators.map((names) => ({ names, text: searchable(names) }));
const operatorNames = [...new Set(report.operators.flat())].sort();
const NO_OPERATORS = { names: [], text: "" };
const rows = unpack();
const usualNotes = backendNames.map((_, column) => findUsualNotes(column));
report.shared.forEach(makeSearchable);

// A row has a cell for each backend, in order. A backend may be given a rewritten model, so each
// cell has operators of its own.
function unpack() {
  for (const result of report.shared) {
    result.kind = result.state === "stale" ? "stale" : result.outcome;
    result.column = backendNames.indexOf(result.backend);
  }
  const found = new Map();
  const absent = new Map();
  const add = (suite, name, results) => {
    const row = newRow(suite, name);
    for (const [place, uses, seconds] of results) {
      const result = report.shared[place];
      row.cells[result.column] = { row, result, operators: operatorSets[uses], seconds };
    }
    if (!absent.has(suite)) absent.set(suite, backendNames.map((backend) => absence(suite, backend)));
    const operators = operatorSets[results[0]?.[1]] ?? NO_OPERATORS;
    row.cells = absent.get(suite).map((result, column) => row.cells[column] ?? { row, result, operators });
    found.set(pair(suite, name), row);
  };
  for (const [suite, name, results] of report.cases) add(suite, name, results);
  for (const { suite, left_out } of report.tests) {
    for (const name of left_out) if (!found.has(pair(suite, name))) add(suite, name, []);
  }
  return found;
}

function newRow(suite, name) {
  return { suite, name, text: `${suite}/${name}`.toLowerCase(), cells: [] };
}

// Stands in for a result, and says why there is none.
function absence(suite, backend) {
  const short = (tests.get(pair(suite, backend)) ?? []).filter((t) => t.status !== "complete");
  const message = short.map((test) => `${test.label}: ${test.detail}`).join("\n");
  const kind = short.some((test) => test.status === "unavailable") ? "unavailable" : "not run";
  return { backend, kind, verdict: kind, text: kind, message: message || "No test ran this case on this backend." };
}

function wording({ kind, verdict, state }) {
  if (kind === "stale") return `stale (${verdict})`;
  const words = kind === "known gap" ? `known ${verdict}`
    : kind === "unexpected" && verdict === "pass" ? "unexpected pass" : verdict;
  return state === "unconfirmed" ? `${words}?` : words;
}

function noteKinds(result) {
  return [...new Set(result.notes?.map((note) => note.kind))];
}

// The notes that most of a backend's results have, by their counts. Its card tells of them once.
function findUsualNotes(column) {
  const counts = new Map();
  for (const { cells } of rows.values()) {
    const { result } = cells[column];
    if (!result.notes || !hasRun(result)) continue;
    for (const kind of noteKinds(result)) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  }
  const half = countRun(report.backends[column].totals) / 2;
  return new Map([...counts].filter(([, count]) => count > Math.max(half, 1)));
}

// What a whole column shares is found only by whole words, or "conv" would find every case that
// has a note on its conversion.
function makeSearchable(result) {
  const notes = groupBy(result.notes ?? [], (note) => usualNotes[result.column].has(note.kind));
  result.words = [...backendWords(result.backend), ...(notes.get(true) ?? []).flatMap((note) => wordsOf(note.kind))];
  result.text = searchable(result.kind, wording(result), result.message, result.known_gap?.reason,
    result.gap_complaint, (notes.get(false) ?? []).flatMap((note) => [note.kind, note.detail]));
}

// Its name, each start of it that ends at an underscore or an @, and the CPU that it emulates.
function backendWords(name) {
  const parts = name.split(/(?=[_@])/);
  const cpu = report.backends.find((backend) => backend.name === name)?.cpu;
  return [...parts.map((_, index) => parts.slice(0, index + 1).join("")), cpu ? `emulated ${cpu}` : ""].flatMap(wordsOf);
}

// The notes that set a result apart from some of its backend's others.
function tellingNotes(result) {
  if (!result.notes) return [];
  const all = countRun(report.backends[result.column].totals);
  return noteKinds(result).filter((kind) => usualNotes[result.column].get(kind) !== all);
}

const ofKind = (kind) => [kind, ({ result }) => result.kind === kind];
const ofVerdict = (verdict) => [verdict, ({ result }) => hasRun(result) && result.verdict === verdict];

const SHOW = new Map([
  ...["unexpected", "known gap"].map(ofKind),
  ["backends differ", ({ row, result }) =>
    hasRun(result) && row.cells.some((other) => hasRun(other.result) && other.result.verdict !== result.verdict)],
  ["with notes", ({ result }) => tellingNotes(result).length > 0],
  ["single operator", ({ operators }) => operators.names.length === 1],
  ofKind("pass"),
  ...["crash", "mismatch", "inconclusive", "timeout", "error", "unsupported"].map(ofVerdict),
  ["unavailable", ({ result }) => result.verdict === "unavailable"],
  ...["stale", "not run"].map(ofKind),
]);

function wordsOf(q) {
  return q.toLowerCase().split(/\s+/).filter(Boolean);
}

// Gives a test of whether a cell gets through the filters. Every count is made with it, and so is
// the list that the count leads to.
function matcher({ q, show, backend, suite, operator, outcome, gap }) {
  const words = wordsOf(q);
  const shown = SHOW.get(show) ?? (() => true);
  return (cell) => {
    const { row, result, operators } = cell;
    return (!backend || result.backend === backend) &&
      (!suite || row.suite === suite) &&
      (!operator || operators.names.includes(operator)) &&
      (!outcome || result.kind === outcome) &&
      (!gap || (result.kind === "known gap" && reasonOf(result) === gap)) &&
      shown(cell) &&
      words.every((word) => row.text.includes(word) || result.text.includes(word) ||
        operators.text.includes(word) || result.words?.includes(word));
  };
}

function matchingCells(filters) {
  const matches = matcher(filters);
  const found = [];
  for (const row of rows.values()) for (const cell of row.cells) if (matches(cell)) found.push(cell);
  return found;
}

// The case or the backend may be gone from this report.
function cellAt(suite, name, backend) {
  const row = rows.get(pair(suite, name)) ?? newRow(suite, name);
  return row.cells[backendNames.indexOf(backend)] ??
    { row, result: absence(suite, backend), operators: NO_OPERATORS };
}

// What names a result in the page's address.
function keyOf({ row, result }) {
  return [row.suite, row.name, result.backend].map((part) => part.replace(/[%/]/g, encodeURIComponent)).join("/");
}

function cellOfKey(key) {
  const parts = key.split("/").map((part) => part.replace(/%25|%2F/g, decodeURIComponent));
  return parts.length === 3 ? cellAt(...parts) : null;
}
