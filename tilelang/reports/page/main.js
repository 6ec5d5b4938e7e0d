let frame = 0;

function draw() {
  const colours = palette();
  drawTimeline(colours);
  drawMemory(colours);
}

function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(draw);
}

async function main() {
  byId("headline").textContent = DATA.headline;
  for (const show of [showAdvice, showBounds, showRoofline, showBalance, showPipes, showCode, showStages]) show();
  await loadSlices();
  setUpTimeline();
  setUpMemory();
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  byId("theme").onclick = () => {
    style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches) ? "light" : "dark";
    redraw();
  };
  prefersDark.onchange = window.onresize = redraw;
  draw();
  document.body.dataset.ready = "true";
}

main();
