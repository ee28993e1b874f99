// The charts of a comparison: the levels of one process after each step, in both runs.

const plots = [];

function drawComparison(holder, { Unit, Steps, A, B }) {
  const runs = [{ stroke: color("bad"), dash: [7, 4] }, { stroke: color("link") }];
  holder.replaceChildren();
  for (const [key, title] of [["GPU", "On the GPUs"], ["Resident", "Anonymous resident memory"]]) {
    if (![...A[key], ...B[key]].some(Boolean)) continue;
    const swatch = (i) => element("i", { className: "line", style: `border-top: 2px ${runs[i].dash ? "dashed" : "solid"} ${runs[i].stroke}` });
    holder.append(element("p", { className: "legend" }, element("b", {}, `${title}, after each ${Unit}`),
      element("span", {}, swatch(0), "A"), element("span", {}, swatch(1), "B")));
    const plot = new uPlot({
      width: holder.clientWidth, height: 190, legend: { show: false }, cursor: { y: false },
      scales: { x: { time: false }, y: { range: (_, low, high) => [0, 1.1 * Math.max(high, 1024)] } },
      axes: [axis({ size: 30, grid: { show: false }, values: (_, ticks) => ticks.map((step) => (step % 1 ? "" : count(step))) }), bytesAxis()],
      series: [{}, ...runs.map((run) => ({ ...run, width: 2, points: { show: false } }))],
    }, [Steps, A[key], B[key]], holder);
    plot.over.onmousemove = (event) => {
      const i = plot.cursor.idx ?? 0;
      showTip(event, [`${Unit} ${count(Steps[i])}`, A[key][i] !== null && `A: ${size(A[key][i])}`, B[key][i] !== null && `B: ${size(B[key][i])}`]);
    };
    plot.over.onmouseleave = hideTip;
    plots.push(plot);
  }
}

start((charts) => () => {
  for (const plot of plots.splice(0)) plot.destroy();
  for (const holder of document.querySelectorAll(".comparison")) drawComparison(holder, charts[holder.dataset.chart - 1]);
});
