// The figures of the report: advice, bounds, the roofline, and the time of cores and pipes.

function meters(rows) {
  const cells = rows.flatMap(([name, time, colour]) => [
    element("span", {}, name),
    swatch(colour, percent(Math.min(time / REPORT.duration_us, 1))),
    element("span", {}, `${micros(time, 3)}, ${ofDuration(time)}`),
  ]);
  return element("div", { className: "meters" }, ...cells);
}

function definitions(entries) {
  return entries.filter(([, text]) => text).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
}

function showAdvice() {
  for (const advice of REPORT.advice) {
    const item = byId("advice").appendChild(element("li", {}, advice.message));
    const onclick = () => {
      selectLine(advice);
      byId("source").scrollIntoView({ block: "nearest" });
    };
    if (advice.file) item.append(element("code", { className: "linked", onclick }, `${place(advice)}  ${advice.source}`));
  }
  const findings = REPORT.findings.map((each) => `${each.locations.map(place).join(", ")} ${each.kind}: ${each.message}`);
  byId("caveats").append(...[...findings, ...REPORT.caveats].map((text) => element("li", {}, text)));
}

function showBounds() {
  const { limits, traffic, hand_offs: waits, fusion } = REPORT;
  const known = ["compute", "data", "issue", "launch"].filter((name) => limits[`${name}_us`] !== null);
  const row = (name) => (name === limits.binding ? [`${name} (binds)`, limits[`${name}_us`], "load"] : [name, limits[`${name}_us`], "scalar"]);
  byId("bounds").append(meters(known.map(row)));
  const overMinimum = traffic.over_minimum ? `, ${number(traffic.over_minimum)} times the minimum` : "";
  const waves = REPORT.waves.slice(0, 3).map((each) => `${each.blocks}, with ${each.last_wave} of ${each.capacity} in the last wave`);
  byId("facts").append(
    ...definitions([
      ["GM traffic", `${bytes(REPORT.gm_bytes)}${overMinimum}; ${percent(REPORT.l2_hit_rate)} of reads hit L2`],
      ["Overlap", Object.entries(REPORT.overlap).map(([kind, share]) => `${percent(share)} on ${kind} cores`).join(", ")],
      ["Bank conflicts", REPORT.bank_conflicts.share && `${percent(REPORT.bank_conflicts.share)} of the vector pipe's time`],
      ["Blocks", waves.join("; ")],
      ["Hand-offs", waits && `the cube core waits ${ofDuration(waits.cube_waits_us)}, the vector cores ${ofDuration(waits.vector_waits_us)}`],
      ["Fusion gain", fusion && percent(fusion.gain_over_unfused ?? fusion.gain)],
    ]),
  );
}

function showRoofline() {
  const { limits, traffic } = REPORT;
  const unit = limits.cube_us >= limits.vector_us ? "cube" : "vector";
  const operations = limits[`${unit}_operations`];
  if (!operations || !REPORT.gm_bytes || !traffic.minimum_bytes) {
    byId("roofline").append(element("p", { className: "muted" }, "A roofline needs source code that both computes and moves data."));
    return;
  }
  const [peak, rate] = [limits[`${unit}_us`], REPORT.duration_us].map((time) => operations / time / 1e6);
  const slopes = Object.entries(DATA.bandwidths).filter(([, each]) => each).map(([name, each]) => [name, each / 1e12]);
  const points = [["all GM traffic", REPORT.gm_bytes], ["least traffic", traffic.minimum_bytes]].map(([name, moved]) => [name, operations / moved]);
  const xs = [...points.map(([, x]) => x), ...slopes.map(([, slope]) => peak / slope)].map(Math.log10);
  const [x0, x1] = [Math.floor(Math.min(...xs) - 0.3), Math.ceil(Math.max(...xs) + 0.3)];
  const [y0, y1] = [Math.floor(Math.log10(Math.min(rate, slopes[0][1] * 10 ** x0))), Math.log10(peak) + 0.4];
  const x = (value) => 60 + ((Math.log10(value) - x0) / (x1 - x0)) * 520;
  const y = (value) => 215 - ((Math.log10(value) - y0) / (y1 - y0)) * 200;
  const chart = shape("svg", { viewBox: "0 0 600 255", role: "img", "aria-label": "Roofline" });
  const line = (colour, ...path) => chart.append(shape("polyline", { points: path.join(" "), style: `fill: none; stroke: var(--${colour})` }));
  const label = (left, top, text, anchor) => chart.append(shape("text", { x: left, y: top, "text-anchor": anchor }, text));
  for (let power = x0; power <= x1; power++) {
    line("rule", x(10 ** power), 15, x(10 ** power), 215);
    label(x(10 ** power), 230, number(10 ** power), "middle");
  }
  for (let power = y0; power <= y1; power++) {
    line("rule", 60, y(10 ** power), 580, y(10 ** power));
    label(54, y(10 ** power) + 4, number(10 ** power), "end");
  }
  label(320, 249, `${unit} operations for each byte`, "middle");
  label(4, 10, "Tops/s", "start");
  label(576, y(peak) + 15, `peak ${number(peak)}`, "end");
  for (const [name, slope] of slopes) {
    line(name === "HBM" ? "ink" : "scalar", 60, y(slope * 10 ** x0), x(peak / slope), y(peak), 580, y(peak));
    label(x(peak / slope), y(peak) - 5, name, "middle");
  }
  const areApart = Math.abs(x(points[0][1]) - x(points[1][1])) > 8;
  points.slice(0, areApart ? 2 : 1).forEach(([name, intensity], index) => {
    const style = `stroke: var(--critical); fill: var(--${index ? "card" : "critical"})`;
    chart.append(shape("circle", { cx: x(intensity), cy: y(rate), r: 5, style }, shape("title", {}, `${number(intensity)} operations a byte`)));
    label(x(intensity) + (index ? 9 : -4), y(rate) + (index ? 4 : 20), index ? name : `${number(rate)} Tops/s, ${name}`, "start");
  });
  byId("roofline").append(chart);
}

function showBalance() {
  const cores = ["cubecore", "veccore"].flatMap((kind) => REPORT.core_time.filter((each) => each.core.includes(kind)));
  const chart = shape("svg", { viewBox: "0 0 600 250", role: "img", "aria-label": "Time of each core" });
  const width = Math.min(600 / cores.length, 40);
  cores.forEach((core, index) => {
    const parts = { compute: core.computing_us, load: core.busy_us - core.computing_us, stall: core.stalled_us, rule: core.idle_us };
    const times = ["busy", "stalled", "idle"].map((name) => `${name} ${micros(core[`${name}_us`])}`).join(", ");
    const column = chart.appendChild(shape("g", {}, shape("title", {}, `${core.core}, blocks: ${core.blocks}\n${times}`)));
    let bottom = 230;
    for (const [colour, time] of Object.entries(parts)) {
      const height = Math.max((230 * time) / core.total_us, 0);
      column.append(shape("rect", { x: index * width, y: (bottom -= height), width: width * 0.85, height, style: `fill: var(--${colour})` }));
    }
    const isCube = (each) => each?.core.includes("cube");
    if (isCube(core) !== isCube(cores[index - 1])) chart.append(shape("text", { x: index * width, y: 246 }, isCube(core) ? "cube" : "vector"));
  });
  byId("balance").append(chart);
  legend("balance-legend", { compute: "computing", load: "otherwise busy", stall: "stalled", rule: "idle" });
}

function showPipes() {
  const busy = Object.entries(REPORT.pipe_time).filter(([, times]) => times.busy_us);
  const row = ([pipe, times]) => [pipe, ...[times.busy_us, times.stalled_us, times.idle_us].map(ofDuration), largest(times.stalls)];
  fillTable("pipes", ["pipe", "busy", "stalled", "idle", "stalled by"], busy.map(row));
  const colourOf = (name) => PIPE_COLOURS[name.split(".")[1]] ?? "scalar";
  byId("path").append(meters(Object.entries(REPORT.critical_path).map(([name, time]) => [name, time, colourOf(name)])));
  for (const [title, counters] of Object.entries(REPORT.counters)) {
    const rows = Object.entries(counters).map(([name, value]) => [name, number(value, 6)]);
    byId("counters").append(element("h2", {}, title), element("dl", {}, ...definitions(rows)));
  }
}
