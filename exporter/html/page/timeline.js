// The timeline: a chart for each GPU and for the host, stacked by layer.

const SYMBOLS = { collection: "●", release: "▼", "out of memory": "✖" };
const EVENTS = { collection: "Python's collector ran", release: "cache given back", "out of memory": "out of memory" };
const RIBBON = 22;
const NOTES = { "cuda-tensor": "allocated", "cuda-cache": "reserved, and free" };

let plots = [];

function drawTimeline(view) {
  const { process, range } = view;
  const holder = byId("plots");
  const [from, to] = pointsIn(process.Detail, range);
  const detailed = to - from <= holder.clientWidth / 1.5;
  const points = detailed ? process.Detail : process.Overview;
  const shown = pointsIn(points, range);
  const whole = points.Phase?.slice(...shown).filter((phase) => phase < 0).length;
  byId("timeline-note").textContent =
    (!whole ? "The highest level in each phase. Drag to zoom in"
      : detailed ? `The highest level in each phase. Where none is drawn, the page has only the ends of ${process.Unit}s: --steps makes one with all. Drag to zoom in`
      : `The levels as each ${process.Unit} ends. Drag to zoom in and see the phases`) + ", and double-click to zoom out.";

  // An empty holder would make the page jump.
  holder.style.minHeight = `${holder.offsetHeight}px`;
  for (const plot of plots) plot.destroy();
  holder.replaceChildren();
  const sides = [...new Set(process.Series.map(sideName))].filter((side) => shown[1] > shown[0] && (view.memory.side ?? side) === side);
  plots = sides.map((side) => new Chart(view, side, points, shown).draw(holder));
  holder.style.minHeight = "";
}

class Chart {
  constructor(view, side, points, [from, to]) {
    Object.assign(this, { view, process: view.process, side, points, from, to });
    this.series = this.process.Series.map((series, i) => ({ ...series, levels: points.Levels[i].subarray(from, to) }))
      .filter((series) => sideName(series) === side && series.levels.some((level) => level > 0));
    // Within a phase, the tensors' band is their peak already.
    if (!points.Phase.slice(from, to).includes(-1)) this.series = this.series.filter((series) => !(series.Line && series.OnGPU));
    this.times = [...points.Time.subarray(from, to), points.Time[to] ?? Math.max(this.process.End, points.Time[to - 1])];
    const under = new Float64Array(to - from);
    for (const series of this.series) {
      const tops = series.Line ? series.levels : series.levels.map((level, i) => (under[i] += level));
      series.tops = [...tops, tops.at(-1)];
    }
    this.limit = this.process.Limits?.[this.process.Series.find((series) => sideName(series) === side).Device];
    const highest = this.series.reduce((most, series) => series.tops.reduce((a, b) => Math.max(a, b), most), 1024);
    // A limit that is far off would flatten all else.
    this.showsLimit = this.limit < 4 * highest;
    this.top = 1.08 * Math.max(highest, this.showsLimit ? this.limit : 0);
    this.marks = this.process.Marks.filter((mark) => view.range[0] <= mark.Time && mark.Time <= view.range[1] && (mark.Event !== "release" || side !== "host"));
  }

  draw(holder) {
    const { view, process } = this;
    const bands = this.series.filter((series) => !series.Line).reverse();
    const order = [...bands, ...this.series.filter((series) => series.Line)];
    const paths = uPlot.paths.stepped({ align: 1 });
    const digits = Math.max(0, Math.ceil(-Math.log10((view.range[1] - view.range[0]) / 20)));
    const stepAt = (time) => {
      const i = process.pointAt(time);
      return process.stepsOf(i) && `\n${process.Unit} ${count(process.Detail.Step[i])}`;
    };
    holder.append(this.legend());
    const plot = new uPlot({
      width: holder.clientWidth, height: 240, padding: [RIBBON + 6, 24, 0, 0], legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => () => view.zoomOut() } },
      scales: { x: { time: false, range: view.range }, y: { range: [0, this.top] } },
      axes: [axis({ size: 44, space: 110, grid: { show: false }, values: (_, ticks) => ticks.map((time) => clock(time, digits) + stepAt(time)) }), bytesAxis()],
      series: [{}, ...order.map((series) => ({
        paths, points: { show: false }, ...(series.Line ? lineOf(series) : { fill: fillOf(series), width: 0 }),
      }))],
      hooks: {
        draw: [(u) => this.decorate(u)],
        setSelect: [(u) => {
          const { left, width } = u.select;
          if (width > 3) setTimeout(() => view.zoom(u.posToVal(left, "x"), u.posToVal(left + width, "x")));
        }],
      },
    }, [this.times, ...order.map((series) => series.tops)], holder);
    plot.over.onmousemove = (event) => {
      const left = event.clientX - plot.over.getBoundingClientRect().left;
      const time = plot.posToVal(left, "x");
      showTip(event, this.describe(plot, firstIndex(this.times.length, (j) => this.times[j] > time) - 1, left));
    };
    plot.over.onmouseleave = plot.over.onblur = hideTip;
    this.listenToKeys(plot);
    return plot;
  }

  // listenToKeys lets the arrows move from point to point.
  listenToKeys(plot) {
    const { over } = plot;
    const last = this.to - this.from - 1;
    let at = 0;
    Object.assign(over, { tabIndex: 0, role: "application", ariaLabel: `${this.side} over time. The arrow keys move through it.` });
    over.dataset.key = `timeline ${this.side}`;
    over.onfocus = over.showTip = () => {
      if (!over.matches(":focus-visible")) return;
      const box = over.getBoundingClientRect();
      const left = Math.max(0, Math.min(plot.valToPos((this.times[at] + this.times[at + 1]) / 2, "x"), box.width));
      plot.setCursor({ left, top: 0 });
      showTip({ clientX: box.left + left, clientY: box.top }, this.describe(plot, at, left));
    };
    over.onkeydown = (event) => {
      const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
      if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      at = Math.max(0, Math.min(to, last));
      over.showTip();
    };
  }

  legend() {
    const entry = (swatch, text) => element("span", {}, swatch, text);
    // They are listed from the bottom up.
    const entries = this.series.map((series) => {
      const swatch = element("i", { className: series.Line ? "line" : series.Name === "cuda-cache" ? "hatched" : "" });
      if (series.InFull) swatch.style.borderTop = `2px dashed ${colorOf(series)}`;
      if (!series.Line) swatch.style.backgroundColor = colorOf(series);
      return entry(swatch, series.Name + (NOTES[series.Name] ? ` (${NOTES[series.Name]})` : ""));
    });
    const limit = `${this.side === "host" ? "the cgroup's " : ""}limit, ${size(this.limit)}`;
    if (this.limit) entries.push(this.showsLimit ? entry(element("i", { className: "limit" }), limit) : entry("", `${limit}, is far above`));
    const wanted = this.marks.findLast((mark) => mark.Event === "out of memory")?.Bytes;
    for (const event of new Set(this.marks.map((mark) => mark.Event))) {
      entries.push(entry(`${SYMBOLS[event]} `, EVENTS[event] + (event === "out of memory" && wanted ? `, last wanting ${size(wanted)}` : "")));
    }
    if (this.points.Flags.slice(this.from, this.to).some((flags) => flags & PAUSED)) entries.push(entry(element("i", { className: "paused" }), "tensors not watched, to save overhead"));
    return element("p", { className: "legend" }, element("b", {}, this.side === "host" ? "Host, resident" : this.side), ...entries);
  }

  // runs calls back with each stretch of points that have the same key, in the canvas's pixels.
  runs(u, key, each) {
    const x = (i) => Math.min(Math.max(u.valToPos(this.times[i - this.from], "x", true), u.bbox.left), u.bbox.left + u.bbox.width);
    for (let first = this.from, i = first + 1; i <= this.to; i++) {
      if (i < this.to && key(i) === key(first)) continue;
      each(first, x(first), x(i) - x(first));
      first = i;
    }
  }

  decorate(u) {
    const { ctx, bbox } = u;
    const { points, process, view } = this;
    const px = devicePixelRatio;
    const [ink, card, muted, bad, link] = ["ink", "card", "muted", "bad", "link"].map(color);
    const fill = (style, alpha, ...box) => {
      Object.assign(ctx, { fillStyle: style, globalAlpha: alpha });
      ctx.fillRect(...box);
      ctx.globalAlpha = 1;
    };
    ctx.save();
    Object.assign(ctx, { font: `${11.5 * px}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });

    const ribbon = [bbox.top - (RIBBON + 2) * px, (RIBBON - 2) * px];
    let odd = false;
    this.runs(u, (i) => `${points.Step[i]} ${points.Phase[i]}`, (i, left, width) => {
      const path = process.Phases[points.Phase[i]];
      if (path === undefined) return;
      const chosen = view.phase !== "" && within(path, view.phase);
      const marked = chosen || (view.phase === "" && process.Blamed.includes(points.Phase[i]));
      const style = chosen ? link : marked ? bad : muted;
      odd = !odd;
      fill(style, marked ? 1 : odd || width < 40 * px ? 0.16 : 0.3, left, ribbon[0], Math.max(width, marked ? px : 0), ribbon[1]);
      fill(style, marked ? 0.16 : odd || width < 40 * px ? 0 : 0.07, left, bbox.top, width, bbox.height);
      const label = [path, path.slice(path.lastIndexOf("/") + 1)].find((text) => ctx.measureText(text).width < width - 6 * px);
      ctx.fillStyle = marked ? card : ink;
      if (label) ctx.fillText(label, left + width / 2, ribbon[0] + ribbon[1] / 2);
    });
    this.runs(u, (i) => points.Flags[i] & PAUSED, (i, left, width) => {
      if (!(points.Flags[i] & PAUSED)) return;
      fill(card, 0.6, left, bbox.top, width, bbox.height);
      for (let x = left; x < left + width; x += 6 * px) fill(muted, 0.3, x, bbox.top, px, bbox.height);
    });

    // A band that has room bears its name, so that the legend's colours are not needed.
    const last = this.times.length - 1;
    for (const series of this.series.filter((s) => !s.Line)) {
      const [top, bottom] = [series.tops[last], series.tops[last] - series.levels.at(-1)].map((bytes) => u.valToPos(bytes, "y", true));
      if (bottom - top < 13 * px) continue;
      const width = ctx.measureText(series.Name).width + 8 * px;
      fill(card, 0.85, bbox.left + bbox.width - width - 3 * px, (top + bottom) / 2 - 6.5 * px, width, 13 * px);
      ctx.fillStyle = ink;
      ctx.fillText(series.Name, bbox.left + bbox.width - width / 2 - 3 * px, (top + bottom) / 2);
    }
    if (this.showsLimit) {
      const y = u.valToPos(this.limit, "y", true);
      for (let x = 0; x < bbox.width - 7 * px; x += 11 * px) fill(bad, 1, bbox.left + x, y - px, 7 * px, 2 * px);
    }
    const taken = {};
    for (const mark of this.marks) {
      const x = u.valToPos(mark.Time, "x", true);
      const failure = mark.Event === "out of memory";
      if (x < (taken[mark.Event] ?? 0)) continue;
      taken[mark.Event] = x + 10 * px;
      if (failure) fill(bad, 1, x - px, bbox.top, 2 * px, bbox.height);
      Object.assign(ctx, { fillStyle: failure ? bad : ink, strokeStyle: card, lineWidth: 3 * px, font: `${(failure ? 18 : 10) * px}px system-ui, sans-serif` });
      const y = bbox.top + (mark.Event === "release" ? 18 : 7) * px;
      ctx.strokeText(SYMBOLS[mark.Event], x, y);
      ctx.fillText(SYMBOLS[mark.Event], x, y);
    }
    ctx.restore();
  }

  // figure gives a series at a point. A layer has its own peak, for its band is only what it adds to the top of the stack.
  figure(series, i) {
    const { points, process } = this;
    const pool = process.Pools.findIndex((p) => p.Layer === series.Name && sideName(p) === this.side);
    const [level, peak] = [series.levels[i], points.Heights[pool]?.[this.from + i]];
    if (peak === undefined || size(peak) === size(level)) return size(level);
    if (series.Name === "mmap") return `${size(level)}, of at most ${size(peak)} mapped`;
    if (points.Phase[this.from + i] < 0) return `${size(level)}, and ${size(peak)} at its peak`;
    return size(peak);
  }

  describe(u, index, left) {
    const { points, process } = this;
    const i = Math.min(Math.max(0, index), this.to - this.from - 1);
    const phase = process.Phases[points.Phase[this.from + i]];
    const steps = process.stepsOf(this.from + i, points);
    const where = steps ? `${phase ? "" : "end of "}${steps}` : process.when(this.from + i, points);
    const level = (name) => this.series.find((series) => series.Name === name)?.levels[i];
    const reserved = level("cuda-tensor") + level("cuda-cache");
    return [
      phase ? `${where}, ${phase}` : where,
      ...this.series.toReversed().map((series) => `${series.Name}: ${this.figure(series, i)}`),
      reserved > 0 && `reserved by PyTorch: ${size(reserved)}`,
      points.Flags[this.from + i] & PAUSED &&
        (this.process.AllocatorRead && this.series[0]?.OnGPU ? "tensors were not watched: these are readings of PyTorch's counters, and a peak may have been higher"
          : this.process.StoragesListed && !this.series[0]?.OnGPU ? "tensors were not watched: cpu-tensor is an estimate, from lists of the live ones"
            : "tensors were not watched, and stay as they were last seen"),
      ...this.marks.filter((mark) => Math.abs(u.valToPos(mark.Time, "x") - left) < 6).slice(0, 3).map((mark) =>
        `${SYMBOLS[mark.Event]} ${EVENTS[mark.Event]}${mark.Count > 1 ? `, ${mark.Count} times` : ""}${mark.Bytes ? `: ${size(mark.Bytes)}` : ""}`),
    ];
  }
}

const colorOf = (series) => color(series.Name.split(",")[0].replace(" ", "-")) || color("muted");
const lineOf = (series) => (series.InFull ? { stroke: colorOf(series), width: 2, dash: [6, 4] } : { stroke: color("ink"), width: 1.25 });

// fillOf hatches the cache, which is free memory.
function fillOf(series) {
  if (series.Name !== "cuda-cache") return colorOf(series);
  const side = Math.round(8 * devicePixelRatio);
  const ctx = element("canvas", { width: side, height: side }).getContext("2d");
  Object.assign(ctx, { fillStyle: colorOf(series), strokeStyle: color("card"), lineWidth: devicePixelRatio });
  ctx.fillRect(0, 0, side, side);
  ctx.stroke(new Path2D(`M0 ${side}L${side} 0`));
  return ctx.createPattern(ctx.canvas, "repeat");
}

function clock(seconds, digits) {
  if (seconds < 120) return `${seconds.toFixed(digits)} s`;
  const minutes = Math.floor(seconds / 60);
  const rest = (seconds % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}
