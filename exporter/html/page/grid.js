// The grids of phases and of ranks against steps.

// drawGrid draws rows of { name, levels, blamed, chosen, pick }. Their levels are the bytes before the first
// of the columns, and after each; NaN is a step that was not seen. More is stronger, so the hue is not needed.
function drawGrid(holder, view, rows, columns) {
  const { Unit } = view.process;
  for (const row of rows) {
    const seen = row.levels.filter((level) => !Number.isNaN(level));
    row.total = seen.length ? seen.at(-1) - seen[0] : NaN;
    row.cells = columns.map((column, i) =>
      view.sum === "total" ? row.levels[i + 1] - seen[0] : (row.levels[i + 1] - row.levels[i]) / (column.last - column.first + 1));
  }
  const scale = rows.reduce((most, row) => row.cells.reduce((a, b) => Math.max(a, Math.abs(b) || 0), most), 0);
  const height = Math.max(4, Math.min(24, Math.floor(640 / rows.length)));
  // Thin rows leave room for only some names: those that are blamed, and one now and then.
  const every = Math.ceil(14 / height);
  let free = 0;
  const named = rows.map((row, i) => {
    const wanted = row.blamed || (i % (every > 1 ? 4 * every : 1) === 0 && !rows.slice(i, i + every).some((next) => next.blamed));
    return wanted && i >= free && Boolean((free = i + every));
  });
  const label = (tag, row, i, text) => {
    const node = element(tag, { className: `${row.blamed ? "blamed" : ""} ${row.chosen ? "chosen" : ""}` }, named[i] ? text : "");
    node.style.height = node.style.lineHeight = `${height}px`;
    return node;
  };
  const names = rows.map((row, i) => Object.assign(label("button", row, i, row.name), { type: "button", title: row.name, onclick: () => row.pick() }));
  const totals = rows.map((row, i) => label("div", row, i, Number.isNaN(row.total) ? "" : row.total ? growth(row.total) : "0"));

  const canvas = element("canvas", { role: "img", ariaLabel: "Bytes retained in each step; the totals stand beside it" });
  canvas.style.height = `${height * rows.length}px`;
  const key = element("span", {}, "0", element("i", { className: "ramp" }), growth(scale) + (view.sum === "each" ? ` a ${Unit}` : ""));
  holder.replaceChildren(element("div", { className: "grid" },
    element("div", { className: "names" }, ...names), canvas, element("div", { className: "totals" }, ...totals),
    element("div", { className: "axis" }, element("span", {}, `${Unit} ${count(columns[0].first)}`), scale ? key : "", element("span", {}, count(columns.at(-1).last)))));
  paint(canvas, rows, scale);

  const cellAt = (event) => {
    const box = canvas.getBoundingClientRect();
    const index = (share, n) => Math.max(0, Math.min(n - 1, Math.floor(share * n)));
    return [rows[index((event.clientY - box.top) / box.height, rows.length)], index((event.clientX - box.left) / box.width, columns.length)];
  };
  canvas.onmousemove = (event) => {
    const [row, i] = cellAt(event);
    const what = view.sum === "total" ? "so far" : `a ${Unit}`;
    showTip(event, [`${row.name}, ${stepsName(Unit, columns[i].first, columns[i].last)}`, Number.isNaN(row.cells[i]) ? "not seen" : `${growth(row.cells[i])} ${what}`, row.more]);
  };
  canvas.onmouseleave = hideTip;
  canvas.onclick = (event) => cellAt(event)[0].pick();
}

function paint(canvas, rows, scale) {
  const px = devicePixelRatio;
  Object.assign(canvas, { width: canvas.clientWidth * px, height: canvas.clientHeight * px });
  const ctx = canvas.getContext("2d");
  const [wash, gain, loss] = ["wash", "gain", "loss"].map(color);
  const width = canvas.width / rows[0].cells.length;
  const height = canvas.height / rows.length;
  const gap = (length) => (length > 7 * px ? Math.round(px) : 0);
  rows.forEach((row, j) => row.cells.forEach((bytes, i) => {
    if (Number.isNaN(bytes)) return;
    const [x, y] = [Math.round(i * width), Math.round(j * height)];
    const [w, h] = [Math.round((i + 1) * width) - x - gap(width), Math.round((j + 1) * height) - y - 2 * gap(height)];
    Object.assign(ctx, { fillStyle: wash, globalAlpha: 1 }).fillRect(x, y, w, h);
    Object.assign(ctx, { fillStyle: bytes > 0 ? gain : loss, globalAlpha: Math.abs(bytes) / (scale || 1) });
    // A loss is a thin bar.
    if (bytes > 0) ctx.fillRect(x, y, w, h);
    else ctx.fillRect(x, y + h / 3, w, h / 3);
  }));
}

function drawPhaseGrid(view) {
  const { process } = view;
  let [first, last] = process.columnsIn(view.range);
  // The first step makes what all others use.
  if (first === 0 && last > 0) first = 1;
  const levels = new Map(process.Ran.map((phase) => [process.Phases[phase], process.newLevels()]));
  for (const lot of process.Lots) {
    if (!view.memory.has(process.Pools[lot.Pool])) continue;
    const path = process.phaseOf(lot);
    levels.set(path, process.addLevels(levels.get(path) ?? process.newLevels(), lot));
  }
  const rows = [...levels].map(([path, all]) => ({
    path, name: path || "no stack", levels: [...all.subarray(first, last + 2)], chosen: path !== "" && path === view.phase,
    blamed: process.Blamed.includes(process.Phases.indexOf(path)), pick: () => view.set({ phase: path === view.phase ? "" : path }),
    more: path === "" && "from before the attach or a pause, or known only from counters",
  })).filter((row) => row.blamed || process.Ran.includes(process.Phases.indexOf(row.path)) || row.levels.some((level) => level !== row.levels[0]));
  byId("phases-note").textContent = `What is still alive as each ${process.Unit} ends, of ${view.memory.name === "all" ? "all memory" : view.memory.name}. ` +
    "A healthy phase stays pale, and a thin bar is a loss. Click a row to choose its phase." +
    (process.Overview.Flags.some((flags) => flags & PAUSED) ? pauseNote(process) : "");
  if (rows.length) drawGrid(byId("phase-grid"), view, rows, process.Columns.slice(first, last + 1));
  else byId("phase-grid").replaceChildren();
}

function drawRankGrid(view, groups, charted) {
  const { process } = view;
  const group = groups.find((g) => g.Ranks.some((rank) => rank.ID === process.ID)) ?? groups[0];
  if ((byId("ranks").hidden = !(group?.Steps.length > 1))) return;
  const { Steps } = group;
  const onGPU = view.memory.side !== "host" && group.Ranks.some((rank) => rank.GPU.some(Boolean));
  const from = Math.min(Math.max(0, firstIndex(Steps.length, (i) => Steps[i] >= view.steps[0]) - 1), Steps.length - 2);
  const to = view.zoomed ? Math.max(from + 1, firstIndex(Steps.length - 1, (i) => Steps[i] >= view.steps[1])) : Steps.length - 1;
  const rows = group.Ranks.map((rank) => ({
    name: `rank ${rank.Rank}`, blamed: rank.Blamed, chosen: rank.ID === process.ID,
    levels: (onGPU ? rank.GPU : rank.Resident).slice(from, to + 1).map((level) => level ?? NaN),
    more: `on ${rank.Host}${charted.has(rank.ID) ? "" : `; for its charts, make a report with --rank ${rank.Rank}`}`,
    pick: () => charted.has(rank.ID) && view.choose(rank.ID),
  }));
  byId("ranks-note").textContent = `The growth of ${onGPU ? "tensors and other blocks on the GPUs" : "anonymous resident memory"}, in job ${group.Name}. Click a row to choose its rank.`;
  drawGrid(byId("rank-grid"), view, rows, Steps.slice(from + 1, to + 1).map((last, i) => ({ first: Steps[from + i] + 1, last })));
}

function pauseNote(process) {
  if (process.StoragesListed) return " Tensors that are born in a pause count under “no stack”, unless their line can be inferred.";
  return ` ${process.AllocatorRead ? "CPU tensors" : "Tensors"} that are live in a pause count under “no stack” from then on.`;
}
