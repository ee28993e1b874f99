// The view that all charts and tables follow, and the controls and links that change it.

class View {
  constructor(data) {
    this.groups = data.Groups;
    this.packed = new Map(data.Processes.map((process) => [String(process.ID), process]));
    this.unpacked = new Map();
    const first = this.load();
    const mode = first.Blames.some((blame) => blame.Leaks) ? "leaked" : first.failures.length ? "failure" : "live";
    // At most one of steps and time is set. A frame is the one that the flame graph is zoomed in on.
    const defaults = { process: String(first.ID), memory: "all", phase: "", steps: "", time: "", sum: "total", mode, finding: "", fold: "true", search: "", frame: "", map: "0" };
    this.choices = new Choices(defaults, () => this.draw());
    byId("process").append(...data.Processes.map((process) => new Option(process.Name, process.ID)));
    this.listen();
  }

  // load returns a process, or the first if there is none such.
  load(id) {
    const packed = this.packed.get(id) ?? this.packed.values().next().value;
    if (!this.unpacked.has(packed)) this.unpacked.set(packed, new Process(packed));
    return this.unpacked.get(packed);
  }

  // resolve takes the nearest that the process has to each choice. The choice itself stays, for the next process.
  resolve() {
    const { now } = this.choices;
    const process = (this.process = this.load(now.process));
    this.memory = process.memoryLike(now.memory);
    this.phase = process.Phases.includes(now.phase) ? now.phase : "";
    this.blame = /^\d+$/.test(now.finding) ? process.Blames[now.finding] : undefined;
    this.modes = ["leaked", "live", "peak", ...(process.failures.length ? ["failure"] : []), ...(this.blame ? ["finding"] : [])];
    this.mode = this.modes.includes(now.mode) ? now.mode : now.mode === "failure" ? "peak" : "live";
    Object.assign(this, { sum: now.sum === "each" ? "each" : "total", fold: now.fold !== "false", frame: now.frame });
    this.map = /^\d+$/.test(now.map) && now.map < process.Maps.length ? Number(now.map) : 0;
    this.query = searchable(now.search);

    const pair = (text) => /^([\d.]+)-([\d.]+)$/.exec(text)?.slice(1).map(Number);
    const [steps, time, whole] = [pair(now.steps), pair(now.time), process.wholeRange()];
    this.range = steps?.[0] <= steps?.[1] ? process.rangeOfSteps(...steps) : time?.[0] < time?.[1] && time[0] < process.End ? time : whole;
    this.zoomed = this.range.some((end, i) => Math.abs(end - whole[i]) > INSTANT);
    this.steps = process.stepsIn(this.range);
  }

  // set draws anew. Any choice but those of the grids' colours and of the map changes the flame graph's frames.
  set(choices) {
    this.choices.set(["sum", "map"].includes(Object.keys(choices).join()) ? choices : { frame: "", ...choices });
    this.draw();
  }

  // note is for the choices that the flame graph follows by itself.
  note(choices, typing) {
    this.choices.set(choices, typing);
    this.resolve();
  }

  // choose goes to another process, at the same steps.
  choose(id) {
    const { mode, steps } = this.choices.now;
    this.set({
      process: id, finding: "", mode: mode !== "finding" ? mode : this.blame?.Leaks ? "leaked" : "live",
      steps: steps || (this.zoomed ? this.steps.join("-") : ""), time: "",
    });
  }

  zoom(from, to) {
    const end = Math.max(this.process.End, this.process.wholeRange()[1]);
    const length = Math.min(Math.max(to - from, 1e-4), end);
    const start = Math.max(0, Math.min(from, end - length));
    this.set({ steps: "", time: timeChoice([start, start + length]) });
  }

  zoomOut() {
    this.set({ steps: "", time: "" });
  }

  // show selects what bears a finding out.
  show({ process: id, pool, mode, place, blame, step, failure, map }) {
    const process = this.load(id);
    const lots = process.Blames[blame]?.Lots ?? [];
    const phases = new Set(lots.map((lot) => process.phaseOf(lot)));
    const pools = lots.length ? lots.map((lot) => process.Pools[lot.Pool]) : process.Pools.filter((p) => p.Name === pool);
    // The cache has no stacks, so the whole of its GPU is shown.
    const memory = (pools.length ? process.memories.findLast((m) => pools.every(m.has)) : process.memories.find((m) => m.name === `GPU ${pool.split(":")[1]}`));
    this.set({
      ...this.choices.defaults, process: id, memory: memory?.name ?? "all", phase: phases.size === 1 ? [...phases][0] : "",
      mode: mode || "peak", finding: lots.length ? blame : "", search: place, fold: this.fold, map: Math.max(0, map),
      time: Number(step) ? timeChoice(process.rangeAround(Number(step), failure / 1e6)) : "",
    });
  }

  listen() {
    const on = (id, type, handler) => byId(id).addEventListener(type, ({ target }) => handler(target));
    const move = (a, b) => () => {
      const [from, to] = this.range;
      this.zoom(from + a * (to - from), to + b * (to - from));
    };
    const typed = () => {
      const steps = [byId("first").valueAsNumber, byId("last").valueAsNumber].map((step, i) => Math.max(0, Math.round(Number.isNaN(step) ? this.steps[i] : step)));
      this.set({ steps: `${steps[0]}-${Math.max(...steps)}`, time: "" });
    };
    byId("controls").onsubmit = (event) => event.preventDefault();
    on("process", "change", ({ value }) => this.choose(value));
    on("memory", "change", ({ value }) => this.set({ memory: value }));
    on("phase", "change", ({ value }) => this.set({ phase: value }));
    on("map-choice", "change", ({ value }) => this.set({ map: value }));
    on("first", "change", typed);
    on("last", "change", typed);
    on("earlier", "click", move(-1 / 2, -1 / 2));
    on("later", "click", move(1 / 2, 1 / 2));
    on("zoom-in", "click", move(1 / 3, -1 / 3));
    on("zoom-out", "click", move(-1, 1));
    on("reset", "click", () => this.set({ ...this.choices.defaults, process: this.process.ID }));
    on("fold", "change", ({ checked }) => this.set({ fold: checked }));
    on("search", "input", ({ value }) => {
      this.note({ search: value }, true);
      flame.search();
    });
    on("charts", "change", ({ type, name, value }) => type === "radio" && this.set({ [name]: value }));
    for (const link of document.querySelectorAll(".evidence a")) {
      link.onclick = (event) => {
        event.preventDefault();
        this.show(link.closest(".evidence").dataset);
        const section = byId(link.hash.slice(1));
        section.focus({ preventScroll: true });
        section.scrollIntoView();
      };
    }
  }

  drawControls() {
    const { process } = this;
    if (this.listed !== process) {
      byId("memory").replaceChildren(...process.memories.map((memory) => new Option((memory.nested ? "\u2003" : "") + memory.name, memory.name)));
      byId("phase").replaceChildren(new Option("all", ""), ...process.Phases.map((path) => new Option(path, path)));
      byId("unit").textContent = process.Unit === "step" ? "Steps" : "Windows";
      byId("process").title = process.Name;
      this.listed = process;
    }
    const values = { process: process.ID, memory: this.memory.name, phase: this.phase, first: this.steps[0], last: this.steps[1], search: this.choices.now.search };
    for (const [id, value] of Object.entries(values)) byId(id).value = value;
    byId("fold").checked = this.fold;
    for (const radio of document.querySelectorAll("input[type=radio]")) {
      radio.checked = this[radio.name] === radio.value;
      radio.parentNode.hidden = radio.name === "mode" && !this.modes.includes(radio.value);
    }
    for (const tables of document.querySelectorAll(":is(#ledgers, #roles) [data-process]")) tables.hidden = tables.dataset.process !== String(process.ID);
  }

  draw() {
    // What is drawn anew has a key, by which it gets the focus back.
    const { key } = document.activeElement?.dataset ?? {};
    this.resolve();
    this.drawControls();
    hideTip();
    drawTimeline(this);
    drawPhaseGrid(this);
    drawRankGrid(this, this.groups, this.packed);
    drawFlame(this);
    drawMap(this);
    if (key) [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === key)?.focus({ preventScroll: true });
  }
}

const timeChoice = (range) => range.map((time) => time.toFixed(7)).join("-");

start((data) => {
  const view = data.Processes.length ? new View(data) : null;
  return () => view?.draw();
});
