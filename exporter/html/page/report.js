// The choices that all charts follow, and the controls and links that change them.

class View {
  constructor(data) {
    this.groups = data.Groups;
    this.packed = new Map(data.Processes.map((process) => [process.ID, process]));
    this.unpacked = new Map();
    Object.assign(this, { sum: "total", fold: true, query: "", phase: "" });
    byId("process").append(...data.Processes.map((process) => new Option(process.Name, process.ID)));
    this.load(data.Processes[0].ID);
    this.listen();
  }

  // load keeps those choices that the process has too.
  load(id) {
    if (!this.unpacked.has(id)) this.unpacked.set(id, new Process(this.packed.get(id)));
    const process = (this.process = this.unpacked.get(id));
    this.memories = process.memories();
    this.memory = this.memoryNamed(this.memory?.name);
    this.mode = process.Lots.some((lot) => lot.Leaks) ? "leaked" : process.Peaks.some((peak) => peak.Failed) ? "peak" : "live";
    this.range = null;
    if (!process.Phases.includes(this.phase)) this.phase = "";
    byId("memory").replaceChildren(...this.memories.map((memory) => new Option((memory.nested ? "\u2003" : "") + memory.name, memory.name)));
    byId("phase").replaceChildren(new Option("all", ""), ...process.Phases.map((path) => new Option(path, path)));
    byId("unit").textContent = process.Unit === "step" ? "Steps" : "Windows";
  }

  memoryNamed(name) {
    return this.memories.find((memory) => memory.name === name) ?? this.memories[0];
  }

  choose(id) {
    const { zoomed, steps } = this;
    this.load(id);
    this.set({ range: zoomed ? this.process.rangeOfSteps(...steps) : null });
  }

  set(choices) {
    Object.assign(this, choices);
    this.draw();
  }

  zoom(from, to) {
    const end = Math.max(this.process.End, this.process.wholeRange()[1]);
    const length = Math.min(Math.max(to - from, 1e-4), end);
    const start = Math.max(0, Math.min(from, end - length));
    this.set({ range: [start, start + length] });
  }

  // show selects what bears a finding out.
  show({ process, pool, phase, mode, place, step }) {
    this.load(Number(process));
    // The cache has no stacks, so the whole of its GPU is shown.
    const memory = this.memories.find((m) => m.name === pool) ?? this.memoryNamed(`GPU ${pool.split(":")[1]}`);
    const range = Number(step) && this.process.Columns.at(-1).last > 6 ? this.process.rangeOfSteps(Math.max(1, step - 2), Number(step) + 1) : null;
    this.set({ memory, phase: this.process.Phases.includes(phase) ? phase : "", mode, query: place, range });
  }

  listen() {
    const on = (id, type, handler) => byId(id).addEventListener(type, ({ target }) => handler(target));
    const move = (a, b) => () => {
      const [from, to] = this.range;
      this.zoom(from + a * (to - from), to + b * (to - from));
    };
    const typed = () => {
      const steps = [byId("first").valueAsNumber, byId("last").valueAsNumber].map((step, i) => (Number.isNaN(step) ? this.steps[i] : step));
      this.set({ range: this.process.rangeOfSteps(steps[0], Math.max(...steps)) });
    };
    byId("controls").onsubmit = (event) => event.preventDefault();
    on("process", "change", ({ value }) => this.choose(Number(value)));
    on("memory", "change", ({ value }) => this.set({ memory: this.memoryNamed(value) }));
    on("phase", "change", ({ value }) => this.set({ phase: value }));
    on("first", "change", typed);
    on("last", "change", typed);
    on("earlier", "click", move(-1 / 2, -1 / 2));
    on("later", "click", move(1 / 2, 1 / 2));
    on("zoom-in", "click", move(1 / 3, -1 / 3));
    on("zoom-out", "click", move(-1, 1));
    on("reset", "click", () => this.set({ range: null, phase: "", query: "", memory: this.memories[0] }));
    on("fold", "change", ({ checked }) => this.set({ fold: checked }));
    on("search", "input", ({ value }) => searchFlame(Object.assign(this, { query: value })));
    on("charts", "change", ({ type, name, value }) => type === "radio" && this.set({ [name]: value }));
    for (const link of document.querySelectorAll(".evidence a")) link.onclick = () => this.show(link.closest(".evidence").dataset);
  }

  draw() {
    const { process } = this;
    const whole = process.wholeRange();
    this.range ??= whole;
    this.zoomed = this.range.some((time, i) => time !== whole[i]);
    this.steps = [Math.max(process.stepAt(this.range[0]), process.Columns[0].first), process.stepAt(this.range[1] - 2e-6)];
    const values = { process: process.ID, memory: this.memory.name, phase: this.phase, first: this.steps[0], last: Math.max(...this.steps), search: this.query };
    for (const [id, value] of Object.entries(values)) byId(id).value = value;
    for (const radio of document.querySelectorAll("input[type=radio]")) radio.checked = this[radio.name] === radio.value;
    hideTip();
    drawTimeline(this);
    drawPhaseGrid(this);
    drawRankGrid(this, this.groups, this.packed);
    drawFlame(this);
  }
}

start((data) => {
  const view = data.Processes.length ? new View(data) : null;
  return () => view?.draw();
});
