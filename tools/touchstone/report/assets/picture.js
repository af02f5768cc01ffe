// The picture of a mismatch. records.py says what its digits mean.

const LEVEL_NAMES = [
  "exact",
  ...report.bounds.map((bound) => `up to ${number(bound)}×`),
  `over ${number(report.bounds.at(-1))}×`,
  "beyond measure",
];
const FIRST_WRONG = report.bounds.indexOf(1) + 2;

const PLOT = { width: 540, height: 230, left: 66, right: 8, top: 8, bottom: 22 };

function picture({ output, input_set, shape, counts, map, axes, worst, shared }, isInconclusive) {
  const fault = isInconclusive ? "far off" : "wrong";
  const long = shape.flatMap((size, axis) => (size > 1 ? [axis] : []));
  const total = counts.reduce((sum, count) => sum + count, 0);
  const wrong = counts.slice(FIRST_WRONG).reduce((sum, count) => sum + count, 0);
  const summary = `${number(wrong)} of ${counted(total, "element")} ${fault}`;
  const down = long.slice(0, -1);
  const layout = [
    long.length > 0 && `Axis ${long.at(-1)} runs across`,
    down.length > 0 && `${down.length > 1 ? "axes" : "axis"} ${down.join(", ")} down`,
  ].filter(Boolean).join(", and ");
  const mapCaption = [
    `A square is ${fault}, and a dot is right.`,
    layout && `${layout}.`,
    map.join("").length < total && "Each stands for the worst of several elements.",
    worst ? `The ring marks the worst element, at [${worst.join(", ")}].` : "The ring marks one of the worst.",
  ];
  const part = (title, caption, content) =>
    el("figure", {}, el("figcaption", {}, el("strong", {}, `${title}. `), caption), content);
  const strip = (axis) => [
    el("span", {}, `axis ${axis}`, el("small", {}, ` 0–${number(shape[axis] - 1)}`)),
    blocks([axes[axis] ?? ""], `The worst error at each place on axis ${axis}`, 11,
      worst && [blockOf(worst[axis], shape[axis], axes[axis]?.length), 0]),
  ];
  const title = (words) =>
    el("p", {}, el("code", {}, output), ` [${shape.join(" × ")}], input set ${input_set}: `, el("strong", {}, words));
  const plot = shared && part("Error against value", plotCaption(shared), errorPlot(shared));
  if (shared?.alone) return el("div", { class: "picture" }, title(shared.message), plot);
  return el("div", { class: "picture" }, title(summary), plot,
    part("Map", mapCaption.filter(Boolean).join(" "),
      blocks(map, `Where the error lies: ${summary}`, 28, worstBlock(map, shape, worst))),
    long.length > 1 && part("By axis", "The worst error at each index, which singles out a channel or an edge.",
      el("div", { class: "axes" }, long.map(strip))),
    !isInconclusive && part("By size", "How many elements are off by each multiple of the error that they are allowed.",
      histogram(counts)));
}

function plotCaption({ gain, bias, alone, message }) {
  return [
    "Each dot is an element. Rounding would scatter the dots evenly about the line of no error.",
    gain ? "They follow a slope, so the output is scaled: an error of gain."
      : bias ? `They lie ${bias > 0 ? "above" : "below"} it, so the output is shifted: an error of bias.`
        : "They lie further from it than rounding would put them.",
    alone ? "No element is wrong by itself." : `${capitalised(message)}.`,
  ].join(" ");
}

function errorPlot({ points, gain, bias, message }) {
  const { width, height, left, right, top, bottom } = PLOT;
  const values = points.map(([value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const trend = (value) => gain * value + bias;
  const reach = Math.max(...[...points.map(([, error]) => error), trend(low), trend(high)].map(Math.abs)) * 1.1 || 1;
  const x = (value) => left + (width - left - right) * (high > low ? (value - low) / (high - low) : 0.5);
  const y = (error) => top + ((height - top - bottom) * (1 - error / reach)) / 2;
  const short = (value) => String(Number(value.toPrecision(2)));
  const label = (across, down, anchor, words) => svg("text", { x: across, y: down, "text-anchor": anchor }, words);
  const line = (kind, from, to) => svg("line", { class: kind, x1: left, y1: y(from), x2: width - right, y2: y(to) });
  return svg("svg", { class: "plot", role: "img", "aria-label": message, viewBox: `0 0 ${width} ${height}` },
    svg("rect", { x: left, y: top, width: width - left - right, height: height - top - bottom }),
    points.map(([value, error]) => svg("circle", { cx: x(value), cy: y(error), r: 2.2 })),
    line("zero", 0, 0),
    (gain !== 0 || bias !== 0) && line("trend", trend(low), trend(high)),
    label(left - 6, y(reach) + 8, "end", `+${short(reach)}`),
    label(left - 6, y(0) + 4, "end", "no error"),
    label(left - 6, y(-reach), "end", short(-reach)),
    label(left, height - bottom + 16, "start", short(low)),
    label(width - right, height - bottom + 16, "end", short(high)),
    label((left + width - right) / 2, height - bottom + 16, "middle", "the right value"));
}

// Which of `count` blocks holds an index, as `_shrink` in records.py divides them.
function blockOf(index, size, count) {
  return Math.ceil(((index + 1) * count) / size) - 1;
}

// Its place across and down. A result from an older release does not say which element is worst.
function worstBlock(map, shape, worst) {
  const across = map[0]?.length;
  if (!worst) {
    const digits = [...map.join("")].map(Number);
    const place = digits.indexOf(Math.max(...digits));
    return place >= 0 && [place % across, Math.floor(place / across)];
  }
  const width = shape.findLast((size) => size > 1) ?? 1;
  const height = shape.reduce((product, size) => product * size, 1) / width;
  const place = shape.reduce((sum, size, axis) => sum * size + worst[axis], 0);
  return [blockOf(place % width, width, across), blockOf(Math.floor(place / width), height, map.length)];
}

// A wrong element fills its square and a right one is a dot, so colour is not needed to tell.
function blocks(lines, label, largest, ring) {
  const [width, height] = [lines[0]?.length ?? 0, lines.length];
  const scale = Math.min(largest, 264 / height);
  const box = { viewBox: `0 0 ${width} ${height}`, width: width * scale };
  return svg("svg", { class: "blocks", role: "img", "aria-label": label, ...box },
    lines.map((line, y) => [...line].map((digit, x) => {
      const size = Number(digit) >= FIRST_WRONG ? 0.92 : 0.2 + 0.1 * Number(digit);
      const margin = (1 - size) / 2;
      const square = { x: x + margin, y: y + margin, width: size, height: size, rx: 0.1 };
      return svg("rect", { class: `level-${digit}`, ...square }, svg("title", {}, LEVEL_NAMES[digit]));
    })),
    ring && ["halo", "worst"].map((kind) => svg("circle", { class: kind, cx: ring[0] + 0.5, cy: ring[1] + 0.5, r: 0.8 })));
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
