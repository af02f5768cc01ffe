// The top of the page: the totals, and whatever is unexpected.

const SHOWN_AT_FIRST = 5;

function drawOverview() {
  document.title = `${report.headline} · Touchstone`;
  byId("sources").textContent = report.sources.join("; ");
  const doubtful = report.shared.some((result) => result.state === "unconfirmed") ||
    report.tests.some((test) => ["partial", "not run"].includes(test.status));
  const kind = !report.ok ? "unexpected" : doubtful ? "known gap" : "pass";
  replace(byId("headline"), sign(kind), report.headline).className = slug(kind);
  replace(byId("backends"), report.backends.map(card));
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

function card({ name, status, detail, versions, totals, stale, suites }) {
  const counts = Object.entries({ ...totals, stale }).filter(([, count]) => count);
  const ran = status === "unavailable" ? 0 : totals.pass + totals["known gap"] + totals.unexpected;
  const coverage = suites.length > 0 && `${suites.length} of ${counted(report.suites.length, "suite")}`;
  return el("article", { class: ran ? "card" : "card idle" },
    el("h2", {}, name, ran > 0 && status !== "complete" && el("span", { class: `status ${status}` }, status)),
    el("p", { class: "big" }, ran ? [number(totals.pass), el("small", {}, ` of ${number(ran)} pass`)] : status),
    ran > 0 && bar(totals),
    el("p", { class: "counts" }, counts.filter(([kind]) => kind !== "pass" && kind !== "unavailable")
      .map(([kind, count]) => el("a", { href: address({ view: "cases", backend: name, show: kind }) },
        tag(kind, kind === "known gap" ? counted(count, kind) : `${number(count)} ${kind}`)))),
    detail && el("p", {}, detail),
    el("p", { class: "muted" }, [...versions, coverage].filter(Boolean).join(" · ")));
}

function bar(totals) {
  return el("span", { class: "bar", "aria-hidden": "true" }, ["pass", "known gap", "unexpected"]
    .map((kind) => totals[kind] > 0 && el("i", { class: slug(kind), style: `flex-grow:${totals[kind]}` })));
}
