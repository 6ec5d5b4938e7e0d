// Source and listing side by side, and the IR after each pass.

const keyOf = ({ file, line }) => `${line}:${file}`;
const SOURCE_LINES = new Map(DATA.sources.flatMap(({ file, lines }) => lines.map(([line, text]) => [keyOf({ file, line }), text])));
const sourceText = (location) => (SOURCE_LINES.get(keyOf(location)) ?? "").trim();
const CONTEXT_LINES = 3;

// A row's gutter holds its share of the critical path.
function codeRow(location, cost, label, text) {
  const share = cost ? cost.critical_us / REPORT.duration_us : 0;
  const tint = `background: color-mix(in srgb, var(--critical) ${Math.round(Math.sqrt(share) * 60)}%, transparent); color: var(--ink)`;
  const heat = element("span", { className: "gutter", style: tint }, share >= 0.001 ? percent(share) : "");
  const row = element("div", {}, heat, element("span", { className: "gutter" }, label), text);
  if (!cost) return row;
  row.title = [`critical ${micros(cost.critical_us)}, busy ${micros(cost.busy_us)}`, largest(cost.stalls)].join("\n");
  row.className = "linked";
  row.dataset.key = keyOf(location);
  row.onclick = () => selectLine(location, row.parentNode);
  return row;
}

function showCode() {
  const costs = new Map(REPORT.lines.map((each) => [keyOf(each), each]));
  for (const { file, lines } of DATA.sources) {
    byId("source").append(element("div", { className: "title" }, file + (lines.length ? "" : " cannot be read")));
    lines.forEach(([line, text], index) => {
      if (index && lines[index - 1][0] < line - 1) byId("source").append(codeRow(null, null, "…", ""));
      byId("source").append(codeRow({ file, line }, costs.get(keyOf({ file, line })), line, text));
    });
  }
  for (const { name, kind, body } of DATA.functions) {
    byId("listing").append(element("div", { className: "title" }, `.func ${name} ${kind}`));
    for (const line of body) {
      const site = typeof line === "number" && DATA.sites[line];
      byId("listing").append(site ? codeRow(site, site, site.line ?? "", `  ${site.text}`) : codeRow(null, null, "", line));
    }
  }
  if (REPORT.lines.length) highlight(REPORT.advice[0]?.file ? REPORT.advice[0] : REPORT.lines[0]);
}

function highlight(location, clickedPane) {
  for (const pane of [byId("source"), byId("listing")]) {
    const isSelected = (row) => Boolean(location) && row.dataset.key === keyOf(location);
    const rows = [...pane.children].filter((row) => row.classList.toggle("selected", isSelected(row)));
    if (rows.length && pane !== clickedPane) pane.scrollTop = rows[0].offsetTop - pane.clientHeight / 3;
  }
}

function selectLine(location, clickedPane) {
  view.line = location;
  byId("critical").checked = false;
  highlight(location, clickedPane);
  markSlices();
  redraw();
}

const isChange = (line) => line !== undefined && line[0] !== " ";

function showStage(index) {
  const { lines } = DATA.stages[index];
  const isWhole = byId("whole-ir").checked || !lines.some(isChange);
  const isShown = (at) => isWhole || lines.slice(Math.max(at - CONTEXT_LINES, 0), at + CONTEXT_LINES + 1).some(isChange);
  byId("diff").replaceChildren();
  lines.forEach((line, at) => {
    if (isShown(at)) byId("diff").append(element("div", { className: { "+": "added", "-": "removed" }[line[0]] ?? "" }, line));
    else if (at && isShown(at - 1)) byId("diff").append(element("div", { className: "muted" }, "…"));
  });
  [...byId("stages").children].forEach((button, at) => button.classList.toggle("selected", at === index));
  byId("whole-ir").onchange = () => showStage(index);
}

function showStages() {
  byId("passes").hidden = !DATA.stages.length;
  DATA.stages.forEach(({ name, lines }, index) => {
    const [added, removed] = ["+", "-"].map((sign) => lines.filter((line) => line[0] === sign).length);
    const properties = { type: "button", disabled: !lines.length, onclick: () => showStage(index) };
    byId("stages").append(element("button", properties, added + removed ? `${name}  +${added} −${removed}` : name));
  });
  if (DATA.stages.length) showStage(Math.max(DATA.stages.findIndex(({ lines }) => lines.some(isChange)), 0));
}
