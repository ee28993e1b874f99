// The grids of phases and of ranks against steps.

// How strong the colour gets in a row whose growth no finding blames.
const PALE = 0.3;

// drawGrid draws rows of { name, levels, earlier, leaks, blamed, chosen, pick }. Their levels are the bytes before the first of the
// columns, and after each; NaN is a step that was not seen. earlier is growth from before those, and leaks is set if a finding
// blames any. More is stronger, so the hue is not needed.
function drawGrid(holder, view, rows, columns) {
  const { Unit } = view.process;
  for (const row of rows) {
    const seen = row.levels.filter((level) => !Number.isNaN(level));
    const base = seen[0] - (row.earlier ?? 0);
    row.total = seen.at(-1) - base;
    row.cells = columns.map((column, i) =>
      view.sum === "total" ? row.levels[i + 1] - base : (row.levels[i + 1] - row.levels[i]) / (column.last - column.first + 1));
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
  const names = rows.map((row, i) => {
    const button = Object.assign(label("button", row, i, row.name), { type: "button", title: row.name, ariaPressed: String(row.chosen), onclick: () => row.pick() });
    button.dataset.key = `${holder.id} ${row.key ?? row.name}`;
    return button;
  });
  const totals = rows.map((row, i) => label("div", row, i, Number.isNaN(row.total) ? "" : row.total ? growth(row.total) : "0"));

  const canvas = element("canvas", { role: "img", ariaLabel: "Bytes retained in each step; the totals stand beside it" });
  canvas.style.height = `${height * rows.length}px`;
  const key = element("span", {}, "0", element("i", { className: rows.some((row) => row.leaks) ? "ramp" : "ramp pale" }), growth(scale) + (view.sum === "each" ? ` a ${Unit}` : ""));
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
  const [wash, gain, loss, muted] = ["wash", "gain", "loss", "muted"].map(color);
  const width = canvas.width / rows[0].cells.length;
  const height = canvas.height / rows.length;
  const gap = (length) => (length > 7 * px ? Math.round(px) : 0);
  rows.forEach((row, j) => row.cells.forEach((bytes, i) => {
    if (Number.isNaN(bytes)) return;
    const [x, y] = [Math.round(i * width), Math.round(j * height)];
    const [w, h] = [Math.round((i + 1) * width) - x - gap(width), Math.round((j + 1) * height) - y - 2 * gap(height)];
    Object.assign(ctx, { fillStyle: wash, globalAlpha: 1 }).fillRect(x, y, w, h);
    Object.assign(ctx, { fillStyle: bytes <= 0 ? loss : row.leaks ? gain : muted, globalAlpha: ((row.leaks ? 1 : PALE) * Math.abs(bytes)) / (scale || 1) });
    // A loss is a thin bar.
    if (bytes > 0) ctx.fillRect(x, y, w, h);
    else ctx.fillRect(x, y + h / 3, w, h / 3);
  }));
}

// phaseRows sums up the chosen memory by phase. What a finding blames is as in the finding. All else counts
// from the end of the first step, which makes what the others use.
function phaseRows(view, first, last) {
  const { process } = view;
  const rows = new Map();
  const rowOf = (path) => rows.get(path) ?? rows.set(path, { path, levels: process.newLevels(), earlier: 0, leaks: false }).get(path);
  const isChosen = (lot) => view.memory.has(process.Pools[lot.Pool]);
  for (const phase of process.Ran) rowOf(process.Phases[phase]).ran = true;
  for (const lot of process.Lots) if (isChosen(lot) && !lot.Blamed) process.addLevels(rowOf(process.phaseOf(lot)).levels, lot);
  if (process.Columns.length > 1) for (const { levels } of rows.values()) levels[0] = levels[1];

  let blamed = 0;
  for (const blame of process.Blames.filter(({ Grew }) => Grew)) {
    for (const lot of [...blame.Lots, ...blame.Beside].filter(isChosen)) {
      const [row, levels] = [rowOf(process.phaseOf(lot)), process.levelsOf(lot)];
      const earlier = view.zoomed ? 0 : lot.Before;
      process.addLevels(row.levels, lot);
      Object.assign(row, { leaks: true, earlier: row.earlier + earlier });
      if (view.mode !== "finding" || view.blame.Lots.includes(lot)) blamed += earlier + levels[last + 1] - levels[first];
    }
  }
  return { blamed, rows: [...rows.values()].map((row) => ({ ...row, levels: [...row.levels.subarray(first, last + 2)] })) };
}

function drawPhaseGrid(view) {
  const { process } = view;
  const [first, last] = process.columnsIn(view.range);
  const all = phaseRows(view, first, last);
  const rows = all.rows.map((row) => ({
    ...row, name: row.path || "no stack", chosen: row.path !== "" && row.path === view.phase,
    blamed: process.Blamed.includes(process.Phases.indexOf(row.path)), pick: () => view.set({ phase: row.path === view.phase ? "" : row.path }),
    more: row.path === "" && "from before the attach or a pause, or known only from counters",
  })).filter((row) => row.blamed || row.ran || row.levels.some((level) => level !== row.levels[0]));
  byId("phases-note").textContent = [
    `What is still alive as each ${process.Unit} ends, of ${view.memory.name === "all" ? "all memory" : view.memory.name}.`,
    all.blamed > 0 && `${view.mode === "finding" ? "The finding accounts" : "Findings account"} for ${size(all.blamed)}.`,
    `Growth that no finding blames is grey${first === 0 && process.Columns.length > 1 ? `, and counts from the end of ${process.Unit} ${count(process.Columns[0].last)}` : ""}.`,
    "A thin bar is a loss. Click a row to choose its phase.",
    process.Overview.Flags.some((flags) => flags & PAUSED) && pauseNote(process), coarseNote(view, [first, last]),
  ].filter(Boolean).join(" ");
  if (rows.length) drawGrid(byId("phase-grid"), view, rows, process.Columns.slice(first, last + 1));
  else byId("phase-grid").replaceChildren();
}

function drawRankGrid(view, groups, charted) {
  const { process } = view;
  const group = groups.find((g) => g.Ranks.some((rank) => rank.ID === process.ID)) ?? groups[0];
  if ((byId("ranks").hidden = !(group?.Steps.length > 1))) return;
  const { Steps } = group;
  const leaksIn = (side) => group.Ranks.some((rank) => rank.Leaks[side].Bytes);
  const hostFirst = view.memory.side ? view.memory.side === "host" : leaksIn("Resident") && !leaksIn("GPU");
  const side = !hostFirst && group.Ranks.some((rank) => rank.GPU.some(Boolean)) ? "GPU" : "Resident";
  const [from, to] = view.zoomed ? view.steps.map((step) => firstIndex(Steps.length - 1, (i) => Steps[i] >= step)) : [0, Steps.length - 1];
  const rows = group.Ranks.map((rank) => {
    const levels = rank[side].map((level) => level ?? NaN);
    const { Bytes, First } = rank.Leaks[side];
    return {
      name: `rank ${rank.Rank}`, key: rank.ID, blamed: rank.Blamed, leaks: Bytes > 0, chosen: rank.ID === process.ID,
      levels: [levels[0] - First, ...levels].slice(from, to + 2),
      more: [`on ${rank.Host}`, Bytes && `findings account for ${size(Bytes)} in all`, !charted.has(String(rank.ID)) && `for its charts, make a report with --rank ${rank.Rank}`].filter(Boolean).join("; "),
      pick: () => charted.has(String(rank.ID)) && view.choose(rank.ID),
    };
  });
  byId("ranks-note").textContent = `The growth of ${side === "GPU" ? "tensors and other blocks on the GPUs" : "anonymous resident memory"}, in job ${group.Name}. ` +
    "A rank with no finding of growth there is grey. Click a row to choose its rank.";
  drawGrid(byId("rank-grid"), view, rows, Steps.map((last, i) => ({ first: i ? Steps[i - 1] + 1 : last, last })).slice(from, to + 1));
}

function pauseNote(process) {
  if (process.StoragesListed) return "Tensors that are born in a pause count under “no stack”, unless their line can be inferred.";
  return `${process.AllocatorRead ? "CPU tensors" : "Tensors"} that are live in a pause count under “no stack” from then on.`;
}
