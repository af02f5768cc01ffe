// The picture of a mismatch. error_map.py says what its digits mean.

const LEVEL_NAMES = [
  "exact",
  ...report.bounds.map((bound) => `up to ${number(bound)}×`),
  `over ${number(report.bounds.at(-1))}×`,
  "beyond measure",
];
const FIRST_WRONG = report.bounds.indexOf(1) + 2;

function picture({ output, input_set, shape, counts, map, axes }) {
  const long = shape.flatMap((size, axis) => (size > 1 ? [axis] : []));
  const total = counts.reduce((sum, count) => sum + count, 0);
  const wrong = counts.slice(FIRST_WRONG).reduce((sum, count) => sum + count, 0);
  const summary = `${number(wrong)} of ${counted(total, "element")} wrong`;
  const down = long.slice(0, -1);
  const layout = [
    long.length > 0 && `Across: axis ${long.at(-1)}.`,
    down.length > 0 && `Down: ${down.length > 1 ? "axes" : "axis"} ${down.join(", ")}.`,
    map.join("").length < total && "A block shows its worst element.",
  ];
  return el("figure", {},
    el("figcaption", {},
      el("code", {}, output), ` [${shape.join(" × ")}], input set ${input_set}: `,
      el("strong", {}, summary)),
    blocks(map, `Where the error lies: ${summary}`),
    el("p", { class: "muted" }, layout.filter(Boolean).join(" ")),
    long.length > 1 && el("div", { class: "axes" }, long.map((axis) => [
      el("span", {}, `axis ${axis}`, el("small", {}, ` 0–${number(shape[axis] - 1)}`)),
      blocks([axes[axis] ?? ""], `The worst error at each place on axis ${axis}`, 11),
    ])),
    el("h4", {}, "Error as a multiple of the allowance"),
    histogram(counts));
}

// A wrong element fills its square and a right one is a dot, so colour is not needed to tell.
function blocks(lines, label, largest = 28) {
  const [width, height] = [lines[0]?.length ?? 0, lines.length];
  const scale = Math.min(largest, 264 / height);
  const box = { viewBox: `0 0 ${width} ${height}`, width: width * scale };
  return svg("svg", { class: "blocks", role: "img", "aria-label": label, ...box },
    lines.map((line, y) => [...line].map((digit, x) => {
      const size = Number(digit) >= FIRST_WRONG ? 0.92 : 0.2 + 0.1 * Number(digit);
      const margin = (1 - size) / 2;
      const square = { x: x + margin, y: y + margin, width: size, height: size, rx: 0.1 };
      return svg("rect", { class: `level-${digit}`, ...square }, svg("title", {}, LEVEL_NAMES[digit]));
    })));
}

function histogram(counts) {
  const most = Math.max(...counts, 1);
  return el("div", { class: "histogram" }, counts.map((count, level) => [
    level === FIRST_WRONG && el("span", { class: "limit" }, "allowed ↑  wrong ↓"),
    blocks([String(level)], level < FIRST_WRONG ? "right" : "wrong", 12),
    el("span", {}, LEVEL_NAMES[level]),
    el("span", {}, count > 0 && el("i", { class: `level-${level}`, style: `width:${(100 * count) / most}%` })),
    el("span", { class: count ? "figure" : "figure muted" }, number(count)),
  ]));
}
