// The page's data, and helpers that put it in the document only as text.

const DATA = JSON.parse(document.getElementById("data").textContent);
const REPORT = DATA.report;
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const number = (value, digits = 3) => value.toLocaleString("en", { maximumSignificantDigits: digits });
const micros = (value, digits = 4) => `${number(value, digits)} µs`;
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const ofDuration = (time) => percent(time / (REPORT.duration_us || 1));
const place = ({ file, line }) => (file ? `${file.split(/[\\/]/).pop()}:${line}` : "");

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 3);
  return `${number(count / 1024 ** power, 4)} ${["B", "KB", "MB", "GB"][power]}`;
}

function largest(times) {
  const ranked = Object.entries(times).sort((a, b) => b[1] - a[1]);
  const visible = ranked.filter(([, time]) => time > 0.005 * REPORT.duration_us).slice(0, 3);
  return visible.map(([name, time]) => `${name} ${ofDuration(time)}`).join(", ");
}

function swatch(colour, width) {
  return element("i", { style: `background: var(--${colour});${width ? `width: ${width}` : ""}` });
}

function legend(id, entries) {
  byId(id).append(...Object.entries(entries).flatMap(([colour, name]) => [swatch(colour), name]));
}

function fillTable(id, header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  byId(id).replaceChildren(row("th", header), ...rows.map((cells) => row("td", cells)));
}

const PIPE_COLOURS = { s: "scalar", v: "compute", m: "compute", mte1: "load", mte2: "load", mte3: "store", fix: "store" };

// A canvas cannot use the style sheet's variables, so they are resolved for it.
function palette() {
  const probe = document.body.appendChild(element("span"));
  const colours = {};
  for (const name of "card ink muted rule compute load store scalar stall scratch critical".split(" ")) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return colours;
}

function drawingOn(canvas, height) {
  const scale = window.devicePixelRatio;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = height * scale;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

// The first index from `low` to `high` whose value is above `bound`.
function firstAbove(values, bound, low = 0, high = values.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > bound) high = middle;
    else low = middle + 1;
  }
  return low;
}
