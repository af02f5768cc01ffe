// The top of the page: each backend's totals.

const MOST_SUITES_NAMED = 6;

const isIdle = ({ totals, status }) => status === "unavailable" || !countRun(totals);

function drawOverview() {
  document.title = `${byId("headline").lastChild.textContent} · Touchstone`;
  const idle = groupBy(report.backends.filter(isIdle), (b) => pair(b.status, b.detail + b.caveat));
  const absent = report.suites_not_run;
  // In a narrow window the cards would fill the first screen, so there they start folded.
  const overview = byId("overview");
  const narrow = matchMedia("(max-width: 700px)");
  const failing = report.backends.filter(({ totals }) => totals.unexpected).length;
  overview.hidden = !report.backends.length && !absent.length;
  overview.firstChild.textContent =
    `${counted(report.backends.length, "backend")}${failing ? `, ${failing} with unexpected results` : ""}`;
  narrow.onchange = () => { overview.open = !narrow.matches; };
  narrow.onchange();
  replace(byId("backends"),
    el("div", {}, report.backends.filter((backend) => !isIdle(backend)).map(card)),
    [...idle.values()].map(idleLine),
    absent.length > 0 && el("p", { class: "muted" },
      el("a", { href: address({ view: "suites" }) }, `${counted(absent.length, "suite")} did not run`),
      `: ${absent.slice(0, MOST_SUITES_NAMED).join(", ")}${absent.length > MOST_SUITES_NAMED ? ", …" : ""}`));
}

function card(backend) {
  const { name, status, detail, caveat, cpu, versions, totals, stale } = backend;
  const ran = countRun(totals);
  const notes = [...usualNotes[backendNames.indexOf(name)]].map(([kind, count]) =>
    `${count === ran ? "all" : number(count)} noted “${kind}”`);
  const engine = `${name.split("@")[0]} `;
  const facts = [
    cpu && `emulated ${cpu}`,
    ...versions.map((version) => (version.startsWith(engine) ? version.slice(engine.length) : version)),
    ran < rows.size && `${number(ran)} of ${counted(rows.size, "case")}`,
    ...notes,
  ];
  return el("article", { class: caveat ? "card double" : "card" },
    el("h2", {}, named(name), status !== "complete" && el("small", { class: status, title: detail }, status),
      countLinks({ unexpected: totals.unexpected }, { backend: name }, true)),
    el("div", { class: "tally" }, bar(totals), countLinks({ ...totals, unexpected: 0, stale }, { backend: name }, true)),
    caveat && el("p", { class: "caveat" }, `${capitalised(caveat)}.`),
    el("p", { class: "muted" }, facts.filter(Boolean).join(" · ")));
}

// Backends that have no current result, and all for one reason.
function idleLine(backends) {
  const [{ status, detail, caveat }] = backends;
  return el("p", { class: "idle muted" },
    el("strong", {}, backends.map((backend) => backend.name).join(", ")),
    " ", el("span", { class: slug(status) }, status), `: ${detail} `, caveat && `${capitalised(caveat)}. `,
    backends.map(({ name, totals, stale }) =>
      countLinks({ unexpected: totals.unexpected, stale }, { backend: name }, true)));
}

function bar(totals) {
  return el("span", { class: "bar", "aria-hidden": "true" }, RUN_KINDS.map((kind) =>
    totals[kind] > 0 && el("i", { class: slug(kind), style: `flex-grow:${totals[kind]}` })));
}

// Each count leads to just the cases that it counts.
function countLinks(totals, filters, worded = false) {
  return [...RUN_KINDS, "stale"].filter((outcome) => totals[outcome] > 0).map((outcome) => {
    const count = number(totals[outcome]);
    const label = `${count} ${outcome === "known gap" ? "known" : outcome}`;
    const href = address({ ...filters, view: "cases", outcome });
    return tagLink(outcome, worded || outcome === "stale" ? label : count, { href, title: label, "aria-label": label });
  });
}
