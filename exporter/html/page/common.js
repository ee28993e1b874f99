// What the report and the comparison share. Names come from the job, so they only ever become text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function loadData() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// size gives three digits, as the text does. An axis drops the zeros.
function size(bytes, plain = false) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let value = Math.abs(bytes);
  let unit = 0;
  for (; value >= 1024 && unit < units.length - 1; unit++) value /= 1024;
  const digits = value.toFixed(unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
  return `${bytes < 0 ? "−" : ""}${plain ? Number(value.toPrecision(5)) : digits} ${units[unit]}`;
}

const growth = (bytes) => (bytes > 0 ? "+" : "") + size(bytes);
const count = (n) => n.toLocaleString("en-US");
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// firstIndex returns the first of n for which a test that stays true is true, or n.
function firstIndex(n, test) {
  let low = 0;
  while (low < n) {
    const middle = (low + n) >> 1;
    if (test(middle)) n = middle;
    else low = middle + 1;
  }
  return low;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.hidden = false;
  const left = event.clientX + 16 + tip.offsetWidth > innerWidth ? event.clientX - 16 - tip.offsetWidth : event.clientX + 16;
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${Math.max(4, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4))}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

function axis(more) {
  return { stroke: color("muted"), font: "12px system-ui, sans-serif", grid: { stroke: color("rule"), width: 1 }, ticks: { show: false }, ...more };
}

function bytesAxis() {
  const incrs = Array.from({ length: 52 }, (_, power) => 2 ** power);
  return axis({ size: 76, space: 36, incrs, values: (_, ticks) => ticks.map((bytes) => size(bytes, true)) });
}

// remember keeps a value for as long as the tab lives, where the browser lets it, and returns what is kept.
function remember(name, value) {
  try {
    if (value) sessionStorage.setItem(`memphase ${name}`, value);
    return sessionStorage.getItem(`memphase ${name}`);
  } catch {
    return null;
  }
}

// start gives prepare the data. It calls what that returns, and again whenever the colours or the width change.
async function start(prepare) {
  const root = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)");
  let draw = () => {};
  const setTheme = (isDark) => {
    root.dataset.theme = isDark ? "dark" : "light";
    draw();
  };
  setTheme((remember("theme") ?? (dark.matches ? "dark" : "light")) === "dark");
  dark.addEventListener("change", () => setTheme(dark.matches));
  byId("theme").onclick = () => {
    setTheme(root.dataset.theme !== "dark");
    remember("theme", root.dataset.theme);
  };

  draw = prepare(await loadData());
  draw();
  let width = document.body.clientWidth;
  addEventListener("resize", () => {
    if (width !== document.body.clientWidth) draw();
    width = document.body.clientWidth;
  });
  // A chart that the keyboard is in keeps its tip.
  addEventListener("scroll", () => {
    hideTip();
    document.activeElement?.showTip?.();
  });
  root.dataset.ready = performance.now();
}
