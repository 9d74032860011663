// Throughput over time, above the faults' windows.

const CHART = { left: 72, right: 16, top: 10, height: 96, losses: 12, fault: 16, axis: 20, gap: 14, mostFaults: 8 };

/** The spells of traffic, side by side on one scale, with a break of fixed width between them. */
function timeAxis({ throughput, failed_at }, left, inner) {
  let first = 0;
  const spells = throughput.spells.map(([from, bins]) =>
    ({ from, until: from + bins * throughput.width, first, last: first += bins }));
  const last = spells.at(-1), busy = first * throughput.width;
  // A failure soon after the last packet is to scale. One long after would squash the rest.
  if (failed_at > last.until + 2 * busy) spells.push({ from: failed_at - busy / 100, until: failed_at + busy / 100, first, last: first });
  else if (failed_at > last.until) last.until = failed_at + busy / 100;
  const gap = Math.min(CHART.gap, inner / 3 / spells.length);
  const scale = (inner - gap * (spells.length - 1)) / spells.reduce((sum, it) => sum + it.until - it.from, 0);
  spells.forEach((it, index) => {
    it.left = index ? spells[index - 1].right + gap : left;
    it.right = it.left + scale * (it.until - it.from);
  });
  const [times, places] = [spells.flatMap(it => [it.from, it.until]), spells.flatMap(it => [it.left, it.right])];
  const between = (from, to) => value => {
    const next = from.findIndex(it => it > value);
    if (next <= 0) return to.at(next);
    return to[next - 1] + (to[next] - to[next - 1]) * (value - from[next - 1]) / (from[next] - from[next - 1]);
  };
  return { spells, gap, scale, start: times[0], end: times.at(-1), x: between(times, places), timeAt: between(places, times) };
}

/** `own` is the chosen connection's series, if it has one. `jump` is told of a click's time. */
function chart(run, own, width, jump) {
  const { width: binWidth, bins } = run.throughput, { left, top, height } = CHART;
  const inner = width - left - CHART.right;
  const axis = timeAxis(run, left, inner), { spells, x } = axis;
  const starts = spells.flatMap(it => Array.from({ length: it.last - it.first }, (_, nth) => it.from + nth * binWidth));
  const rate = bytes => bytes * 8e9 / binWidth;
  const peak = Math.max(1, ...bins.map(([fresh, resent]) => rate(fresh + resent)));
  const step = roundStep(peak / 3);
  const y = value => top + height * (1 - value / (Math.ceil(peak / step) * step));
  const steps = (series, bytes) => spells.map(it => `M${it.left},${y(0)}` + series.slice(it.first, it.last)
    .map((bin, nth) => `V${y(rate(bytes(bin))).toFixed(1)}H${x(it.from + (nth + 1) * binWidth).toFixed(1)}`).join('') + `V${y(0)}`).join('');
  const text = (atX, atY, anchor, words, kind) => svg('text', { x: atX, y: atY, 'text-anchor': anchor, class: kind }, words);

  const parts = [];
  for (let value = 0; y(value) >= top - 1; value += step) {
    parts.push(svg('path', { class: 'grid', d: `M${left},${y(value)}h${inner}` }),
      text(left - 8, y(value) + 4, 'end', value ? rounded(value, RATE_UNITS) : '0'));
  }
  parts.push(svg('path', { class: 'area resent', d: steps(bins, ([fresh, resent]) => fresh + resent) }),
    svg('path', { class: 'area data', d: steps(bins, ([fresh]) => fresh) }),
    own && svg('path', { class: 'own', d: steps(own, ([fresh, resent]) => fresh + resent) }));
  for (const { right } of spells.slice(0, -1)) {
    parts.push(svg('rect', { class: 'idle', x: right, y: top, width: axis.gap, height }),
      svg('path', { class: 'break', d: `M${right + axis.gap / 2 - 4},${y(0) + 5}l4,-10m4,0l-4,10` }));
  }

  let below = top + height + 8;
  const mostLost = Math.max(...bins.map(bin => bin[2]));
  if (mostLost > 0) {
    parts.push(text(left - 8, below + 9, 'end', 'lost'), bins.map(([, , lost], index) => lost > 0 &&
      svg('rect', { class: 'loss', x: x(starts[index]), y: below + 1, width: Math.max(1.5, axis.scale * binWidth),
        height: CHART.losses - 3, opacity: (0.35 + 0.65 * lost / mostLost).toFixed(2) })));
    below += CHART.losses + 2;
  }
  const inView = fault => fault.from <= axis.end && (fault.until ?? Infinity) >= axis.start;
  for (const fault of run.faults.filter(inView).slice(0, CHART.mostFaults)) {
    const from = x(fault.from), length = Math.max(3, x(fault.until ?? Infinity) - from);
    const isLate = from > left + inner * 0.8;
    parts.push(isWindow(fault) && svg('rect', { class: 'shade', x: from, y: top, width: length, height }),
      svg('rect', { class: 'window', x: from, y: below, width: length, height: CHART.fault - 2, rx: 2 }),
      text(from + (isLate ? -5 : 6), below + 11, isLate ? 'end' : 'start', fault.id, 'fault'));
    below += CHART.fault;
  }
  const tick = Math.max(1, roundStep(Math.min(130, inner / 2) / axis.scale));
  let free = 0;
  for (const { from, until } of spells) {
    const ticks = [];
    for (let at = Math.ceil(from / tick) * tick; at <= until; at += tick) ticks.push(at);
    // A spell too short for a round time has its start.
    for (const at of ticks.length ? ticks : [from]) {
      const words = at ? duration(at, ticks.length ? 12 : 4) : '0', half = 3.5 * words.length + 4;
      const middle = Math.min(x(at), width - half);
      if (middle - half < free) continue;
      free = middle + half;
      parts.push(svg('path', { class: 'grid', d: `M${x(at)},${below}v4` }), text(middle, below + 15, 'middle', words));
    }
  }
  if (run.failed_at !== null && run.failed_at >= axis.start) parts.push(svg('path', { class: 'failed', d: `M${x(run.failed_at)},${top - 6}V${below}` }));

  const reading = text(left + inner - 6, top + 12, 'end', '', 'reading');
  const timeAt = event => axis.timeAt(event.clientX - event.currentTarget.getBoundingClientRect().left);
  const read = event => {
    const at = timeAt(event), index = starts.findIndex(from => from <= at && at < from + binWidth), bin = bins[index];
    const next = spells.findIndex(it => it.from > at);
    const idle = next > 0 ? `idle for ${duration(spells[next].from - spells[next - 1].until, 3)}` : '';
    reading.textContent = !bin ? idle : `at ${duration(starts[index], 6)}: ` +
      `${rounded(rate(bin[0]), RATE_UNITS, 3)} new, ${rounded(rate(bin[1]), RATE_UNITS, 3)} resent, ${count(bin[2])} lost`;
  };
  return svg('svg', { width, height: below + CHART.axis, role: 'img', 'aria-label': 'Throughput over time',
    onmousemove: read, onmouseleave: () => reading.textContent = '', onclick: event => jump(timeAt(event)) }, parts, reading);
}
