// The map of a GPU's segments and blocks. All are drawn to one scale, and run on from row to row as words do.

// A block's kind is the frame of its line, or one of these.
const NO_LINE = -1;
const FREE = -2;
const WAITING = -3;

const MAP_ROW = 22;
const MAP_BAR = 17;

const totalOf = (items, measure) => items.reduce((sum, item) => sum + measure(item), 0);
const several = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function unpackSegment({ Address, Name, Blocks, Inferred }) {
  const segment = { address: Address, name: Name, size: 0, free: 0, largestFree: 0, blocks: [] };
  for (let i = 0; i < Blocks.length; i += 2) {
    const block = { segment, offset: segment.size, size: Blocks[i], kind: Blocks[i + 1] };
    segment.blocks.push(block);
    segment.size += block.size;
    if (block.kind === FREE) Object.assign(segment, { free: segment.free + block.size, largestFree: Math.max(segment.largestFree, block.size) });
  }
  for (const i of Inferred ?? []) segment.blocks[i].inferred = true;
  return segment;
}

// groupsOf sorts the segments by what has become of their free memory.
function groupsOf(map) {
  const all = map.Segments.map(unpackSegment).sort((a, b) => b.free - a.free || b.size - a.size);
  const group = (id, test, title) => {
    const segments = all.filter(test);
    return { id, segments, size: totalOf(segments, (s) => s.size), title: title(segments, size(totalOf(segments, (s) => s.free)), several(segments.length, "segment")) };
  };
  return [
    group("split", (s) => s.free && s.free < s.size, (segments, free, n) =>
      `Partly free: ${free} is free beside blocks in use, in ${n}. The largest free block is ${size(segments.reduce((most, s) => Math.max(most, s.largestFree), 0))}.`),
    group("full", (s) => !s.free, (segments, _, n) => `Full: ${size(totalOf(segments, (s) => s.size))} in ${n}.`),
    group("idle", (s) => s.free === s.size, (_, free, n) => `Wholly free: ${free} in ${n}.`),
  ].filter(({ segments }) => segments.length);
}

// A Strip draws some segments. A place in it is a number of pixels along all its rows.
class Strip {
  constructor(holder, { id, title, segments }, scale, frames) {
    Object.assign(this, { segments, scale, frames, width: holder.clientWidth, blocks: segments.flatMap((s) => s.blocks), at: 0 });
    let end = 0;
    for (const segment of segments) {
      const [length, left] = [segment.size * scale, this.width - (end % this.width)];
      segment.place = length > left && left < this.width && length > 8 ? end + left : end;
      end = segment.place + length + Math.min(5, length / 3);
    }
    const last = segments.at(-1);
    this.canvas = element("canvas", { tabIndex: 0, role: "application", ariaLabel: title });
    this.canvas.dataset.key = `map ${id}`;
    this.canvas.setAttribute("aria-describedby", "map-keys");
    this.canvas.style.height = `${Math.max(1, Math.ceil((last.place + last.size * scale) / this.width - 1e-9)) * MAP_ROW}px`;
    holder.append(element("p", {}, title), this.canvas);
    this.paint();
    this.listen();
  }

  placeOf(block) {
    return block.segment.place + block.offset * this.scale;
  }

  // rectangles has one for each row that a block lies in. least is a width to make up to.
  *rectangles(block, least) {
    const from = this.placeOf(block);
    const to = from + Math.max(least, block.size * this.scale);
    for (let row = Math.floor(from / this.width + 1e-9); row * this.width < to - 1e-6; row++) {
      const x = Math.max(0, from - row * this.width);
      yield [x, row * MAP_ROW + 2, Math.min(this.width, to - row * this.width) - x, MAP_BAR];
    }
  }

  paint(chosen) {
    const { canvas } = this;
    Object.assign(canvas, { width: this.width * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
    const ctx = canvas.getContext("2d");
    ctx.scale(devicePixelRatio, devicePixelRatio);
    const [allocated, split, idle, waiting, wanted, card, ink] = ["allocated", "split", "idle", "waiting", "bad", "card", "ink"].map(color);
    const fill = (block, style, least) => {
      ctx.fillStyle = style;
      for (const box of this.rectangles(block, least)) ctx.fillRect(...box);
    };
    const styleOf = (block) =>
      block.wanted ? wanted : block.kind === WAITING ? waiting : block.kind !== FREE ? allocated : block.size < block.segment.size ? split : idle;
    // Blocks that share a pixel each add their part of its colour.
    ctx.globalCompositeOperation = "lighter";
    for (const block of this.blocks) fill(block, styleOf(block), 0);
    // The smallest block can pin a segment, so one that stands beside a wide free block is drawn wider.
    ctx.globalCompositeOperation = "source-over";
    const isWideGap = (other, block) => other?.segment === block.segment && other.kind === FREE && other.size * this.scale > 6;
    this.blocks.forEach((block, i) => {
      if (isWideGap(this.blocks[i - 1], block) || isWideGap(this.blocks[i + 1], block)) fill(block, styleOf(block), 2);
    });
    ctx.fillStyle = card;
    for (const block of this.blocks) {
      const [x, y] = block.offset && block.kind !== FREE && block.size * this.scale > 5 ? this.rectangles(block, 0).next().value : [];
      if (x) ctx.fillRect(x, y, 0.75, MAP_BAR);
    }
    Object.assign(ctx, { strokeStyle: ink, lineWidth: 2 });
    if (chosen) for (const box of this.rectangles(chosen, 3)) ctx.strokeRect(...box);
  }

  describe(block) {
    const { segment, kind } = block;
    if (block.wanted) return [`${size(block.size)} wanted`];
    const frame = this.frames[kind];
    return [
      `${size(block.size)} ${kind === FREE ? "free" : kind === WAITING ? "freed, but waiting for another stream" : "allocated"}`,
      kind === NO_LINE ? "no stack" : frame && frame.Name + (block.inferred ? " (inferred)" : ""), frame?.Source,
      `in a segment of ${size(segment.size)} with ${size(segment.free)} free, at ${segment.address}`, `for ${segment.name}`,
    ];
  }

  // under prefers a block in use within two pixels, as a small one is drawn that wide.
  under(event) {
    const box = this.canvas.getBoundingClientRect();
    const place = Math.floor((event.clientY - box.top) / MAP_ROW) * this.width + event.clientX - box.left;
    const i = firstIndex(this.blocks.length, (j) => this.placeOf(this.blocks[j]) > place + 0.5) - 1;
    const [before, block] = [this.blocks[i - 1], this.blocks[i]];
    if (!block || place > block.segment.place + block.segment.size * this.scale + 2) return null;
    return block.kind === FREE && before?.segment === block.segment && place - this.placeOf(before) <= 2 ? before : block;
  }

  point() {
    const block = this.blocks[this.at];
    const [box, [x, y]] = [this.canvas.getBoundingClientRect(), this.rectangles(block, 3).next().value];
    this.paint(block);
    showTip({ clientX: box.left + x, clientY: box.top + y + 8 }, this.describe(block));
  }

  press(event) {
    const { blocks, segments, at } = this;
    const beside = (by) => blocks.indexOf(segments[segments.indexOf(blocks[at].segment) + by]?.blocks[0]);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: beside(-1), ArrowDown: beside(1), Home: 0, End: blocks.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (blocks[to]) this.at = to;
    this.point();
  }

  listen() {
    const { canvas } = this;
    canvas.onmousemove = canvas.onclick = (event) => {
      const block = this.under(event);
      if (block) showTip(event, this.describe(block));
      else hideTip();
    };
    canvas.onmouseleave = hideTip;
    canvas.onfocus = canvas.showTip = () => canvas.matches(":focus-visible") && this.point();
    canvas.onblur = () => {
      hideTip();
      this.paint();
    };
    canvas.onkeydown = (event) => this.press(event);
  }
}

function drawMap(view) {
  const { Maps, Frames } = view.process;
  const [holder, map] = [byId("map-strips"), Maps[view.map]];
  holder.replaceChildren();
  byId("map").hidden = !map;
  if (!map) return;
  byId("map-choice").replaceChildren(...Maps.map(({ Name }, i) => new Option(Name, i, false, i === view.map)));
  byId("map-choice").hidden = Maps.length < 2;
  byId("map-note").textContent = `${map.About}.`;

  const groups = (map.groups ??= groupsOf(map));
  const reserved = totalOf(groups, (group) => group.size);
  const scale = (holder.clientWidth * (holder.clientWidth < 640 ? 16 : 8)) / reserved;
  // A request for more than all that is reserved has not failed for want of a large enough block.
  if (map.Wanted && map.Wanted <= reserved) {
    const segment = unpackSegment({ Blocks: [map.Wanted, NO_LINE] });
    segment.blocks[0].wanted = true;
    new Strip(holder, { id: "wanted", title: `The request that failed: ${size(map.Wanted)} in one block.`, segments: [segment] }, scale, Frames);
  }
  for (const group of groups) new Strip(holder, group, scale, Frames);
}
