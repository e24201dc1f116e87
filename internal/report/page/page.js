// Names come from a model, so they only ever enter the page as text nodes.
const EXACT = 200;
const layers = report.layers.map((layer, index) => ({ ...layer, index }));
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const decibels = (v) => (v == null ? "–" : v >= EXACT ? "exact" : v.toFixed(1));
const short = (v) => (v == null ? "–" : v && Math.abs(v) < 1e-3 ? v.toExponential(2) : String(Number(v.toPrecision(3))));
const sampleName = (path) => path.split(/[/\\]/).slice(-2).join("/");
const percent = (v) => (v == null ? "–" : `${(100 * v).toFixed(1)}%`);
const cosine = (v) => (v == null ? "–" : v.toFixed(5));

// A column has a title, a value to sort by, and a way to show that value if it is a number.
// A table opens with the largest values of the column that ranks.
function makeTable(table, columns, items, onPick) {
  const rows = items.map((item) => {
    const cells = columns.map((c) =>
      c.show ? html("td", { class: "number" }, c.show(c.value(item)))
        : html("td", { title: c.value(item) ?? "" }, c.prefix?.(item) ?? "", html("bdi", {}, c.value(item) ?? "")));
    const row = html("tr", onPick ? { tabindex: 0 } : {}, ...cells);
    row.onclick = () => onPick?.(item);
    row.onkeydown = (event) => event.key === "Enter" && onPick?.(item);
    return { item, row };
  });
  const body = html("tbody", {}, ...rows.map((r) => r.row));
  const heads = columns.map((c) => html("th", { class: c.show ? "number" : "" }, html("button", {}, c.title)));
  const sortBy = (i, sign) => {
    for (const other of heads) other.ariaSort = null;
    heads[i].ariaSort = sign > 0 ? "ascending" : "descending";
    const sorted = rows.toSorted((a, b) => order(columns[i].value(a.item), columns[i].value(b.item), sign));
    body.replaceChildren(...sorted.map((r) => r.row));
  };
  heads.forEach((head, i) => (head.onclick = () => sortBy(i, head.ariaSort === "ascending" ? -1 : 1)));
  const ranking = columns.findIndex((c) => c.ranks && items.some((item) => c.value(item) != null));
  if (ranking >= 0) sortBy(ranking, -1);
  table.append(html("thead", {}, html("tr", {}, ...heads)), body);
  return rows.map((r) => r.row);
}

// Missing figures come last in both directions.
function order(a, b, sign) {
  if (a == null || b == null) return (a == null) - (b == null);
  return sign * (a < b ? -1 : a > b ? 1 : 0);
}

function shares(layer) {
  const parts = Object.entries(layer.causes ?? {}).map(([cause, share]) => html("i", { class: cause, style: `width:${100 * share}%` }));
  return html("span", { class: "shares" }, ...parts);
}

function drawDepth() {
  const width = Math.max(byId("depth").clientWidth, 300), height = 190, left = 44, top = 8, bottom = 172;
  const figures = layers.flatMap((l) => [l.sqnr_db, l.local_sqnr_db, l.weight_sqnr_db]).filter((v) => v != null && v < 90);
  const lo = Math.floor(figures.reduce((a, b) => Math.min(a, b), 10) / 10) * 10;
  const hi = Math.ceil(figures.reduce((a, b) => Math.max(a, b), 30) / 10) * 10;
  const step = (width - left) / Math.max(layers.length, 1);
  const x = (i) => left + (i + 0.5) * step;
  const y = (v) => bottom - ((Math.min(v, hi) - lo) / (hi - lo)) * (bottom - top);
  const points = (key, limit) => layers.filter((l) => l[key] != null && l[key] <= limit).map((l) => `${x(l.index)} ${y(l[key])}`);
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "SQNR of each layer in graph order" });
  for (let v = lo; v <= hi; v += hi - lo > 90 ? 30 : 10) {
    chart.append(svg("line", { class: "grid", x1: left, x2: width, y1: y(v), y2: y(v) }),
      svg("text", { x: left - 6, y: y(v) + 4, "text-anchor": "end" }, `${v} dB`));
  }
  const dots = (name, key) =>
    svg("path", { class: name, "stroke-width": Math.min(8, Math.max(3, step)), d: points(key, hi).map((p) => `M${p}h0`).join("") });
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom }), label = svg("text", { y: height - 3 });
  chart.append(svg("path", { class: "total", d: points("sqnr_db", EXACT).map((p, i) => (i ? "L" : "M") + p).join("") }),
    dots("weight", "weight_sqnr_db"), dots("own", "local_sqnr_db"), cursor, label);
  const point = (layer) => {
    if (!layer) return;
    fill(cursor, { x1: x(layer.index), x2: x(layer.index) }, []);
    fill(label, { x: x(layer.index), "text-anchor": x(layer.index) > width / 2 ? "end" : "start" }, []).textContent = layer.name;
  };
  const under = (event) => layers[Math.floor(((event.offsetX * width) / chart.clientWidth - left) / step)];
  chart.onmousemove = (event) => point(under(event));
  chart.onclick = (event) => under(event) && openLayer(under(event), true);
  byId("depth").replaceChildren(chart);
  return point;
}

// Counts are drawn on a log scale, because the tails decide what a range should be.
function drawHistogram(h, range) {
  const width = 480, bottom = 100, lo = Math.min(h.lo, range?.lo ?? h.lo), hi = Math.max(h.hi, range?.hi ?? h.hi);
  const x = (v) => 1 + ((v - lo) / (hi - lo)) * (width - 2), bin = (h.hi - h.lo) / h.counts.length;
  const most = Math.log1p(Math.max(...h.counts, 1));
  const chart = svg("svg", { class: "histogram", viewBox: `0 0 ${width} 116`, role: "img", "aria-label": "Histogram" });
  if (range) chart.append(svg("rect", { class: "range", x: x(range.lo), width: x(range.hi) - x(range.lo), y: 1, height: bottom - 1 }));
  h.counts.forEach((count, i) => {
    const from = h.lo + i * bin, tall = ((bottom - 6) * Math.log1p(count)) / most;
    const outside = range && (from + bin / 2 < range.lo || from + bin / 2 > range.hi);
    chart.append(svg("rect", { class: outside ? "bar outside" : "bar", x: x(from), width: Math.max(x(from + bin) - x(from) - 1, 0.6), y: bottom - tall, height: tall },
      svg("title", {}, `${short(from)} to ${short(from + bin)}: ${count}`)));
  });
  chart.append(svg("text", { y: 113 }, short(lo)), svg("text", { x: width / 2, y: 113, "text-anchor": "middle" }, "counts on a log scale"),
    svg("text", { x: width, y: 113, "text-anchor": "end" }, short(hi)));
  return chart;
}

function drawChannels(sqnrs) {
  const hi = Math.max(...sqnrs.filter((v) => v < EXACT), 10), y = (v) => 48 - (46 * Math.max(Math.min(v, hi), 0)) / hi;
  const d = sqnrs.map((v, i) => `M${2 + (476 * (i + 0.5)) / sqnrs.length} ${y(v)}h0`).join("");
  return svg("svg", { viewBox: "0 0 480 52", role: "img", "aria-label": "Weight SQNR by channel" },
    svg("line", { class: "grid", x2: 480, y1: 48, y2: 48 }), svg("text", { y: 45 }, "0 dB"),
    svg("text", { x: 240, y: 45, "text-anchor": "middle" }, "a dot for each channel"),
    svg("path", { class: "weight", "stroke-width": sqnrs.length > 64 ? 3 : 5, d }));
}

function describe(layer) {
  const note = (text) => html("p", { class: "muted" }, text);
  const leaves = (cause, sqnr) => (sqnr >= EXACT ? `${cause} takes nothing.` : `${cause} leaves ${decibels(sqnr)} dB.`);
  const parts = [html("h2", {}, layer.name), note(`${layer.op}${layer.module && " in " + layer.module}. Nodes: ${layer.nodes.join(", ")}`)];
  if (layer.output_share != null) parts.push(html("p", {}, html("b", {}, `It causes ${percent(layer.output_share)} of the outputs' error`)));
  for (const [title, m] of [["Own error", layer.local], ["Error so far", layer.accumulated]]) {
    if (!m) continue;
    parts.push(html("p", {}, html("b", {}, `${title}: ${decibels(m.sqnr_db)} dB`), `, cosine ${cosine(m.cosine)}`),
      note(`MSE ${short(m.mse)}, largest ${short(m.max_error)}, worst in ${sampleName(m.worst_sample)}`));
  }
  if (layer.causes) {
    const named = Object.entries(layer.causes).filter(([, share]) => share >= 0.005);
    parts.push(html("p", { class: "legend" }, ...named.flatMap(([c, share]) => [html("i", { class: c }), `${causeNames[c]} ${(100 * share).toFixed(0)}%`])));
  }
  for (const flag of layer.flags ?? []) parts.push(html("p", { class: "finding" }, `It ${flag.message}.`));
  for (const input of layer.inputs ?? []) parts.push(note(`Input ${input.tensor}: ${decibels(input.sqnr_db)} dB`));
  for (const r of layer.ranges ?? []) {
    parts.push(html("h3", {}, `Range of its ${r.place}: ${short(r.lo)} to ${short(r.hi)} in ${r.type}`),
      note(`Values run from ${short(r.min)} to ${short(r.max)}. ${leaves("Rounding", r.rounding_sqnr_db)} ${leaves("Clipping", r.clipping_sqnr_db)}`));
    if (r.histogram) parts.push(drawHistogram(r.histogram, r));
  }
  if (layer.histogram) parts.push(html("h3", {}, "Its result"), drawHistogram(layer.histogram));
  const w = layer.weight;
  if (w) {
    parts.push(html("h3", {}, `Weights: ${decibels(w.sqnr_db)} dB in ${w.type}${w.granularity ? " per " + w.granularity : ""}`),
      note(`The worst channel is ${w.worst_channel}, at ${decibels(w.worst_channel_sqnr_db)} dB.`));
    if (w.channel_sqnr_db) parts.push(drawChannels(w.channel_sqnr_db));
  }
  return parts;
}

function openLayer(layer, reveal) {
  document.querySelector("tr.picked")?.classList.remove("picked");
  const row = layerRows[layer.index], box = row.closest(".scroll");
  row.classList.add("picked");
  if (reveal && !row.hidden) box.scrollTop = row.offsetTop - 8 * row.offsetHeight;
  byId("detail").replaceChildren(...describe(layer));
  pointAt(layer);
}

function filter() {
  const terms = byId("filter").value.toLowerCase().split(/\s+/);
  for (const l of layers) {
    const text = [l.name, l.op, l.module, causeNames[l.cause], ...(l.flags ?? []).map((f) => f.kind)].join(" ").toLowerCase();
    layerRows[l.index].hidden = !terms.every((term) => text.includes(term));
  }
  byId("count").textContent = `${layerRows.filter((row) => !row.hidden).length} of ${layers.length}`;
}

const figure = (title, key, show = decibels) => ({ title, value: (item) => item[key], show });
const words = (title, key) => ({ title, value: (item) => item[key] });
const outputShare = { ...figure("Share", "output_share", percent), ranks: true };

if (byId("outputs")) {
  makeTable(byId("outputs"), [words("Output", "name"), figure("SQNR dB", "sqnr_db"), figure("Cosine", "cosine", cosine), figure("MSE", "mse", short),
    figure("Max error", "max_error", short), { title: `Worst of ${report.samples} samples`, value: (o) => sampleName(o.worst_sample) }], report.outputs);
}
const layerRows = makeTable(byId("layers"), [
  figure("#", "index", String), words("Layer", "name"), words("Op", "op"), outputShare,
  figure("Own dB", "local_sqnr_db"), figure("Weight dB", "weight_sqnr_db"), figure("So far dB", "sqnr_db"),
  { title: "Chief cause", value: (l) => causeNames[l.cause], prefix: shares },
], layers, (layer) => openLayer(layer, false));
if (byId("modules")) {
  makeTable(byId("modules"), [words("Module", "name"), figure("Layers", "layers", String), outputShare, figure("Own dB", "local_sqnr_db"),
    figure("So far dB", "sqnr_db"), words("Worst layer", "worst_layer")], report.modules, (module) => {
    byId("filter").value = module.name;
    filter();
    byId("filter").scrollIntoView({ block: "center" });
  });
}
let pointAt = drawDepth();
window.onresize = () => (pointAt = drawDepth())(layers[layerRows.indexOf(document.querySelector("tr.picked"))]);
byId("filter").oninput = filter;
filter();
if (layers.length) openLayer(layers[worstLayer], true);
