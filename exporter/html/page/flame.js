// The flame graph, with its root at the top, and the table of its largest lines.

let flame = null;

// weigh returns pairs of a lot and its bytes, and says in words what those are.
function weigh(view) {
  const { process } = view;
  const [first, last] = process.columnsIn(view.range);
  const { Unit, Columns } = process;
  const lots = process.Lots.filter((lot) => view.memory.has(process.Pools[lot.Pool]));
  const levelsOf = (lot) => process.addLevels(process.newLevels(), lot);
  if (view.mode === "live") {
    return [lots.map((lot) => [lot, levelsOf(lot)[last + 1]]), `were live as ${Unit} ${count(Columns[last].last)} ended`];
  }
  if (view.mode === "leaked") {
    const grown = (levels) => levels[last + 1] - levels[first];
    return [lots.filter((lot) => lot.Leaks).map((lot) => [lot, grown(levelsOf(lot))]), `leaked in ${stepsName(Unit, Columns[first].first, Columns[last].last)}`];
  }

  // A recording has the stacks of only the highest peaks. For other times, the ends of steps must do.
  const weighed = [];
  const times = [];
  process.Pools.forEach((pool, index) => {
    if (!view.memory.has(pool)) return;
    const own = lots.filter((lot) => lot.Pool === index);
    const totals = own.reduce((sum, lot) => process.addLevels(sum, lot), process.newLevels());
    let column = first;
    for (let i = first; i <= last; i++) if (totals[i + 1] >= totals[column + 1]) column = i;
    const total = (peak) => (peak.Lots ?? []).reduce((sum, lot) => sum + lot.Before, 0);
    const peak = process.Peaks.filter((p) => p.Pool === index && view.range[0] <= p.Time && p.Time <= view.range[1])
      .sort((a, b) => b.Failed - a.Failed || total(b) - total(a))[0];
    if (peak?.Lots && (peak.Failed || total(peak) >= 0.98 * totals[column + 1])) {
      for (const lot of peak.Lots) weighed.push([lot, lot.Before]);
      times.push(`${pool.Name} at ${peak.Failed ? "the failure" : "its peak"} in ${Unit} ${count(peak.Step)}`);
    } else if (totals[column + 1] > 0) {
      for (const lot of own) weighed.push([lot, levelsOf(lot)[column + 1]]);
      times.push(`${pool.Name} at its highest end of a ${Unit}, ${count(Columns[column].last)}`);
    }
  });
  return [weighed, `were live at the peak${times.length ? `: ${times.join("; ")}` : ""}`];
}

// fold drops the library frames between those of installed packages, and makes one of any other run of them.
function fold(frames) {
  const folded = [];
  for (let i = 0; i < frames.length; ) {
    let end = i;
    while (end < frames.length && frames[end].Kind !== "own") end++;
    const run = frames.slice(i, Math.max(end, i + 1));
    const packages = run.filter((frame) => frame.Kind === "package");
    if (packages.length) folded.push(...packages);
    else folded.push(run.length === 1 ? run[0] : { ...run[0], Name: `${run[0].Name} …`, Folded: run.slice(1) });
    i += run.length;
  }
  return folded;
}

function drawFlame(view) {
  const { process } = view;
  const [all, what] = weigh(view);
  const weighed = all.filter(([lot, bytes]) => bytes > 0 && within(process.phaseOf(lot), view.phase));
  const node = (frame) => ({ name: frame.Name, frame, value: 0, children: [], byName: new Map(), phases: new Set(), pools: new Set(), folded: new Set() });
  const root = node({ Name: "all", Kind: "library" });
  const lines = new Map();
  for (const [lot, bytes] of weighed) {
    const [phase, pool, stack] = [process.phaseOf(lot), process.Pools[lot.Pool].Name, process.stackOf(lot)];
    const bare = { Name: phase ? `small stacks of ${phase}` : `${pool} with no stack`, Kind: "library" };
    let at = root;
    for (const frame of [null, ...(!stack.length ? [bare] : view.fold ? fold(stack) : stack)]) {
      const key = frame && `${frame.Place} ${frame.Name}`;
      if (frame && !at.byName.has(key)) at.children.push(at.byName.set(key, node(frame)).get(key));
      if (frame) at = at.byName.get(key);
      at.value += bytes;
      at.pools.add(pool);
      for (const inner of frame?.Folded ?? []) at.folded.add(inner);
      if (phase) at.phases.add(phase);
    }
    const site = stack.findLast((frame) => frame.Kind === "own") ?? stack.findLast((frame) => frame.Kind === "package") ?? stack.at(-1) ?? bare;
    const key = JSON.stringify([site.Place, site.Name, phase, pool]);
    lines.set(key, { site, phase, pool, bytes: bytes + (lines.get(key)?.bytes ?? 0) });
  }

  const chosen = [view.memory.name === "all" ? "" : ` of ${view.memory.name}`, view.phase && ` born in ${view.phase}`].join("");
  const estimated = weighed.some(([lot]) => lot.Estimated) ? " Some of it is an estimate, from the steps that were watched." : "";
  const mapped = root.pools.has("mmap") && view.mode !== "leaked" ? " Mappings count in full, touched or not." : "";
  byId("flame-note").textContent = root.value ? `${size(root.value)}${chosen} ${what}.${estimated}${mapped} Click a frame to zoom in.` : `No bytes${chosen} ${what}.`;
  byId("flame-legend").hidden = !root.value;
  drawLines([...lines.values()]);

  const holder = byId("flame-graph");
  holder.replaceChildren();
  flame = null;
  if (!root.value) return;
  const few = (names) => [...names].slice(0, 4).join(", ") + (names.size > 4 ? ", …" : "");
  flame = flamegraph().width(holder.clientWidth).cellHeight(24).inverted(true).transitionDuration(0).minFrameSize(1).resetHeightOnZoom(true)
    .sort((a, b) => b.value - a.value)
    .setColorMapper((d) => `var(--${d.highlight ? "found" : d.data.frame.Kind})`)
    .setSearchMatch(({ data }, term) => term !== "" && [data.frame, ...data.folded].some((f) => `${f.Name}\n${f.Place ?? ""}`.toLowerCase().includes(term)))
    .setSearchHandler((_, bytes) => {
      byId("found").textContent = view.query ? `${size(bytes)} under frames that match, ${Math.round((100 * bytes) / root.value)}%` : "";
    })
    .tooltip(Object.assign(() => {}, { show: () => {}, hide: hideTip }));
  d3.select(holder).datum(root).call(flame);
  // The library leaves two empty rows under the last.
  holder.firstChild.style.marginBottom = "-48px";
  holder.onmousemove = (event) => {
    const data = event.target.closest("g") && d3.select(event.target.closest("g")).datum().data;
    if (!data) return hideTip();
    const { Name, Place, Source } = data.frame;
    showTip(event, [Name, Source, `${size(data.value)}, ${((100 * data.value) / root.value).toFixed(1)}%, in ${few(data.pools)}`,
      data.phases.size && `born in ${few(data.phases)}`, Place, data.folded.size && `with ${few(new Set([...data.folded].map((frame) => frame.Name)))}`]);
  };
  holder.onmouseleave = hideTip;
  searchFlame(view);
}

function searchFlame(view) {
  flame?.search(view.query.toLowerCase());
}

function drawLines(lines) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((text, i) => element(tag, { className: ["figure", "code", "code"][i] ?? "" }, text)));
  const rows = lines.sort((a, b) => b.bytes - a.bytes).slice(0, 8).map((line) => row("td", [size(line.bytes), line.site.Name, line.site.Source ?? "", line.phase, line.pool]));
  byId("lines").replaceChildren(...(rows.length ? [row("th", ["size", "line", "", "phase", "layer"]), ...rows] : []));
}
