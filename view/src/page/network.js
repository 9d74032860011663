// The switches: a picture of their links, and queues and flows over time.

const SIZE_UNITS = [[1e9, 'GB'], [1e6, 'MB'], [1e3, 'kB'], [1, 'B']];
const NET = { row: 96, margin: 34, ring: 150, spoke: 80, plot: 150, left: 72, right: 16 };

/** Each node's tier: hosts are at 0, their leaves at 1, and so on up. */
function tiers({ links, leaves }) {
  const tier = new Map(leaves.map(name => [name, 1]));
  links.forEach(({ to_host, ends }) => to_host && tier.set(ends[0], 0));
  for (let level = 1, size = 0; size < tier.size; level++) {
    size = tier.size;
    for (const [from, to] of links.flatMap(({ ends }) => [ends, ends.toReversed()])) {
      // A leaf with no hosts is two steps from the others, as a core is. Its name tells them apart.
      if (tier.get(from) === level && !tier.has(to)) tier.set(to, /^leaf\d+$/.test(to) ? 1 : level + 1);
    }
  }
  links.flatMap(it => it.ends).forEach(name => tier.has(name) || tier.set(name, 1));
  return tier;
}

/** Tiers go in rows, unless links join switches of one tier: those go round a circle. */
function placeNodes(network, width) {
  const tier = tiers(network), places = new Map();
  const inOrder = (a, b) => a.localeCompare(b, 'en', { numeric: true });
  const switches = [...tier.keys()].filter(name => tier.get(name) > 0).sort(inOrder);
  const hostsOf = leaf => network.links.filter(it => it.to_host && it.ends[1] === leaf).map(it => it.ends[0]);
  if (network.links.some(({ ends }) => tier.get(ends[0]) === tier.get(ends[1]))) {
    const middle = NET.ring + NET.spoke + NET.margin, turn = 2 * Math.PI / switches.length;
    const at = (angle, radius) => ({ x: width / 2 + radius * Math.sin(angle), y: middle - radius * Math.cos(angle), room: 64 });
    switches.forEach((name, index) => {
      places.set(name, at(index * turn, NET.ring));
      hostsOf(name).forEach((host, nth, all) => places.set(host,
        { ...at((index + 0.7 * ((nth + 0.5) / all.length - 0.5)) * turn, NET.ring + NET.spoke), room: 150 * turn / all.length }));
    });
    return { places, tier, height: 2 * middle };
  }
  const rows = [switches.flatMap(hostsOf)];
  switches.forEach(name => (rows[tier.get(name)] ??= []).push(name));
  const filled = rows.filter(row => row.length).reverse();
  filled.forEach((row, level) => row.forEach((name, index) => places.set(name,
    { x: width * (index + 0.5) / row.length, y: NET.margin + level * NET.row, room: width / row.length })));
  return { places, tier, height: 2 * NET.margin + (filled.length - 1) * NET.row };
}

function topologyPicture(network, width) {
  const { places, tier, height } = placeNodes(network, width);
  const cable = link => {
    const [a, b] = link.ends.map(name => places.get(name)), load = Math.max(...link.load);
    const way = from => `${link.ends[from]} to ${link.ends[1 - from]}: ${rounded(link.bytes[from], SIZE_UNITS, 3)}, ` +
      `${Math.round(100 * link.load[from])}% load${link.paused_ns[from] ? `, paused for ${duration(link.paused_ns[from], 3)}` : ''}`;
    const isStuck = link.deadlocked_from !== null;
    const kind = isStuck ? 'error' : link.was_down ? 'fault down' : link.paused_ns.some(Boolean) ? 'resent' : load > 0 ? 'data' : 'unused';
    const [from, to] = link.deadlocked_from ? [b, a] : [a, b], angle = Math.atan2(to.y - from.y, to.x - from.x) * 180 / Math.PI;
    return svg('g', { class: `cable ${kind}` }, svg('title', {}, `${way(0)}\n${way(1)}`),
      svg('path', { d: `M${a.x},${a.y}L${b.x},${b.y}`, 'stroke-width': (1 + (isStuck ? 2 : 5 * load)).toFixed(1) }),
      isStuck && svg('polygon', { points: '-8,-7 8,0 -8,7', transform: `translate(${(a.x + b.x) / 2},${(a.y + b.y) / 2}) rotate(${angle})` }));
  };
  const node = ([name, { x, y, room }]) => {
    const wide = 6.5 * name.length + 10, half = wide < room ? wide / 2 : Math.min(4, room / 3);
    return svg('g', { class: tier.get(name) ? 'node switch' : 'node' }, svg('title', {}, name),
      svg('rect', { x: x - half, y: y - 10, width: 2 * half, height: 20, rx: tier.get(name) ? 3 : 10 }),
      wide < room && svg('text', { x, y: y + 4, 'text-anchor': 'middle' }, name));
  };
  return svg('svg', { width, height, class: 'network', role: 'img', 'aria-label': 'Topology' }, network.links.map(cable), [...places].map(node));
}

/** A line for each series. `scale` turns its values into what `units` measure. */
function linePlot(start, { width: binWidth, bins, series, left_out }, label, width, scale, units) {
  const inner = width - NET.left - NET.right, top = 10, bottom = top + NET.plot;
  const peak = Math.max(...series.flatMap(it => it.values)) * scale, [unit] = unitFor(peak, units);
  const step = roundStep(peak / unit / 3) * unit, most = Math.ceil(peak / step) * step, span = bins * binWidth;
  const x = at => (NET.left + inner * at / span).toFixed(1), y = value => (bottom - NET.plot * value / most).toFixed(1);
  const colour = index => `--tone: hsl(${(215 + 137.5 * index) % 360} 65% 50%)`, parts = [];
  for (let value = 0; value <= most; value += step) {
    parts.push(svg('path', { class: 'grid', d: `M${NET.left},${y(value)}h${inner}` }),
      svg('text', { x: NET.left - 8, y: Number(y(value)) + 4, 'text-anchor': 'end' }, value ? rounded(value, units) : '0'));
  }
  const tick = Math.max(1, roundStep(span * 130 / inner));
  for (let at = Math.ceil(start / tick) * tick; at < start + span * 0.97; at += tick) {
    parts.push(svg('text', { x: x(at - start), y: bottom + 15, 'text-anchor': 'middle' }, at ? duration(at, 12) : '0'));
  }
  const line = ({ name, values }, index) => svg('path', { class: 'series', style: colour(index),
    d: `M${x(0)},${y(0)}` + values.map((value, bin) => `V${y(value * scale)}H${x((bin + 1) * binWidth)}`).join('') + (values.length < bins ? `V${y(0)}` : '') },
    svg('title', {}, name));
  return [svg('svg', { width, height: bottom + 22, class: 'network', role: 'img', 'aria-label': label }, parts, series.map(line)),
    html('div', { class: 'keys' }, series.map((it, index) => html('span', { class: 'key', style: colour(index) }, it.name)),
      left_out > 0 && `and ${count(left_out)} smaller`)];
}

/** Gives the sections, and what to do once they are on the page. */
function networkSections({ network }) {
  if (!network) return [];
  const [picture, queues, flows] = [0, 1, 2].map(() => html('div', { class: 'chart' }));
  const key = (kind, words) => html('span', { class: `key ${kind}` }, words);
  const steps = plot => html('span', { class: 'keys' }, `in steps of ${duration(plot.width, 3)}`);
  const draw = () => {
    const width = picture.clientWidth;
    picture.replaceChildren(network.links ? topologyPicture(network, width) : aside('There are too many links to draw.'));
    queues.replaceChildren(...network.queues.series.length
      ? linePlot(network.start, network.queues, 'Queue depth over time', width, 1, SIZE_UNITS) : [aside('No packet had to wait.')]);
    flows.replaceChildren(...network.flows.series.length
      ? linePlot(network.start, network.flows, 'Flow rates over time', width, 8e9 / network.flows.width, RATE_UNITS) : [aside('No payload arrived.')]);
  };
  return [[section(['Topology', html('span', { class: 'keys' }, key('data', 'carried traffic; wider for more load'),
    key('resent', 'paused'), key('fault', 'was down'), key('error', 'deadlock'))], picture),
    section(['Queue depth', steps(network.queues)], queues), section(['Flow rates', steps(network.flows)], flows)],
  () => new ResizeObserver(draw).observe(picture) ?? draw()];
}
