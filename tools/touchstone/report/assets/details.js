// One result: as a chip in a table, and in full.

function chip(cell, filters, mark = "") {
  const { row, result } = cell;
  const words = wording(result);
  const notes = noteKinds(result);
  return tagLink(result.kind, words + mark, {
    href: address({ ...filters, open: keyOf(cell) }),
    title: [result.known_gap?.reason || result.message?.split("\n", 1)[0], ...notes].filter(Boolean).join("\n") || null,
    "aria-label": [`${row.name} on ${result.backend}: ${words}`, ...notes].join(", "),
    "data-open": keyOf(cell),
  });
}

function caseName(row) {
  return [named(row.name), " ", row.suite && named(row.suite, { class: "suite" })];
}

function drawDetails({ row, result, operators, seconds }) {
  const section = (title, ...content) => el("section", {}, el("h3", {}, title), content);
  const { known_gap: gap, message, notes, pictures, log, commands, versions = {} } = result;
  const facts = [...Object.entries(versions).map((v) => v.join(" ")), seconds && `${seconds}\u00a0s`];
  const before = report.since?.changes.find((c) =>
    c.case === row.name && c.suite === row.suite && c.backend === result.backend)?.before;
  replace(byId("details"), el("div", {},
    el("button", { class: "close", click: () => byId("details").close() }, "Close"),
    el("h2", { id: "details-title" }, caseName(row)),
    el("p", {}, tag(result.kind, wording(result)), " on ", el("strong", {}, result.backend),
      el("span", { class: "muted" }, facts.filter(Boolean).map((fact) => ` · ${fact}`))),
    result.state === "stale" && notice("An earlier test run left this result. The last one did not give it."),
    result.state === "unconfirmed" && notice("Bazel has not confirmed that this is from the last test run."),
    result.gap_complaint && notice(`The known gaps are out of date: ${result.gap_complaint}`),
    message && el("pre", {}, message),
    before && section("In the earlier report", sideTag(before), before.message && el("pre", {}, before.message)),
    gap && section("Known gap", el("p", {}, gap.reason), gap.link && el("p", {}, upstream(gap.link))),
    commands && section("What next", Object.entries(commands).map(([purpose, text]) =>
      [el("h4", {}, purpose), purpose === "actual tensors" ? el("p", {}, text) : command(purpose, text)])),
    pictures && section("Where the error lies", pictures.map(picture)),
    notes && section("Notes", notes.map((n) => el("p", {}, el("strong", {}, n.kind), `: ${n.detail}`))),
    log && section("What the runtime printed", el("pre", { class: "log" }, log)),
    operators.names.length > 0 && section("Operators", el("p", {}, operators.names.join(", ")))));
}

function command(purpose, text) {
  const shown = el("pre", {}, text);
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch { // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(shown);
      target.textContent = "Press Ctrl+C";
    }
  }
  const button = { click: copy, "aria-label": `Copy the command to ${purpose}`, "aria-live": "polite" };
  return el("div", { class: "command" }, shown, el("button", button, "Copy"));
}

function notice(text) {
  return el("p", { class: "notice" }, el("strong", {}, "warning"), text);
}
