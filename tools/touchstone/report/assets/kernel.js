// What a kernel was tried on: its outputs and gradients, and the variations of its call.

const VARIATION_KINDS = [
  ["Sizes", /\]$/], ["Layouts", /\.layout$/], ["Values", /(values|^seed)$/], ["Earlier calls", /^call$/],
];

// A call that the kernel declined, or that was too unstable to judge, proves nothing and fails nothing.
function kernelCalls({ calls, verdict }) {
  const kindOf = ({ outcome }) => (outcome === "pass" ? "pass" : outcome === verdict ? "unexpected" : "not run");
  const tally = (some) => [...groupBy(some, (call) => call.outcome)].map(([outcome, alike]) =>
    tag(kindOf(alike[0]), `${number(alike.length)} ${outcome}`));
  const line = (call) => el("li", {}, tag(kindOf(call), call.outcome), " ", el("code", {}, call.variation || "as given"));
  const byKind = groupBy(calls, variationKind);
  const tensors = [...new Set(calls.flatMap((call) => call.judged))].map((name) => {
    const judged = calls.filter((call) => call.judged.includes(name) && kindOf(call) !== "not run");
    const wrong = judged.filter((call) => call.wrong.includes(name)).length;
    const of = counted(judged.length, "call");
    return el("li", {}, wrong ? tag("unexpected", `wrong in ${wrong} of ${of}`) : tag("pass", `right in ${of}`), " ", name);
  });
  return [
    tensors.length > 0 && [el("h4", {}, "Outputs and gradients"), el("ul", { class: "calls tensors" }, tensors)],
    el("h4", {}, verdict === "pass" ? "Variations" : "Variations, until one failed"),
    [...byKind].map(([kind, some]) =>
      el("details", { open: some.some((call) => kindOf(call) === "unexpected") ? "" : null },
        el("summary", {}, el("b", {}, kind), " ", tally(some)), el("ul", { class: "calls" }, some.map(line)))),
  ];
}

// Every variation of a large call has smaller sizes too, so the last kind that fits is what it tries.
function variationKind({ variation }) {
  const keys = variation.split(",").map((change) => change.replace(/=[^=]*$/, ""));
  return VARIATION_KINDS.findLast(([, pattern]) => keys.some((key) => pattern.test(key)))?.[0] ?? "The given call";
}
