// The view of what changed since an earlier report.

const CHANGE_SIGNS = { regressed: "▼", changed: "◆", fixed: "▲", missing: "?", new: "+" };

function changesView(filters) {
  const { sources, versions, totals, changes } = report.since;
  const matches = matcher(filters);
  const found = changes.map((change) => ({ change, cell: cellAt(change.suite, change.case, change.backend) }))
    .filter(({ change, cell }) => {
      const text = searchable(cell.result.text, change.kind, change.before?.verdict, change.before?.message);
      return matches({ ...cell, result: { words: backendWords(change.backend), ...cell.result, text } });
    });
  return [counted(found.length, "change"), [
    el("p", { class: "muted" }, `Since ${sources.join("; ")}`),
    versions.map((v) => el("p", {}, el("strong", {}, v.backend), `: ${v.before.join(", ")} → ${v.after.join(", ")}`)),
    el("p", { class: "changes" }, Object.entries(totals).map(([kind, count]) => el("span", {},
      badge(kind, `${number(count)} ${kind}`), count > 0 && el("span", { class: "muted" }, ` ${report.meanings[kind]}`)))),
    changes.length > 0 && table(["Case", "Backend", "Change", "Before", "Now"], found, ({ change, cell }) => [
      caseName(cell.row),
      named(change.backend),
      [badge(change.kind, change.kind), change.remark && el("p", { class: "muted" }, change.remark)],
      [sideTag(change.before), clipped(change.before?.message)],
      [chip(cell, filters), clipped(change.after?.message)],
    ], { kind: "differences" }),
  ]];
}

function badge(kind, words) {
  return el("span", { class: `change ${kind}` }, `${CHANGE_SIGNS[kind]} ${words}`);
}

function sideTag(side) {
  return side ? tag(side.outcome, wording({ ...side, kind: side.outcome })) : tag("not run");
}
