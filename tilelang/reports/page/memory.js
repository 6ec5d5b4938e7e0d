// Addresses against time, for the cube core and the first vector core of the AI Core on show.

const LANE_GAP = 6;
let lanes = [];

// A buffer is live from a write until the last access before it is next overwritten.
function lifetimesOf(accesses) {
  const [starts, ends] = [[], []];
  let wasRead = true;
  for (const { start, end, reads } of accesses.sort((a, b) => a.start - b.start)) {
    if (!starts.length || (wasRead && !reads && start > ends.at(-1))) {
      starts.push(start);
      ends.push(end);
    }
    ends[ends.length - 1] = Math.max(ends.at(-1), end);
    wasRead = reads;
  }
  return { starts, ends };
}

function accessesOn(core) {
  const accesses = new Map();
  for (const track of TIMELINE.tracks.filter((each) => each.core === core)) {
    for (let at = track.first; at < track.stop; at++) {
      if (slices.kind[at] !== WORK) continue;
      const site = DATA.sites[slices.site[at]];
      for (const name of new Set([...site.reads, ...site.writes])) {
        const key = `${site.function} ${name}`;
        if (!accesses.has(key)) accesses.set(key, []);
        accesses.get(key).push({ start: slices.start[at], end: slices.start[at] + slices.length[at], reads: site.reads.includes(name) });
      }
    }
  }
  return accesses;
}

function findLifetimes() {
  const aiCore = view.core || "core0";
  const accesses = new Map([...accessesOn(`${aiCore}.cubecore0`), ...accessesOn(`${aiCore}.veccore0`)]);
  const buffers = DATA.functions.flatMap((owner) =>
    owner.buffers.map((buffer) => ({ ...buffer, ...lifetimesOf(accesses.get(`${owner.name} ${buffer.name}`) ?? []) })),
  );
  let top = 0;
  lanes = [];
  for (const [memory, capacity] of Object.entries(DATA.capacities)) {
    const own = buffers.filter((buffer) => buffer.memory === memory);
    if (!own.length) continue;
    const height = memory === "ub" ? 130 : memory === "l1" ? 70 : 30;
    const extent = Math.max(...own.map((buffer) => buffer.address + buffer.size), 1);
    for (const buffer of own) {
      buffer.top = top + (buffer.address / extent) * height;
      buffer.height = Math.max((buffer.size / extent) * height - 1, 1);
    }
    lanes.push({ memory, capacity, extent, top, height, buffers: own });
    top += height + LANE_GAP;
  }
}

function drawBuffer(pen, colours, buffer) {
  const [scale, width] = [plotWidth() / (view.to - view.from), plotWidth()];
  let at = firstAbove(buffer.ends, view.from);
  while (at < buffer.starts.length && buffer.starts[at] < view.to) {
    const left = Math.max(Math.floor((buffer.starts[at] - view.from) * scale), 0);
    const span = Math.max(Math.min(Math.floor((buffer.ends[at] - view.from) * scale), width) - left, 1);
    pen.fillStyle = colours[buffer.scratch ? "scratch" : "load"];
    pen.fillRect(GUTTER + left, buffer.top, span, buffer.height);
    if (buffer.height > 10 && span > 16 && pen.measureText(buffer.name).width < span - 6) {
      pen.fillStyle = colours.card;
      pen.fillText(buffer.name, GUTTER + left + 3, buffer.top + buffer.height / 2 + 1);
    }
    at = Math.max(at + 1, firstAbove(buffer.ends, view.from + (left + span) / scale));
  }
}

function drawMemory(colours) {
  const pen = drawingOn(byId("memory"), lanes.reduce((sum, lane) => sum + lane.height + LANE_GAP, 1));
  for (const lane of lanes) {
    pen.fillStyle = colours.muted;
    pen.fillText(`${lane.memory.toUpperCase()}: ${bytes(lane.extent)} of ${bytes(lane.capacity)}`, 0, lane.top + 10);
    pen.strokeStyle = colours.rule;
    pen.strokeRect(GUTTER + 0.5, lane.top + 0.5, plotWidth() - 1, lane.height);
    for (const buffer of lane.buffers) drawBuffer(pen, colours, buffer);
  }
}

const origin = (buffer) => (buffer.scratch ? "the compiler's scratch" : "declared");

function describeBuffers({ offsetX, offsetY }) {
  const isUnderPointer = (buffer) =>
    offsetY >= buffer.top - 1 &&
    offsetY <= buffer.top + buffer.height + 1 &&
    buffer.starts[firstAbove(buffer.ends, timeAt(offsetX - 1))] <= timeAt(offsetX + 1);
  const found = lanes.flatMap((lane) => lane.buffers).filter(isUnderPointer);
  return found.length ? found.map((each) => `${each.name}: ${each.type}, ${bytes(each.size)} at ${each.address}, ${origin(each)}`) : null;
}

function setUpMemory() {
  findLifetimes();
  legend("memory-legend", { load: "declared", scratch: "the compiler's scratch" });
  const onChip = lanes.flatMap((lane) => lane.buffers);
  fillTable("buffers", ["buffer", "memory", "address", "size", "type", ""], [
    ...onChip.map((each) => [each.name, each.memory.toUpperCase(), each.address, bytes(each.size), each.type, origin(each)]),
    ...Object.entries(DATA.gm_scratch).map(([name, size]) => [name, "GM", "", bytes(size), "", origin({ scratch: true })]),
  ]);
  makeNavigable(byId("memory"), describeBuffers);
}
