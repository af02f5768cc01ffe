// One result: as a chip in a table, and in full.

const INCONCLUSIVE = "The result is far from the right value, but the model is so unstable on these inputs that " +
  "rounding alone could explain it. So this neither blames the backend nor clears it.";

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

// The name of a case, which opens one of its results.
function caseLink(cell, filters) {
  return el("a", { class: "name", href: address({ ...filters, open: keyOf(cell) }) }, caseName(cell.row));
}

// A kernel's message ends with the call that repeats its failure.
function messageParts({ message = "" }) {
  return message.split("\nrepeat: ");
}

function drawDetails(cell) {
  const { row, result, operators, seconds } = cell;
  const section = (title, ...content) => el("section", {}, el("h3", {}, title), content);
  const { known_gap: gap, notes, pictures, log, cpu, versions = {} } = result;
  const facts = [cpu && `emulated ${cpu}`, ...Object.entries(versions).map((v) => v.join(" ")), seconds && `${seconds}\u00a0s`];
  const [message, repeat] = messageParts(result);
  const commands = repeat ? { "repeat it": repeat, ...result.commands } : result.commands;
  const isInconclusive = result.verdict === "inconclusive";
  const change = whyChanged(cell);
  replace(byId("details"), el("div", {},
    el("button", { class: "close", click: closeDetails }, "Close"),
    el("h2", { id: "details-title" }, caseName(row)),
    el("p", {}, tag(result.kind, wording(result)), " on ", el("strong", {}, result.backend),
      el("span", { class: "muted" }, facts.filter(Boolean).map((fact) => ` · ${fact}`))),
    result.state === "stale" && notice("An earlier test run left this result. The last one did not give it."),
    result.state === "unconfirmed" && notice("Bazel has not confirmed that this is from the last test run."),
    result.gap_complaint && notice(`The known gaps are out of date: ${result.gap_complaint}`),
    message && el("pre", {}, message),
    isInconclusive && el("p", { class: "meaning" }, INCONCLUSIVE),
    change && section("Since the earlier report", change),
    gap && section("Known gap", el("p", {}, gap.reason), gap.link && el("p", {}, upstream(gap.link))),
    commands && section("What next", Object.entries(commands).map(([purpose, text]) =>
      [el("h4", {}, purpose), purpose === "actual tensors" ? el("p", {}, text) : command(purpose, text)])),
    result.calls && section("What the kernel was tried on", kernelCalls(result)),
    pictures && section("Where the error lies", pictures.map((each) => picture(each, isInconclusive))),
    notes && section("Notes", notes.map((n) => el("p", {}, el("strong", {}, n.kind), `: ${n.detail}`))),
    log && section("What the runtime printed", el("pre", { class: "log" }, log)),
    operators.names.length > 0 && section("Operators", el("p", {}, operators.names.join(", ")))));
}

function command(purpose, text) {
  const button = el("button", { "aria-label": `Copy the command to ${purpose}`, "aria-live": "polite" }, "Copy");
  return el("div", { class: "command" }, el("pre", {}, text), button);
}

function notice(text) {
  return el("p", { class: "notice" }, el("strong", {}, "warning"), text);
}
