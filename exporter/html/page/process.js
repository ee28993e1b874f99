// A process's data, unpacked, and the sums that the charts ask of it.

const OUTSIDE = 1;
const PAUSED = 2;
// Times that differ by no more than this many seconds are the same, but for rounding.
const INSTANT = 5e-7;

function addUp(differences, scale = 1) {
  let sum = 0;
  return Float64Array.from(differences ?? [], (difference) => (sum += difference) * scale);
}

class Process {
  constructor(data) {
    for (const list of ["Pools", "Phases", "Frames", "Nodes", "Ran", "Blamed", "Series", "Marks", "Lots", "Peaks", "Blames", "Maps"]) data[list] ??= [];
    Object.assign(this, data);
    this.End = Math.max(this.End / 1e6, 1e-3);
    for (const points of [this.Overview, this.Detail]) {
      points.Time = addUp(points.Time, 1e-6);
      points.Step = addUp(points.Step);
      points.Levels = points.Levels.map((levels) => addUp(levels));
      points.Heights = points.Heights.map((heights) => addUp(heights));
      points.Flags ??= [];
      points.Span ??= [];
    }
    for (const event of [...this.Marks, ...this.Peaks]) event.Time /= 1e6;
    for (const blame of this.Blames) Object.assign(blame, { Lots: blame.Lots ?? [], Beside: blame.Beside ?? [] });

    const { Time, Flags } = this.Overview;
    let start = Time[Flags.findIndex((flags) => !(flags & OUTSIDE))] ?? 0;
    this.Columns = this.Columns.map(([first, last, end]) => ({ first, last, start, end: (start = end / 1e6) }));
    this.failures = this.Marks.filter((mark) => mark.Event === "out of memory");
    // What follows the last complete step counts as a step only if something failed in it.
    this.lastStep = Math.max(this.Columns.at(-1).last, this.failures.at(-1)?.Step ?? 0);
    this.memories = this.listMemories();
  }

  // wholeRange leaves out the start-up and the exit, but not a failure.
  wholeRange() {
    const [first, last] = [this.failures[0]?.Time, this.failures.at(-1)?.Time];
    // A job that dies of its failure takes long to shut down, within its last step.
    const fatal = this.failures.at(-1)?.Step >= this.Columns.at(-1).last && last > this.Columns[0].start;
    const early = first < this.Columns[0].start;
    const [from, to] = [early ? first : this.Columns[0].start, fatal ? last : this.Columns.at(-1).end];
    const margin = (to - from) / 60;
    return to > from ? [Math.max(0, from - (early ? margin : 0)), to + (fatal ? margin : 0)] : [0, this.End];
  }

  // rangeAround has a step and its neighbours. With a failure, whose time is not negative, it ends there.
  rangeAround(step, failure) {
    let [from, to] = this.rangeOfSteps(step - 2, step + 1);
    if (failure < 0) return [from, to];
    if (failure <= from) from = Math.max(0, failure - (to - from));
    return [from, failure + Math.max((failure - from) / 30, 1e-4)];
  }

  // columnsIn returns the first and the last that a range touches.
  columnsIn([from, to]) {
    const n = this.Columns.length;
    const first = Math.min(firstIndex(n, (i) => this.Columns[i].end > from + 1e-6), n - 1);
    return [first, Math.max(first, firstIndex(n, (i) => this.Columns[i].start >= to - 1e-6) - 1)];
  }

  // columnBy returns the last that has ended by some time, or the first.
  columnBy(time) {
    const last = this.Columns.length - 1;
    return time >= this.wholeRange()[1] - INSTANT && this.stepAt(time) >= this.Columns[last].last
      ? last : Math.max(0, firstIndex(last + 1, (i) => this.Columns[i].last > this.stepAt(time - 2 * INSTANT)) - 1);
  }

  pointAt(time) {
    const { Time } = this.Detail;
    return Math.max(0, firstIndex(Time.length, (i) => Time[i] > time + INSTANT) - 1);
  }

  // stepAt is 0 before the first. Of several that share a point, it is the last.
  stepAt(time) {
    return this.Detail.Step[this.pointAt(time)] ?? 0;
  }

  // stepsIn returns the first and the last that a range touches.
  stepsIn(range) {
    const { Step, Span } = this.Detail;
    const [from, to] = pointsIn(this.Detail, range);
    return [Step[from] - Span[from], Step[Math.max(from, to - 1)]].map((step) => Math.min(Math.max(step || 0, this.Columns[0].first), this.lastStep));
  }

  // stepsOf names the steps of a point, unless it lies outside them.
  stepsOf(i, { Step, Span } = this.Detail) {
    return Step[i] > 0 && Step[i] <= this.lastStep ? stepsName(this.Unit, Step[i] - Span[i], Step[i]) : "";
  }

  when(i, points = this.Detail) {
    if (this.stepsOf(i, points)) return `in ${this.stepsOf(i, points)}`;
    return points.Step[i] > 0 ? `after ${this.Unit} ${count(this.lastStep)}` : `before the first ${this.Unit}`;
  }

  // rangeOfSteps takes in whole points, and nothing of the exit.
  rangeOfSteps(...steps) {
    const { Time, Step, Span } = this.Detail;
    const [first, last] = steps.map((step) => Math.min(Math.max(step, this.Columns[0].first), this.lastStep));
    const from = Math.min(firstIndex(Time.length, (i) => Step[i] >= first), Time.length - 1);
    const to = Math.max(firstIndex(Time.length, (i) => Step[i] - Span[i] > last), from + 1);
    const [start, end, whole] = [Time[from] ?? 0, Time[to] ?? this.End, this.wholeRange()[1]];
    return [start, Math.max(whole > start ? Math.min(end, whole) : end, start + 1e-4)];
  }

  // memoryLike lets one GPU stand for another, as each rank has its own.
  memoryLike(name) {
    const kind = (text) => text.replace(/\d+$/, "");
    return this.memories.find((m) => m.name === name) ?? this.memories.find((m) => kind(m.name) === kind(name)) ?? this.memories[0];
  }

  // listMemories returns the choices: each GPU and the host, and each pool of them that has held anything.
  listMemories() {
    const held = this.Pools.filter((_, i) => this.Detail.Heights[i]?.some(Boolean) || this.Lots.some((lot) => lot.Pool === i));
    const all = [{ name: "all", has: () => true }];
    for (const pool of held) {
      const side = sideName(pool);
      if (!all.some((memory) => memory.name === side)) {
        all.push({ name: side, side, has: (other) => sideName(other) === side });
        all.push(...held.filter((p) => sideName(p) === side).map((p) => ({ name: p.Name, side, nested: true, has: (other) => other === p })));
      }
    }
    return all;
  }

  phaseOf(lot) {
    return this.Phases[lot.Phase] ?? "";
  }

  // stackOf returns frames, outermost first.
  stackOf(lot) {
    const frames = [];
    for (let node = lot.Node; node >= 0; node = this.Nodes[node][0]) frames.push(this.Frames[this.Nodes[node][1]]);
    return frames.reverse();
  }

  // addLevels adds a lot to levels, of which the first is before any column.
  addLevels(levels, lot) {
    const changes = lot.Changes ?? [];
    let level = lot.Before;
    for (let i = 0, next = 0, column = changes[0]; i < levels.length; i++) {
      if (column === i - 1) {
        level += changes[next + 1];
        column += changes[(next += 2)];
      }
      levels[i] += level;
    }
    return levels;
  }

  levelsOf(lot) {
    return this.addLevels(this.newLevels(), lot);
  }

  newLevels() {
    return new Float64Array(this.Columns.length + 1);
  }
}

// pointsIn returns the first that a range touches, and the one after the last.
function pointsIn({ Time }, [from, to]) {
  return [Math.max(0, firstIndex(Time.length, (i) => Time[i] > from + INSTANT) - 1), firstIndex(Time.length, (i) => Time[i] >= to - INSTANT)];
}

function sideName({ OnGPU, Device }) {
  return !OnGPU ? "host" : Device < 0 ? "unknown GPU" : `GPU ${Device}`;
}

const within = (inner, outer) => outer === "" || `${inner}/`.startsWith(`${outer}/`);

function stepsName(unit, first, last) {
  return first === last ? `${unit} ${count(first)}` : `${unit}s ${count(first)} to ${count(last)}`;
}
