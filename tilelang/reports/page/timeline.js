// The pipes over time. Zoomed out, a column of pixels shows how much of its time was work and how much a stall,
// from running totals, so a frame costs the same for a million slices as for a thousand.

const TIMELINE = DATA.timeline;
const WORK = TIMELINE.kinds.indexOf("work");
const GUTTER = 150;
const AXIS = 18;
const view = { from: 0, to: TIMELINE.total, core: "", line: null };
const slices = {};

async function unpacked(text) {
  const packed = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint32Array(await new Response(stream).arrayBuffer());
}

function runningTotal(isCounted) {
  const totals = new Float64Array(slices.length.length + 1);
  for (let at = 0; at < slices.length.length; at++) totals[at + 1] = totals[at] + (isCounted(at) ? slices.length[at] : 0);
  return { totals, isCounted };
}

async function loadSlices() {
  for (const [name, text] of Object.entries(TIMELINE.columns)) slices[name] = await unpacked(text);
  for (const column of [slices.start, slices.block]) {
    for (let at = 1; at < column.length; at++) column[at] += column[at - 1];
  }
  let first = 0;
  for (const track of TIMELINE.tracks) [track.first, track.stop] = [first, (first += track.count)];
  slices.work = runningTotal((at) => slices.kind[at] >= WORK);
  slices.stalls = runningTotal((at) => slices.kind[at] < WORK);
  markSlices();
}

// Those of the selected line, or else of the critical path.
function markSlices() {
  const ofLine = DATA.sites.map((site) => view.line && site.file === view.line.file && site.line === view.line.line);
  const isMarked = byId("critical").checked
    ? (at) => slices.kind[at] === WORK && slices.critical[at]
    : (at) => slices.kind[at] <= WORK && ofLine[slices.site[at]];
  slices.marked = runningTotal(isMarked);
}

const aiCoreOf = (track) => track.core.split(".")[0];
const shownTracks = () => TIMELINE.tracks.filter((track) => !view.core || aiCoreOf(track) === view.core);
const rowHeight = () => (view.core ? 20 : 5);
const plotWidth = () => Math.max(byId("timeline").clientWidth - GUTTER, 1);
const xOf = (time) => GUTTER + ((time - view.from) / (view.to - view.from)) * plotWidth();
const timeAt = (x) => view.from + ((x - GUTTER) / plotWidth()) * (view.to - view.from);

// A function from a column of pixels to the share of it that counted slices cover.
function coverage(track, { totals, isCounted }, width) {
  const step = (view.to - view.from) / width;
  const upTo = (time) => {
    const at = firstAbove(slices.start, time, track.first, track.stop) - 1;
    if (at < track.first) return totals[track.first];
    return totals[at] + (isCounted(at) ? Math.min(time - slices.start[at], slices.length[at]) : 0);
  };
  return (column) => (upTo(view.from + (column + 1) * step) - upTo(view.from + column * step)) / step;
}

function drawDense(pen, colours, track, top, height) {
  const width = plotWidth();
  const [work, stalls, marked] = [slices.work, slices.stalls, slices.marked].map((each) => coverage(track, each, width));
  const layers = [["stall", (column) => work(column) + stalls(column)], [PIPE_COLOURS[track.pipe], work], ["critical", marked]];
  for (const [colour, shareOf] of layers) {
    pen.fillStyle = colours[colour];
    for (let column = 0; column < width; column++) {
      const share = shareOf(column);
      if (share) pen.fillRect(GUTTER + column, top + height, 1, -share * height);
    }
  }
}

function labelOf(at) {
  const kind = slices.kind[at];
  return kind === WORK ? DATA.sites[slices.site[at]].text.split(" ")[0] : TIMELINE.kinds[kind];
}

function drawSparse(pen, colours, track, top, height, first, stop) {
  const [scale, right] = [plotWidth() / (view.to - view.from), GUTTER + plotWidth()];
  for (let at = first; at < stop; at++) {
    const x = GUTTER + (slices.start[at] - view.from) * scale;
    const left = Math.max(x, GUTTER);
    const width = Math.min(x + slices.length[at] * scale, right) - left;
    if (width <= 0) continue;
    const [isStall, isMarked] = [slices.kind[at] < WORK, slices.marked.isCounted(at)];
    pen.fillStyle = colours[isMarked ? "critical" : isStall ? "stall" : PIPE_COLOURS[track.pipe]];
    pen.fillRect(left, top, width > 4 ? width - 1 : width, height);
    if (height > 10 && width > 24 && pen.measureText(labelOf(at)).width < width - 6) {
      pen.fillStyle = isStall && !isMarked ? colours.ink : colours.card;
      pen.fillText(labelOf(at), left + 3, top + height / 2 + 1);
    }
  }
}

function drawAxis(pen, colours, height) {
  const rough = ((view.to - view.from) * TIMELINE.unit_us * 90) / plotWidth();
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  for (let tick = Math.ceil((view.from * TIMELINE.unit_us) / step); tick * step <= view.to * TIMELINE.unit_us; tick++) {
    const x = xOf((tick * step) / TIMELINE.unit_us);
    pen.fillStyle = colours.rule;
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = colours.muted;
    pen.fillText(micros(tick * step, 10), x + 4, AXIS / 2);
  }
}

function drawTimeline(colours) {
  const [tracks, row] = [shownTracks(), rowHeight()];
  const pen = drawingOn(byId("timeline"), AXIS + tracks.length * row);
  drawAxis(pen, colours, AXIS + tracks.length * row);
  tracks.forEach((track, index) => {
    const top = AXIS + index * row;
    pen.fillStyle = colours.muted;
    if (view.core) pen.fillText(track.pipe.toUpperCase(), GUTTER - 42, top + row / 2);
    if (track.core !== tracks[index - 1]?.core) {
      pen.fillText(track.core, 0, top + 10);
      pen.fillStyle = colours.rule;
      pen.fillRect(0, top, GUTTER + plotWidth(), 1);
    }
    const first = Math.max(firstAbove(slices.start, view.from, track.first, track.stop) - 1, track.first);
    const stop = firstAbove(slices.start, view.to, track.first, track.stop);
    const inset = view.core ? 2 : 0.5;
    const draw = stop - first > plotWidth() / 2 ? drawDense : drawSparse;
    draw(pen, colours, track, top + inset, row - 2 * inset, first, stop);
  });
  byId("window").textContent = `${micros(view.from * TIMELINE.unit_us, 6)} to ${micros(view.to * TIMELINE.unit_us, 6)}`;
}

function sliceAt(event) {
  const track = shownTracks()[Math.floor((event.offsetY - AXIS) / rowHeight())];
  if (!track || event.offsetX < GUTTER) return null;
  const at = firstAbove(slices.start, timeAt(event.offsetX), track.first, track.stop) - 1;
  const isHit = at >= track.first && xOf(slices.start[at] + slices.length[at]) + 1 >= event.offsetX;
  return isHit ? { at, track, site: slices.kind[at] <= WORK ? DATA.sites[slices.site[at]] : undefined } : null;
}

function describeSlice({ at, track, site }) {
  const kind = slices.kind[at];
  const setter = kind < WORK && DATA.sites[slices.setter[at]];
  return [
    kind < WORK ? `Stalled: ${TIMELINE.kinds[kind]}` : kind > WORK && "Scalar work and issue",
    site?.text,
    site && `${place(site)}  ${sourceText(site)}`,
    setter && `Set at ${place(setter)}  ${sourceText(setter)}`,
    `${micros(slices.length[at] * TIMELINE.unit_us)} from ${micros(slices.start[at] * TIMELINE.unit_us, 7)}`,
    `${track.core}, block ${slices.block[at]}`,
  ];
}

function setWindow(from, span) {
  span = Math.min(Math.max(span, 40), TIMELINE.total);
  view.from = Math.min(Math.max(from, 0), TIMELINE.total - span);
  view.to = view.from + span;
  redraw();
}

function zoom(factor, around = (view.from + view.to) / 2) {
  const span = Math.max((view.to - view.from) / factor, 40);
  setWindow(around - ((around - view.from) * span) / (view.to - view.from), span);
}

const pan = (share) => setWindow(view.from + share * (view.to - view.from), view.to - view.from);

// Zooming, panning and pointing, for a canvas on the time axis.
function makeNavigable(canvas, describe, pick) {
  let dragged = 0;
  const onWheel = (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(-Math.max(Math.min(event.deltaY, 50), -50) / 100), timeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / plotWidth());
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.ondblclick = (event) => zoom(4, timeAt(event.offsetX));
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointerleave = (event) => showTip(event, null);
  canvas.onpointermove = (event) => {
    showTip(event, event.buttons ? null : describe(event));
    if (!event.buttons) return;
    dragged += Math.abs(event.movementX);
    pan(-event.movementX / plotWidth());
  };
  canvas.onclick = (event) => dragged < 4 && pick?.(event);
  const keys = { "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2) };
  canvas.onkeydown = (event) => event.ctrlKey || event.metaKey || keys[event.key]?.();
}

function setUpTimeline() {
  const cores = [...new Set(TIMELINE.tracks.map(aiCoreOf))];
  const options = cores.map((core) => element("option", { value: core }, core.replace("core", "AI Core ")));
  byId("cores").append(...options, element("option", { value: "" }, "All cores"));
  byId("cores").onchange = () => {
    view.core = byId("cores").value;
    findLifetimes();
    redraw();
  };
  const last = REPORT.core_time.reduce((a, b) => (b.finished_us > a.finished_us ? b : a), { core: "", finished_us: -1 });
  if (cores.includes(aiCoreOf(last))) byId("cores").value = aiCoreOf(last); // the critical path ends there
  view.core = byId("cores").value;
  byId("critical").onchange = () => {
    markSlices();
    redraw();
  };
  byId("zoom-in").onclick = () => zoom(2);
  byId("zoom-out").onclick = () => zoom(0.5);
  byId("zoom-all").onclick = () => setWindow(0, TIMELINE.total);
  byId("coverage").textContent = `Its ${slices.start.length.toLocaleString("en")} slices show ${TIMELINE.description}.`;
  legend("timeline-legend", { compute: "compute", load: "load", store: "store", scalar: "scalar", stall: "stalled", critical: "marked" });
  const describe = (event) => (sliceAt(event) ? describeSlice(sliceAt(event)) : null);
  makeNavigable(byId("timeline"), describe, (event) => selectLine(sliceAt(event)?.site));
}
