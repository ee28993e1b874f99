// A process's data, unpacked, and the sums that the charts ask of it.

const OUTSIDE = 1;
const PAUSED = 2;

function addUp(differences, scale = 1) {
  let sum = 0;
  return Float64Array.from(differences ?? [], (difference) => (sum += difference) * scale);
}

class Process {
  constructor(data) {
    for (const list of ["Pools", "Phases", "Frames", "Nodes", "Ran", "Blamed", "Series", "Marks", "Lots", "Peaks"]) data[list] ??= [];
    Object.assign(this, data);
    this.End = Math.max(this.End / 1e6, 1e-3);
    for (const points of [this.Overview, this.Detail]) {
      points.Time = addUp(points.Time, 1e-6);
      points.Step = addUp(points.Step);
      points.Levels = points.Levels.map((levels) => addUp(levels));
      points.Flags ??= [];
    }
    for (const event of [...this.Marks, ...this.Peaks]) event.Time /= 1e6;

    const { Time, Flags } = this.Overview;
    let start = Time[Flags.findIndex((flags) => !(flags & OUTSIDE))] ?? 0;
    this.Columns = this.Columns.map(([first, last, end]) => ({ first, last, start, end: (start = end / 1e6) }));
  }

  // wholeRange leaves out the start-up and the exit, but not a failure.
  wholeRange() {
    const failures = this.Marks.filter((mark) => mark.Event === "out of memory").map((mark) => mark.Time);
    const from = Math.min(this.Columns[0].start, ...failures);
    // A job that dies of its failure takes long to shut down, within its last step.
    const fatal = failures.length > 0 && failures.at(-1) > this.Columns.at(-1).start;
    const to = fatal ? failures.at(-1) : this.Columns.at(-1).end;
    return to > from ? [from, to + (fatal ? (to - from) / 60 : 0)] : [0, this.End];
  }

  // columnsIn returns the first and the last that a range touches.
  columnsIn([from, to]) {
    const n = this.Columns.length;
    const first = Math.min(firstIndex(n, (i) => this.Columns[i].end > from + 1e-6), n - 1);
    return [first, Math.max(first, firstIndex(n, (i) => this.Columns[i].start >= to - 1e-6) - 1)];
  }

  // stepAt is 0 before the first.
  stepAt(time) {
    const { Time, Step } = this.Detail;
    return Step[Math.max(0, firstIndex(Time.length, (i) => Time[i] > time + 1e-7) - 1)] ?? 0;
  }

  rangeOfSteps(first, last) {
    const { Time, Step } = this.Detail;
    const from = Math.min(firstIndex(Time.length, (i) => Step[i] >= first), Time.length - 1);
    const to = Math.max(firstIndex(Time.length, (i) => Step[i] > last), from + 1);
    return [Time[from] ?? 0, Time[to] ?? this.End];
  }

  // memories are the choices: each GPU and the host, and each pool of them.
  memories() {
    const all = [{ name: "all", has: () => true }];
    for (const pool of this.Pools) {
      const side = sideName(pool);
      if (!all.some((memory) => memory.name === side)) {
        all.push({ name: side, side, has: (other) => sideName(other) === side });
        all.push(...this.Pools.filter((p) => sideName(p) === side).map((p) => ({ name: p.Name, side, nested: true, has: (other) => other === p })));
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

  newLevels() {
    return new Float64Array(this.Columns.length + 1);
  }
}

function sideName({ OnGPU, Device }) {
  return !OnGPU ? "host" : Device < 0 ? "unknown GPU" : `GPU ${Device}`;
}

const within = (inner, outer) => outer === "" || `${inner}/`.startsWith(`${outer}/`);

function stepsName(unit, first, last) {
  return first === last ? `${unit} ${count(first)}` : `${unit}s ${count(first)} to ${count(last)}`;
}
