// Throughput over time, above the faults' windows.

const CHART = { left: 72, right: 16, top: 10, height: 96, losses: 12, fault: 16, axis: 20, mostFaults: 8 };

/** `own` is the chosen connection's series, if it has one. `jump` is told of a click's time. */
function chart(run, own, width, jump) {
  const { origin, width: binWidth, bins } = run.throughput;
  const busy = bins.length * binWidth;
  // A failure soon after the last packet is in view. One long after would squash the rest.
  const failure = run.failed_at !== null && run.failed_at >= origin && run.failed_at - origin < 3 * busy;
  const span = Math.max(busy, failure ? (run.failed_at - origin) * 1.01 : 0);
  const { left, top, height } = CHART;
  const inner = width - left - CHART.right;
  const x = at => left + inner * Math.min(1, Math.max(0, (at - origin) / span));
  const rate = bytes => bytes * 8e9 / binWidth;
  const peak = Math.max(1, ...bins.map(([fresh, resent]) => rate(fresh + resent)));
  const step = roundStep(peak / 3);
  const y = value => top + height * (1 - value / (Math.ceil(peak / step) * step));
  const edge = index => x(origin + index * binWidth).toFixed(1);
  const steps = (series, bytes) => `M${left},${y(0)}` +
    series.map((bin, index) => `V${y(rate(bytes(bin))).toFixed(1)}H${edge(index + 1)}`).join('') + `V${y(0)}`;
  const text = (atX, atY, anchor, words, kind) => svg('text', { x: atX, y: atY, 'text-anchor': anchor, class: kind }, words);

  const parts = [];
  for (let value = 0; y(value) >= top - 1; value += step) {
    parts.push(svg('path', { class: 'grid', d: `M${left},${y(value)}h${inner}` }),
      text(left - 8, y(value) + 4, 'end', value ? rounded(value, RATE_UNITS) : '0'));
  }
  parts.push(svg('path', { class: 'area resent', d: steps(bins, ([fresh, resent]) => fresh + resent) }),
    svg('path', { class: 'area data', d: steps(bins, ([fresh]) => fresh) }),
    own && svg('path', { class: 'own', d: steps(own, ([fresh, resent]) => fresh + resent) }));

  let below = top + height + 8;
  const mostLost = Math.max(...bins.map(bin => bin[2]));
  if (mostLost > 0) {
    parts.push(text(left - 8, below + 9, 'end', 'lost'), bins.map(([, , lost], index) => lost > 0 &&
      svg('rect', { class: 'loss', x: edge(index), y: below + 1, width: Math.max(1.5, inner * binWidth / span),
        height: CHART.losses - 3, opacity: (0.35 + 0.65 * lost / mostLost).toFixed(2) })));
    below += CHART.losses + 2;
  }
  const inView = fault => fault.from <= origin + span && (fault.until ?? Infinity) >= origin;
  for (const fault of run.faults.filter(inView).slice(0, CHART.mostFaults)) {
    const from = x(fault.from), length = Math.max(3, x(fault.until ?? Infinity) - from);
    const isLate = from > left + inner * 0.8;
    parts.push(isWindow(fault) && svg('rect', { class: 'shade', x: from, y: top, width: length, height }),
      svg('rect', { class: 'window', x: from, y: below, width: length, height: CHART.fault - 2, rx: 2 }),
      text(from + (isLate ? -5 : 6), below + 11, isLate ? 'end' : 'start', fault.id, 'fault'));
    below += CHART.fault;
  }
  const tick = Math.max(1, roundStep(span / Math.max(2, inner / 130)));
  for (let at = Math.ceil(origin / tick) * tick; at <= origin + span; at += tick) {
    parts.push(svg('path', { class: 'grid', d: `M${x(at)},${below}v4` }),
      text(x(at), below + 15, x(at) > width - 40 ? 'end' : 'middle', at ? duration(at, 12) : '0'));
  }
  if (failure) parts.push(svg('path', { class: 'failed', d: `M${x(run.failed_at)},${top - 6}V${below}` }));

  const reading = text(left + inner - 6, top + 12, 'end', '', 'reading');
  const timeAt = event => origin + span * (event.clientX - event.currentTarget.getBoundingClientRect().left - left) / inner;
  const read = event => {
    const index = Math.floor((timeAt(event) - origin) / binWidth), bin = bins[index];
    reading.textContent = !bin ? '' : `at ${duration(origin + index * binWidth, 6)}: ` +
      `${rounded(rate(bin[0]), RATE_UNITS, 3)} new, ${rounded(rate(bin[1]), RATE_UNITS, 3)} resent, ${count(bin[2])} lost`;
  };
  return svg('svg', { width, height: below + CHART.axis, role: 'img', 'aria-label': 'Throughput over time',
    onmousemove: read, onmouseleave: () => reading.textContent = '', onclick: event => jump(timeAt(event)) }, parts, reading);
}
