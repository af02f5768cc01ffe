// One result: as a chip in a table, and in full.

const SIGNS = {
  pass: "✓",
  "known gap": "◐",
  unexpected: "✕",
  unavailable: "⊘",
  stale: "↺",
  "not run": "○",
};

function sign(kind) {
  return el("span", { class: "sign", "aria-hidden": "true" }, SIGNS[kind]);
}

function tag(kind, words = kind) {
  return el("span", { class: `chip ${slug(kind)}` }, sign(kind), words);
}

function wording({ kind, verdict, state }) {
  if (kind === "stale") return `stale (${verdict})`;
  const words = kind === "known gap" ? `known ${verdict}`
    : kind === "unexpected" && verdict === "pass" ? "unexpected pass" : verdict;
  return state === "unconfirmed" ? `${words}?` : words;
}

function chip(row, result) {
  const words = wording(result);
  const notes = result.notes?.map((note) => note.kind).join(", ");
  return el("button", {
    class: `chip ${slug(result.kind)}`,
    title: firstLine(result.known_gap?.reason || result.message) || null,
    "aria-label": `${row.name} on ${result.backend}: ${words}${notes ? `, ${notes}` : ""}`,
    click: () => showDetails(row, result),
  }, sign(result.kind), words, notes && el("small", {}, notes));
}

function caseName(row) {
  return [el("bdi", {}, row.name), row.suite && el("bdi", { class: "suite" }, row.suite)];
}

function showDetails(row, result) {
  const dialog = byId("details");
  const section = (title, ...content) => el("section", {}, el("h3", {}, title), content);
  const { known_gap: gap, message, notes, pictures, log, commands, versions = {} } = result;
  const seconds = row.seconds[row.results.indexOf(result)];
  const facts = [...Object.entries(versions).map((v) => v.join(" ")), seconds && `${seconds} s`];
  replace(dialog, el("div", {},
    el("button", { class: "close", click: () => dialog.close() }, "Close"),
    el("h2", { id: "details-title" }, caseName(row)),
    el("p", {}, tag(result.kind, wording(result)), " on ", el("strong", {}, result.backend),
      el("span", { class: "muted" }, facts.filter(Boolean).map((fact) => ` · ${fact}`))),
    result.state === "stale" && notice("An earlier test run left this result. The last one did not give it."),
    result.state === "unconfirmed" && notice("Bazel has not confirmed that this is from the last test run."),
    result.gap_complaint && notice(`The known gaps are out of date: ${result.gap_complaint}`),
    message && el("pre", {}, message),
    gap && section("Known gap", el("p", {}, gap.reason), gap.link && el("p", {}, upstream(gap.link))),
    pictures && section("Where the error lies", pictures.map(picture)),
    notes && section("Notes", notes.map((n) => el("p", {}, el("strong", {}, n.kind), `: ${n.detail}`))),
    commands && section("What next", Object.entries(commands).map(([purpose, command]) =>
      [el("h4", {}, purpose), el("pre", { class: "command" }, command)])),
    log && section("What the runtime printed", el("pre", {}, log)),
    row.operators.length > 0 && section("Operators", el("p", {}, row.operators.join(", ")))));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function notice(text, kind = "warning") {
  return el("p", { class: `notice ${kind}` }, el("strong", {}, kind), text);
}
