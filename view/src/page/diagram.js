// One connection's sequence diagram: a row for each event, in the order that they happened.

/** Where the rails are, in pixels. A pair has its words on the arrows, and a group beside them. */
function layoutOf({ columns, is_pair }) {
  const [first, pitch] = is_pair ? [230, 420] : [36, 64];
  const rails = columns.map((_, index) => first + index * pitch);
  return { is_pair, rails, after: rails.at(-1) + (is_pair ? 14 : 36) };
}

const placed = (kind, left, width, ...children) =>
  html('span', { class: kind, style: `left:${left}px` + (width ? `;width:${width}px` : '') }, ...children);

const wordsOf = row => [html('b', {}, row.label), row.detail && html('i', {}, ` ${row.detail}`)];
const remarkOf = row => row.remark &&
  html('em', { class: row.ends?.some(([, end]) => end === 'lost') ? 'lost' : '' }, row.remark);

function pairPacket(row, { rails, after }) {
  const [left, right] = rails, end = row.ends?.[0]?.[1] ?? 'arrives';
  const length = (right - left) * (end === 'lost' ? 0.93 : 1);
  return [placed(`arrow ${end} ${row.column ? 'leftward' : 'rightward'}`, row.column ? right - length : left, length),
    placed('over', left, right - left, wordsOf(row)), placed('words', after, 0, remarkOf(row))];
}

function groupPacket(row, { rails, after }) {
  const ends = (row.ends ?? []).filter(([column, end]) => column !== row.column || end !== 'arrives');
  const reach = [row.column, ...ends.map(([column]) => column)].map(column => rails[column]);
  const [left, right] = [Math.min(...reach), Math.max(...reach)];
  return [right > left && placed('line', left, right - left), placed('mark sender', rails[row.column]),
    ends.map(([column, end]) => placed(`mark ${end}`, rails[column])),
    placed('words', after, 0, wordsOf(row), remarkOf(row))];
}

function note(row, { is_pair, rails, after }) {
  const words = is_pair && row.column === 0
    ? placed('words before', 0, rails[0] - 14, wordsOf(row)) : placed('words', after, 0, wordsOf(row));
  return [placed('mark event', rails[row.column]), words];
}

function drawing(row, layout) {
  switch (row.shape) {
    case 'packet': return (layout.is_pair ? pairPacket : groupPacket)(row, layout);
    case 'note': return note(row, layout);
    case 'band': return placed('words', layout.rails[0] - 8, 0, html('b', {}, row.label));
    default: return placed('words', layout.rails[0] - 8, 0, `${counted(row.events ?? 1, 'event')} left out`);
  }
}

const isTroubled = row => row.remark || ['nak', 'warning', 'failure', 'fault'].includes(row.tone);

/** Gives the element, and the means to move about in it once it is on the page. */
function diagramView(run, diagram) {
  const { rows, columns } = diagram, layout = layoutOf(diagram);
  const latest = Math.max(1e3, rows.findLast(row => row.shape !== 'band')?.at ?? 0);
  const [size, unit] = unitFor(latest, TIME_UNITS);
  // A timeout comes long after the last event.
  const timeOf = (row, suffix = '') => row.at > 1e3 * latest ? duration(row.at, 6) : exactTime(row.at, size) + suffix;
  const windows = run.faults.filter(isWindow);
  const status = html('div', { class: 'status' });
  let chosen = diagram.focus;

  const elements = rows.map((row, index) => {
    const inForce = windows.filter(fault => fault.from <= row.at && row.at < (fault.until ?? Infinity));
    const pause = index > 0 ? row.at - rows[index - 1].at : 0, isTimed = row.shape !== 'gap';
    return html('div', { class: `row ${row.shape} ${row.tone}${inForce.length ? ' in-window' : ''}`, onclick: () => choose(index) },
      html('span', { class: 'time' }, isTimed && timeOf(row)),
      html('span', { class: 'pause', title: inForce.map(fault => fault.id).join(', ') || undefined },
        isTimed && pause > 0 && `+${duration(pause, 3)}`),
      html('span', { class: 'drawing' }, drawing(row, layout)));
  });
  const head = html('div', { class: 'row head' }, html('span', { class: 'time' }, `time (${unit})`), html('span', { class: 'pause' }),
    html('span', { class: 'drawing' }, columns.map((column, index) => {
      const width = layout.is_pair ? 340 : 62;
      return placed('column', layout.rails[index] - width / 2, width,
        html('b', { title: column.name }, column.name), column.detail && html('i', {}, ` ${column.detail}`));
    })));
  const sheet = html('div', { class: 'sheet' }, layout.rails.map(at => html('span', { class: 'rail', style: `margin-left:${at}px` })), head, elements);
  const scroller = html('div', { class: 'scroller', tabindex: 0 }, sheet);
  const isShown = index => elements[index].offsetParent !== null;

  function choose(index) {
    const row = rows[index];
    if (!row) return;
    elements[chosen].classList.remove('chosen');
    elements[chosen = index].classList.add('chosen');
    const parts = [timeOf(row, ` ${unit}`), `${row.label} ${row.detail ?? ''}`.trim(), row.remark, row.more];
    status.textContent = row.shape === 'gap' ? 'These events are counted, but not kept. --trace writes them all.'
      : parts.filter(Boolean).join('  ·  ');
  }
  function show(index) {
    if (!rows[index]) return;
    choose(index);
    scroller.scrollTop = elements[index].offsetTop - scroller.clientHeight * 0.7;
  }
  /** Moves to the start of the next or the previous spell of trouble. */
  function seek(direction) {
    const starts = index => isTroubled(rows[index]) && !(index > 0 && rows[index - 1].remark && rows[index - 1].remark === rows[index].remark);
    for (let index = chosen + direction; rows[index]; index += direction) {
      if (starts(index) && isShown(index)) return show(index);
    }
  }
  function jump(at) {
    const after = rows.findIndex((row, index) => row.at >= at && isShown(index));
    show(after < 0 ? rows.length - 1 : after - (rows[after - 1]?.shape === 'gap'));
  }
  const toggle = (tone, words) => rows.some(row => row.tone === tone) && html('label', {},
    html('input', { type: 'checkbox', checked: '', onchange: event => {
      sheet.classList.toggle(`without-${tone}`, !event.target.checked);
      jump(rows[chosen].at);
    } }), words);

  const first = rows[diagram.focus]?.tone !== 'failure' ? 'trouble' : run.passed ? 'error' : 'failure';
  const leftOut = rows.reduce((sum, row) => sum + (row.shape === 'gap' ? row.events ?? 1 : 0), 0);
  const element = html('div', { class: 'diagram' },
    html('div', { class: 'tools' },
      rows.some(isTroubled) && [
        html('button', { onclick: () => show(diagram.focus) }, `First ${first}`),
        html('button', { onclick: () => seek(-1) }, '↑ Previous trouble'), html('button', { onclick: () => seek(1) }, '↓ Next trouble')],
      toggle('ack', 'ACKs'), toggle('completion', 'Completions'), toggle('timing', 'Timing'),
      html('span', { class: 'aside' }, leftOut > 0 && `${counted(leftOut, 'event')} left out`)),
    scroller, status);
  return { element, jump, open: () => show(diagram.focus) };
}
