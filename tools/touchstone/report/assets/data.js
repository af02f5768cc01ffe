// The report as rows, one for each case, and the filters over them.

const report = JSON.parse(byId("data").textContent);
const backendNames = report.backends.map((backend) => backend.name);
const tests = groupBy(report.tests, (test) => pair(test.suite, test.backend));
const rows = unpack();

function pair(first, second) {
  return JSON.stringify([first, second]);
}

// A row has a result for each backend, in order. Where there is none, one that says why stands in.
function unpack() {
  const found = new Map();
  const rowOf = (suite, name, operators = []) => {
    const key = pair(suite, name);
    if (!found.has(key)) found.set(key, { suite, name, operators, results: [], seconds: [] });
    return found.get(key);
  };
  for (const result of report.shared) {
    result.kind = result.state === "stale" ? "stale" : result.outcome;
    const notes = (result.notes ?? []).flatMap((note) => [note.kind, note.detail]);
    result.text = [result.message, result.known_gap?.reason, ...notes].join("\n").toLowerCase();
  }
  for (const [suite, name, operators, results] of report.cases) {
    const row = rowOf(suite, name, operators);
    for (const [place, seconds] of results) {
      const column = backendNames.indexOf(report.shared[place].backend);
      row.results[column] = report.shared[place];
      row.seconds[column] = seconds;
    }
  }
  for (const test of report.tests) for (const name of test.left_out) rowOf(test.suite, name);
  const absent = new Map();
  for (const row of found.values()) {
    if (!absent.has(row.suite)) absent.set(row.suite, backendNames.map((b) => absence(row.suite, b)));
    row.results = absent.get(row.suite).map((none, column) => row.results[column] ?? none);
    row.text = [row.suite, row.name, ...row.operators].join("\n").toLowerCase();
  }
  return found;
}

function absence(suite, backend) {
  const short = (tests.get(pair(suite, backend)) ?? []).filter((t) => t.status !== "complete");
  const message = short.map((test) => `${test.label}: ${test.detail}`).join("\n");
  const unavailable = short.some((test) => test.status === "unavailable");
  return {
    backend,
    kind: unavailable ? "unavailable" : "not run",
    verdict: unavailable ? "unavailable" : "not run",
    message: message || "No test ran this case on this backend.",
    text: "",
  };
}

const RUN_KINDS = ["pass", "known gap", "unexpected"];
const hasRun = (result) => RUN_KINDS.includes(result.kind);
const countRun = (totals) => RUN_KINDS.reduce((sum, kind) => sum + totals[kind], 0);
const failsWith = (verdict) => (result) => hasRun(result) && result.verdict === verdict;

const SHOW = new Map([
  ["unexpected", (result) => result.kind === "unexpected"],
  ["known gap", (result) => result.kind === "known gap"],
  ["backends differ", (result, row) =>
    hasRun(result) && row.results.some((r) => hasRun(r) && r.verdict !== result.verdict)],
  ["with notes", (result) => Boolean(result.notes)],
  ["single operator", (_, row) => row.operators.length === 1],
  ["pass", (result) => result.kind === "pass"],
  ...["mismatch", "unsupported", "error", "crash", "timeout"].map((v) => [v, failsWith(v)]),
  ["unavailable", (result) => result.verdict === "unavailable"],
  ["stale", (result) => result.kind === "stale"],
  ["not run", (result) => result.kind === "not run"],
]);

// Gives a test of whether one result of one row gets through the filters.
function matcher({ q, show, backend, suite, operator }) {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = SHOW.get(show) ?? (() => true);
  return (result, row) =>
    (!backend || result.backend === backend) &&
    (!suite || row.suite === suite) &&
    (!operator || row.operators.includes(operator)) &&
    shown(result, row) &&
    words.every((word) => row.text.includes(word) || result.text.includes(word));
}

function matchingRows(matches) {
  return [...rows.values()].filter((row) => row.results.some((result) => matches(result, row)));
}

function matchingResults(matches) {
  const found = [];
  for (const row of rows.values()) {
    for (const result of row.results) if (matches(result, row)) found.push({ row, result });
  }
  return found;
}
