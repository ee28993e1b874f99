// The flame graph, with its root at the top, and the table of its largest lines.

let flame = null;

const searchable = (text) => text.trim().replace(/\s+/g, " ").toLowerCase();

function matches(frame, query) {
  frame.text ??= [frame.Name, frame.Place ?? "", frame.Source ?? ""].map(searchable).join("\n");
  return query !== "" && frame.text.includes(query);
}

// fold drops the library frames between those of installed packages, and makes one of any other run of them.
// It returns each frame that is left with those that it stands for.
function fold(frames) {
  const folded = [];
  for (let i = 0; i < frames.length; ) {
    let end = i;
    while (end < frames.length && frames[end].Kind !== "own") end++;
    const run = frames.slice(i, Math.max(end, i + 1));
    const packages = run.flatMap((frame, j) => (frame.Kind === "package" ? [j] : []));
    packages.forEach((j, n) => folded.push([run[j], run.slice(n ? j : 0, packages[n + 1]).filter((frame) => frame.Kind !== "package")]));
    if (!packages.length) folded.push([run.length === 1 ? run[0] : { ...run[0], Name: `${run[0].Name} …` }, run.slice(1)]);
    i += run.length;
  }
  return folded;
}

function drawFlame(view) {
  const { weighed, what, notes } = weigh(view);
  const shown = weighed.filter(([lot, bytes]) => bytes > 0 && within(view.process.phaseOf(lot), view.phase));
  flame = new Flame(view, shown);
  const { value, pools } = flame.root;
  const chosen = [view.memory.name === "all" ? "" : ` of ${view.memory.name}`, view.phase && ` born in ${view.phase}`].join("");
  byId("flame-note").textContent = !value ? `No bytes${chosen} ${what}.` : [
    `${size(value)}${chosen} ${what}.`,
    pools.has("mmap") && !["leaked", "finding"].includes(view.mode) && "Mappings count in full, touched or not.",
    ...notes, "Click a frame to zoom in.",
  ].filter(Boolean).join(" ");
  byId("flame-legend").hidden = byId("flame-graph").hidden = !value;
  flame.draw(byId("flame-graph"));
}

class Flame {
  constructor(view, weighed) {
    const { process } = view;
    // A path has the index of each child on the way from the root.
    const node = (frame, path) => ({ name: frame.Name, frame, path, value: 0, children: [], byName: new Map(), phases: new Set(), pools: new Set(), folded: new Set() });
    Object.assign(this, { view, root: node({ Name: "all", Kind: "library" }, ""), stacks: [], lines: new Map() });
    for (const [lot, bytes] of weighed) {
      const [phase, pool, stack] = [process.phaseOf(lot), process.Pools[lot.Pool].Name, process.stackOf(lot)];
      if (!stack.length) stack.push({ Name: lot.Name ?? (phase ? `small stacks of ${phase}` : `${pool} with no stack`), Kind: "library" });
      let at = this.root;
      for (const [frame, folded] of [[null, []], ...(view.fold ? fold(stack) : stack.map((f) => [f, []]))]) {
        const key = frame && `${frame.Place} ${frame.Name}`;
        if (frame && !at.byName.has(key)) at.children.push(at.byName.set(key, node(frame, `${at.path}.${at.children.length}`)).get(key));
        if (frame) at = at.byName.get(key);
        at.value += bytes;
        at.pools.add(pool);
        for (const inner of folded) at.folded.add(inner);
        if (phase) at.phases.add(phase);
      }
      const site = process.Frames[lot.Line] ?? stack.at(-1);
      const key = JSON.stringify([site.Place, site.Name, phase, pool]);
      if (!this.lines.has(key)) this.lines.set(key, { site, phase, pool, bytes: 0 });
      this.lines.get(key).bytes += bytes;
      this.stacks.push({ stack, bytes, line: this.lines.get(key) });
    }
  }

  draw(holder) {
    const { view } = this;
    this.holder = holder;
    holder.replaceChildren();
    if (!this.root.value) return this.search();
    this.graph = flamegraph().width(holder.clientWidth).cellHeight(24).inverted(true).transitionDuration(0).minFrameSize(1).resetHeightOnZoom(true)
      .sort((a, b) => b.value - a.value)
      .setColorMapper((d) => `var(--${d.highlight ? "found" : d.data.frame.Kind})`)
      .setSearchMatch(({ data }, query) => data !== this.root && [data.frame, ...data.folded].some((frame) => matches(frame, query)))
      .setSearchHandler(() => {})
      .tooltip(Object.assign(() => {}, { show: () => {}, hide: () => {} }));
    d3.select(holder).datum(this.root).call(this.graph);
    // The library leaves two empty rows under the last.
    holder.firstChild.style.marginBottom = "-48px";
    this.top = d3.select(holder).datum();
    this.at = this.top.descendants().find((node) => node.data.path === view.frame) ?? this.top;
    if (this.at !== this.top) this.graph.zoomTo(this.at);
    this.graph.onClick((node) => view.note({ frame: (this.at = node).data.path }));
    this.search();

    holder.onmousemove = (event) => {
      const g = event.target.closest("g");
      if (g) showTip(event, this.describe(d3.select(g).datum().data));
      else hideTip();
    };
    holder.onmouseleave = holder.onblur = hideTip;
    holder.onfocus = holder.showTip = () => holder.matches(":focus-visible") && this.point();
    holder.onkeydown = (event) => this.press(event);
  }

  drawn() {
    return [...this.holder.querySelectorAll("g")].map((g) => ({ g, node: d3.select(g).datum() }));
  }

  describe({ frame, value, pools, phases, folded }) {
    const few = (names) => [...names].slice(0, 4).join(", ") + (names.size > 4 ? ", …" : "");
    return [frame.Name, frame.Source, `${size(value)}, ${((100 * value) / this.root.value).toFixed(1)}%, in ${few(pools)}`,
      phases.size && `born in ${few(phases)}`, frame.Place, folded.size && `with ${few(new Set([...folded].map((inner) => inner.Name)))}`];
  }

  press(event) {
    const drawn = this.drawn().map(({ node }) => node).sort((a, b) => a.x0 - b.x0);
    const row = drawn.filter((node) => node.depth === this.at.depth);
    const moves = {
      ArrowUp: this.at.parent, ArrowDown: drawn.find((node) => node.parent === this.at), Escape: this.top, Enter: this.at,
      ArrowLeft: row[row.indexOf(this.at) - 1], ArrowRight: row[row.indexOf(this.at) + 1],
    };
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.at = moves[event.key] ?? this.at;
    if (event.key === "Enter" || event.key === "Escape") this.graph.zoomTo(this.at);
    this.point();
  }

  // point marks the frame that the keyboard is at.
  point() {
    for (const { g, node } of this.drawn()) g.toggleAttribute("data-at", node === this.at);
    const box = this.holder.getBoundingClientRect();
    const top = box.top + 24 * this.at.depth;
    if (top > innerHeight - 48 || top < 96) scrollBy(0, top - innerHeight / 2);
    showTip({ clientX: box.left + Math.max(0, this.at.x0) * box.width, clientY: this.holder.getBoundingClientRect().top + 24 * this.at.depth + 12 }, this.describe(this.at.data));
  }

  // search goes by the stacks, so that frames count which are folded or too thin to draw.
  search() {
    const { query } = this.view;
    const found = this.stacks.filter(({ stack }) => stack.some((frame) => matches(frame, query)));
    const bytes = found.reduce((sum, stack) => sum + stack.bytes, 0);
    byId("found").textContent = query && this.root.value ? `${size(bytes)} under frames that match, ${Math.round((100 * bytes) / this.root.value)}%` : "";
    this.graph?.search(query);
    drawLines([...this.lines.values()], new Set(found.map((stack) => stack.line)));
  }
}

// drawLines puts those that were found first.
function drawLines(lines, found) {
  const row = (tag, className, cells) => element("tr", { className }, ...cells.map((text, i) => element(tag, { className: ["figure", "code", "code"][i] ?? "" }, text)));
  const rows = lines.sort((a, b) => found.has(b) - found.has(a) || b.bytes - a.bytes).slice(0, 8)
    .map((line) => row("td", found.has(line) ? "found" : "", [size(line.bytes), line.site.Name, line.site.Source ?? "", line.phase, line.pool]));
  byId("lines").replaceChildren(...(rows.length ? [row("th", "", ["size", "line", "", "phase", "layer"]), ...rows] : []));
}
