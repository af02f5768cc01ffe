// The top of the page: the totals, and whatever is unexpected.

const SHOWN_AT_FIRST = 5;

function drawOverview() {
  document.title = `${report.headline} · Touchstone`;
  byId("sources").textContent = report.sources.join("; ");
  const doubtful = report.shared.some((result) => result.state === "unconfirmed") ||
    report.tests.some((test) => ["partial", "not run"].includes(test.status));
  const kind = !report.ok ? "unexpected" : doubtful ? "known gap" : "pass";
  replace(byId("headline"), sign(kind), report.headline).className = slug(kind);
  const isIdle = ({ totals, status }) => status === "unavailable" || !countRun(totals);
  replace(byId("backends"),
    el("div", {}, report.backends.filter((backend) => !isIdle(backend)).map(card)),
    el("div", {}, report.backends.filter(isIdle).map(idleCard)));
  const broken = report.tests.filter((test) => test.status === "broken");
  const unexpected = matchingResults(SHOW.get("unexpected"));
  const short = { page: SHOWN_AT_FIRST, kind: "alarming" };
  replace(byId("attention"),
    report.problems.map((text) => notice(text, "problem")),
    report.warnings.map((text) => notice(text)),
    broken.length > 0 && table(["Broken test", "Why"], broken, (t) => [t.label, t.detail], short),
    unexpected.length > 0 && table(["Unexpected", "Backend", "Verdict", "Message"], unexpected,
      ({ row, result }) => [caseName(row), result.backend, chip(row, result),
        el("span", { class: "clipped" }, firstLine(result.gap_complaint || result.message))],
      short),
    report.suites_not_run.length > 0 && el("p", { class: "muted" },
      el("a", { href: address({ view: "suites" }) }, `${counted(report.suites_not_run.length, "suite")} did not run`),
      `: ${report.suites_not_run.slice(0, 8).join(", ")}${report.suites_not_run.length > 8 ? ", …" : ""}`));
}

function card(backend) {
  const { name, status, detail, versions, totals, suites } = backend;
  const coverage = suites.length > 0 && `${suites.length} of ${counted(report.suites.length, "suite")}`;
  return el("article", { class: "card" },
    el("h2", {}, name, status !== "complete" && el("span", { class: `status ${status}` }, status)),
    el("p", { class: "big" }, number(totals.pass), el("small", {}, ` of ${number(countRun(totals))} pass`)),
    bar(totals),
    countLinks(backend),
    el("p", {}, detail),
    el("p", { class: "muted" }, [...versions, coverage].filter(Boolean).join(" · ")));
}

function idleCard(backend) {
  const { name, status, detail } = backend;
  return el("article", { class: "card idle" },
    el("h2", {}, name, el("span", { class: `status ${slug(status)}` }, status)),
    el("p", { class: "muted" }, detail),
    countLinks(backend));
}

function countLinks({ name, totals, stale }) {
  const counts = { "known gap": totals["known gap"], unexpected: totals.unexpected, stale };
  return el("p", { class: "counts" }, Object.entries(counts).map(([kind, count]) =>
    count > 0 && el("a", { href: address({ view: "cases", backend: name, show: kind }) },
      tag(kind, kind === "known gap" ? counted(count, kind) : `${number(count)} ${kind}`))));
}

function bar(totals) {
  return el("span", { class: "bar", "aria-hidden": "true" }, RUN_KINDS
    .map((kind) => totals[kind] > 0 && el("i", { class: slug(kind), style: `flex-grow:${totals[kind]}` })));
}
