// Elements and figures. Text only ever becomes a text node or the value of an attribute.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) node[name] = value;
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

const count = number => number.toLocaleString('en-US');
const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? '' : 's'}`;

const TIME_UNITS = [[1e9, 's'], [1e6, 'ms'], [1e3, 'µs'], [1, 'ns']];
const RATE_UNITS = [[1e12, 'Tb/s'], [1e9, 'Gb/s'], [1e6, 'Mb/s'], [1e3, 'kb/s'], [1, 'b/s']];
const unitFor = (value, units) => units.find(([size]) => value >= size) ?? units.at(-1);

function rounded(value, units, digits = 4) {
  const [size, name] = unitFor(value, units);
  return `${Number((value / size).toPrecision(digits))} ${name}`;
}

const duration = (nanos, digits) => rounded(nanos, TIME_UNITS, digits);

/** A time in a unit of this size, to the nanosecond, with its decimals in threes. */
function exactTime(nanos, size) {
  const decimals = String(size + nanos % size).slice(1).replace(/(...)(?=.)/g, '$1\u2009');
  return Math.floor(nanos / size) + (decimals && `.${decimals}`);
}

/** The round number from 1, 2 and 5 that is next above `value`. */
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find(factor => factor * power >= value);
}

/** Whether a fault is in force for some of the run, rather than all or none of it. */
const isWindow = fault => fault.from !== fault.until && (fault.from > 0 || fault.until !== null);
