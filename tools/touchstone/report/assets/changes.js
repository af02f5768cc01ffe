// The view of what changed since an earlier report.

const CHANGE_SIGNS = { regressed: "▼", changed: "◆", fixed: "▲", missing: "?", new: "+" };

function changesView(filters) {
  const { sources, versions, totals, changes } = report.since;
  const matches = matcher(filters);
  const ofAnyKind = changes.map((change) => ({ change, cell: cellAt(change.suite, change.case, change.backend) }))
    .filter(({ change, cell }) => {
      const text = searchable(cell.result.text, change.kind, change.before?.verdict, change.before?.message);
      return matches({ ...cell, result: { words: backendWords(change.backend), ...cell.result, text } });
    });
  const byKind = groupBy(ofAnyKind, ({ change }) => change.kind);
  const found = filters.change ? byKind.get(filters.change) ?? [] : ofAnyKind;
  const total = (kind) => {
    const count = byKind.get(kind)?.length ?? 0;
    const words = badge(kind, `${number(count)} ${kind}`);
    return count === 0 ? el("span", { class: "none" }, words) : el("span", {},
      el("a", { href: address({ ...filters, change: kind }) }, words), el("span", { class: "muted" }, ` ${report.meanings[kind]}`));
  };
  return [counted(found.length, "change"), [
    el("p", { class: "muted" }, `Since ${sources.join("; ")}`),
    versions.filter((each) => [each.backend, ""].includes(filters.backend)).map(upgrade),
    el("p", { class: "changes" }, Object.keys(totals).map(total)),
    changes.length > 0 && table(["Case", "Backend", "Change", "Before", "Now"], found, ({ change, cell }) => [
      caseLink(cell, filters),
      named(change.backend),
      [badge(change.kind, change.kind), change.remark && el("p", { class: "muted" }, change.remark)],
      [sideTag(change.before), clipped(hasSameMessage(change) ? "With the same message." : change.before?.message)],
      [chip(cell, filters), clipped(change.after?.message)],
    ], { kind: "differences" }),
  ]];
}

// For the details of a result: how it has changed, and what else has that could be the reason.
function whyChanged({ row, result }) {
  const { changes = [], versions } = report.since ?? {};
  const change = changes.find((c) => c.case === row.name && c.suite === row.suite && c.backend === result.backend);
  return change && [
    el("p", {}, badge(change.kind, change.kind), ` ${report.meanings[change.kind]} ${change.remark}`),
    versions.filter((each) => each.backend === change.backend).map(upgrade),
    change.before && el("p", {}, "Before: ", sideTag(change.before), hasSameMessage(change) && " with the same message."),
    change.before?.message && !hasSameMessage(change) && el("pre", {}, change.before.message),
  ];
}

function hasSameMessage({ before, after }) {
  return Boolean(before?.message) && before.message === after?.message;
}

function upgrade({ backend, before, after }) {
  return el("p", {}, el("strong", {}, backend), `: ${before.join(", ")} → ${after.join(", ")}`);
}

function badge(kind, words) {
  return el("span", { class: `change ${kind}` }, `${CHANGE_SIGNS[kind]} ${words}`);
}

function sideTag(side) {
  return side ? tag(side.outcome, wording({ ...side, kind: side.outcome })) : tag("not run");
}
