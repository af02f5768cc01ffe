// The views under the overview. Each takes the filters, and gives a count and what to show.

const VIEWS = new Map([
  ...(report.since ? [["changes", changesView]] : []),
  ["cases", casesView],
  ["operators", operatorsView],
  ["known gaps", gapsView],
  ["suites", suitesView],
]);

function columns({ backend }) {
  return backendNames.flatMap((name, column) => (!backend || name === backend ? [column] : []));
}

function matrix(title, filters, items, nameOf, cellOf) {
  const shown = columns(filters);
  return table([title, shown.map((column) => backendNames[column])].flat(), items,
    (item) => [nameOf(item), ...shown.map((column) => cellOf(item, column))], { kind: "matrix" });
}

function casesView(filters) {
  const found = matchingRows(matcher(filters));
  const cell = (row, column) => chip(row, row.results[column]);
  return [counted(found.length, "case"), matrix("Case", filters, found, caseName, cell)];
}

function operatorsView(filters) {
  const uses = new Map();
  for (const row of matchingRows(matcher(filters))) {
    for (const operator of row.operators) {
      if (!uses.has(operator)) uses.set(operator, []);
      uses.get(operator).push(row);
    }
  }
  const found = [...uses.keys()].filter((op) => !filters.operator || op === filters.operator).sort();
  const cell = (operator, column) => tally(uses.get(operator), column, { ...filters, operator });
  return [counted(found.length, "operator"), [
    el("p", { class: "muted" }, "A case counts for every operator in its model, whichever is at fault. ",
      el("a", { href: address({ ...filters, show: "single operator" }) }, "Count single-operator cases only")),
    matrix("Operator", filters, found, (operator) => operator, cell),
  ]];
}

function suitesView(filters) {
  const members = groupBy(matchingRows(matcher(filters)), (row) => row.suite);
  const all = !(filters.q || filters.show || filters.operator);
  const found = report.suites.filter((suite) =>
    members.has(suite) || (all && (!filters.suite || suite === filters.suite)));
  const cell = (suite, column) => {
    const own = tests.get(pair(suite, backendNames[column])) ?? [];
    const short = own.filter((test) => ["broken", "partial"].includes(test.status));
    const cached = own.length > 0 && own.every((test) => test.cached);
    return [
      tally(members.get(suite) ?? [], column, { ...filters, suite }, absence(suite, backendNames[column]).kind),
      cached && el("small", { class: "muted" }, " cached"),
      short.map((test) => el("p", { class: test.status }, `${test.status}: ${test.detail}`)),
    ];
  };
  return [counted(found.length, "suite"), matrix("Suite", filters, found, (suite) => suite, cell)];
}

// How some cases fared on one backend, as a link to them.
function tally(members, column, filters, otherwise = "not run") {
  const totals = Object.fromEntries(Object.keys(SIGNS).map((kind) => [kind, 0]));
  for (const row of members) totals[row.results[column].kind] += 1;
  const ran = countRun(totals);
  const link = { class: "tally", href: address({ ...filters, view: "cases", backend: backendNames[column] }) };
  if (!ran) return el("a", link, tag(["stale", "unavailable"].find((kind) => totals[kind]) ?? otherwise));
  const others = ["known gap", "unexpected", "stale"].filter((kind) => totals[kind]);
  const label = [`${totals.pass} of ${ran} pass`, ...others.map((kind) => `${totals[kind]} ${kind}`)].join(", ");
  return el("a", { ...link, title: label, "aria-label": label }, bar(totals),
    `${number(totals.pass)}/${number(ran)}`, others.map((kind) => tag(kind, number(totals[kind]))));
}

function gapsView(filters) {
  const matches = matcher(filters);
  const found = matchingResults((result, row) => result.kind === "known gap" && matches(result, row));
  const groups = [...groupBy(found, ({ result }) => pair(result.backend, result.known_gap?.reason)).values()];
  groups.sort((a, b) => b.length - a.length);
  return [`${counted(found.length, "known gap")}, ${counted(groups.length, "reason")}`,
    table(["Reason", "Backend", "Cases", "For example"], groups, (group) => {
      const { row, result } = group[0];
      const { reason = "", link } = result.known_gap ?? {};
      const href = address({ ...filters, view: "cases", show: "known gap", backend: result.backend, q: reason });
      return [[reason, " ", link && upstream(link)], result.backend,
        el("a", { href }, counted(group.length, "case")), [chip(row, result), " ", el("bdi", {}, row.name)]];
    }, { kind: "reasons" })];
}

const CHANGE_SIGNS = { regressed: "▼", changed: "◆", fixed: "▲", missing: "?", new: "+" };

function changesView(filters) {
  const { sources, versions, totals, changes } = report.since;
  const matches = matcher(filters);
  const found = changes.map(locate).filter(({ row, result }) => matches(result, row));
  const badge = (kind, words) => el("span", { class: `change ${kind}` }, `${CHANGE_SIGNS[kind]} ${words}`);
  const before = (side) => (side ? tag(side.outcome, wording({ ...side, kind: side.outcome })) : tag("not run"));
  return [counted(found.length, "change"), [
    el("p", { class: "changes" }, Object.entries(totals).map(([kind, n]) => badge(kind, `${number(n)} ${kind}`)),
      el("span", { class: "muted" }, `since ${sources.join("; ")}`)),
    versions.map((v) => el("p", {}, el("strong", {}, v.backend), `: ${v.before.join(", ")} → ${v.after.join(", ")}`)),
    changes.length > 0 && table(["Case", "Backend", "Change", "Before", "Now"], found, ({ change, row, result }) =>
      [caseName(row), change.backend, badge(change.kind, change.kind), before(change.before), chip(row, result)]),
  ]];
}

// The case or the backend of a change may be gone from this report.
function locate(change) {
  const { suite, case: name, backend } = change;
  const text = `${suite}\n${name}`.toLowerCase();
  const row = rows.get(pair(suite, name)) ?? { suite, name, text, operators: [], results: [], seconds: [] };
  return { change, row, result: row.results[backendNames.indexOf(backend)] ?? absence(suite, backend) };
}
