// What the flame graph shows in each of its modes. Each gives pairs of a lot and its bytes, and says in words what those are.

function weigh(view) {
  const modes = { live: weighLive, leaked: weighLeaked, peak: weighPeak, failure: weighFailure, finding: view.blame?.Grew ? weighLeaked : weighFinding };
  return modes[view.mode](view);
}

const sumOf = (weighed) => weighed.reduce((sum, [, bytes]) => sum + Math.max(0, bytes), 0);
const asTheyWere = (lots) => (lots ?? []).map((lot) => [lot, lot.Before]);

// afterColumn has a pool's stacks as a column ended. Column -1 is before the first.
function afterColumn(process, pool, column) {
  return process.Lots.filter((lot) => lot.Pool === pool).map((lot) => [lot, process.levelsOf(lot)[column + 1]]);
}

function chosenPools({ process, memory }) {
  return process.Pools.map((_, i) => i).filter((i) => memory.has(process.Pools[i]));
}

// againstTable explains a figure for a whole pool that is not the one in the table of layers.
function againstTable(view, index, weighed, figure) {
  const pool = view.process.Pools[index];
  if (view.zoomed || view.phase || view.process.SomePhases || size(pool[figure]) === size(sumOf(weighed))) return "";
  return `The table of layers has ${size(pool[figure])} of ${pool.Name}, ${pool.Layer === "heap" || pool.Layer === "mmap" ? "which is what was resident at a scan" : "by another count"}.`;
}

function weighLive(view) {
  const { process } = view;
  const column = process.columnBy(view.range[1]);
  const pools = chosenPools(view).map((pool) => [pool, afterColumn(process, pool, column)]);
  return {
    weighed: pools.flatMap(([, weighed]) => weighed), what: `were live as ${process.Unit} ${count(process.Columns[column].last)} ended`,
    notes: [
      estimateNote(process.Lots.filter((lot) => view.memory.has(process.Pools[lot.Pool]))),
      ...pools.map(([pool, weighed]) => againstTable(view, pool, weighed, "Live")), coarseNote(view, [column, column], true),
    ],
  };
}

function weighLeaked(view) {
  const { process } = view;
  const [first, last] = process.columnsIn(view.range);
  const lots = view.mode === "finding" ? view.blame.Lots : process.Blames.filter((blame) => blame.Leaks).flatMap((blame) => [...blame.Lots, ...blame.Beside]);
  const chosen = lots.filter((lot) => view.memory.has(process.Pools[lot.Pool]));
  const earlier = first === 0 && !view.zoomed && chosen.some((lot) => lot.Before > 0);
  const [from, to] = [process.Columns[first].first, process.Columns[last].last];
  return {
    weighed: chosen.map((lot) => [lot, process.levelsOf(lot)[last + 1] - (earlier ? 0 : process.levelsOf(lot)[first])]),
    what: `${view.mode === "finding" && !view.blame.Leaks ? "piled up" : "leaked"} ${earlier ? `by ${process.Unit} ${count(to)}` : `in ${stepsName(process.Unit, from, to)}`}`,
    notes: [estimateNote(chosen), earlier && `The recording has given up the ${process.Unit}s before ${count(from)}, in which some of that leaked.`, coarseNote(view, [first, last])],
  };
}

function weighFinding({ process, memory, blame }) {
  const lots = blame.Lots.filter((lot) => memory.has(process.Pools[lot.Pool]));
  return {
    weighed: asTheyWere(lots), what: `make up the finding${lots.some((lot) => lot.Pool >= process.Detail.Heights.length) ? ", as free cache" : ""}`,
    notes: [lots.some((lot) => lot.Estimated) && "They were not recorded by stack, and stand under the line that the finding names."],
  };
}

function weighFailure(view) {
  const { process, range } = view;
  const failure = process.failures.findLast(({ Time }) => range[0] - INSTANT <= Time && Time <= range[1] + INSTANT);
  if (!failure) return { weighed: [], what: `are shown, as nothing failed in ${stepsName(process.Unit, ...view.steps)}`, notes: [] };
  const pools = chosenPools(view);
  const heap = pools.filter((pool) => process.Pools[pool].Layer === "heap").flatMap((pool) => afterColumn(process, pool, process.columnBy(failure.Time)));
  const peaks = process.Peaks.filter((peak) => peak.Failed && peak.Time === failure.Time && pools.includes(peak.Pool));
  return {
    weighed: [...peaks.flatMap((peak) => asTheyWere(peak.Lots)), ...heap],
    what: `were live at the failure in ${process.Unit} ${count(failure.Step)}${failure.Bytes ? `, when ${size(failure.Bytes)} more was wanted` : ""}`,
    notes: [heap.length && `The heap is as it was at the end of a ${process.Unit}.`],
  };
}

function weighPeak(view) {
  const peaks = chosenPools(view).map((pool) => peakOf(view, pool)).filter(Boolean);
  const guessed = peaks.filter((peak) => peak.guessed).map((peak) => view.process.Pools[peak.pool].Name);
  return {
    weighed: peaks.flatMap((peak) => peak.weighed), what: `were live at the peak${peaks.length ? `: ${peaks.map((peak) => peak.what).join("; ")}` : ""}`,
    notes: [
      peaks.length > 1 && "Each layer is at its own peak, so they may never have come to this much at once.",
      guessed.length && `No stacks were recorded at the peak of ${guessed.join(", ")}: those shown are from the end of a ${view.process.Unit}.`,
      ...peaks.map((peak) => againstTable(view, peak.pool, peak.weighed, "Peak")),
    ],
  };
}

// peakOf returns a pool at its highest in the chosen time, or if none is chosen, in all. A recording has the stacks of only the
// highest peaks. For others the end of a step must do. What the stacks leave of the peak goes under the phase in which it was reached.
function peakOf(view, pool) {
  const { process } = view;
  const { Time, Flags, Heights, HeightPhases } = process.Detail;
  const heights = Heights[pool];
  const range = view.zoomed ? view.range : [0, Infinity];
  const [from, to] = pointsIn(process.Detail, range);
  if (!heights || to <= from) return null;
  let at = from;
  for (let i = from; i < to; i++) if (heights[i] > heights[at] || (heights[i] === heights[at] && Flags[at] & OUTSIDE && !(Flags[i] & OUTSIDE))) at = i;

  const snapshot = process.Peaks.filter((peak) => peak.Pool === pool && range[0] <= peak.Time && peak.Time <= range[1])
    .map((peak) => ({ at: process.pointAt(peak.Time), weighed: asTheyWere(peak.Lots) })).sort((a, b) => sumOf(b.weighed) - sumOf(a.weighed))[0];
  // The stacks of only some phases cannot be set against the whole.
  const guessed = !snapshot || (!process.SomePhases && sumOf(snapshot.weighed) < 0.98 * heights[at]);
  let weighed = [];
  if (!guessed) {
    weighed = snapshot.weighed;
    if (sumOf(weighed) > heights[at]) at = snapshot.at;
  } else {
    const totals = process.Lots.filter((lot) => lot.Pool === pool).reduce((sum, lot) => process.addLevels(sum, lot), process.newLevels());
    let column = process.Detail.Step[at] === 0 ? -1 : process.columnsIn([Time[at], Time[at]])[0];
    while (column >= -1 && totals[column + 1] > heights[at]) column--;
    if (column >= -1) weighed = afterColumn(process, pool, column);
  }
  const rest = process.SomePhases ? 0 : heights[at] - sumOf(weighed);
  const phase = HeightPhases[pool][at] < 0 ? process.Detail.Phase[at] : HeightPhases[pool][at];
  if (rest > 0) weighed = [...weighed, [{ Pool: pool, Phase: phase, Node: -1, Line: -1, Name: `the rest of the peak, in ${process.Phases[phase]}` }, rest]];
  return sumOf(weighed) > 0 && { pool, weighed, guessed, what: `${process.Pools[pool].Name} ${process.when(at)}, in ${process.Phases[phase]}` };
}

const estimateNote = (lots) => lots.some((lot) => lot.Estimated) && "Some of it is an estimate, from the steps that were watched.";

// coarseNote says so if some columns do not begin and end with the chosen steps.
function coarseNote({ process, steps }, [first, last], onlyEnd = false) {
  const [from, to] = [process.Columns[first], process.Columns[last]];
  const exact = to.last === Math.min(steps[1], process.Columns.at(-1).last) && (onlyEnd || from.first === steps[0]);
  return !exact && process.Columns.some((column) => column.first < column.last) && `The page has stacks only for runs of ${process.Unit}s: --steps makes one with all.`;
}
