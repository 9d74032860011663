// The page: a run's verdict, its diagrams and its figures.

const runs = JSON.parse(document.getElementById('runs').textContent);

const verdictOf = run => html('span', { class: `verdict ${run.passed ? 'pass' : 'fail'}` }, run.passed ? 'PASS' : 'FAIL');
const section = (title, ...children) => html('section', {}, html('h2', {}, title), children);
const aside = words => html('p', { class: 'aside' }, words);
const more = (run, key, thing) => run.left_out[key] > 0 && aside(`${counted(run.left_out[key], `more ${thing}`)} left out.`);
const times = number => number > 1 ? ` (${count(number)} times)` : '';
const figures = counts => Object.entries(counts).filter(([, value]) => value > 0)
  .map(([name, value]) => `${name.replaceAll('_', ' ').replace('naks', 'NAKs').replace(/rnr|ecn|cnp/, it => it.toUpperCase())} ${count(value)}`).join(' · ');
const table = (heads, rows) => html('table', {}, html('tr', {}, heads.map(head => html('th', {}, head))),
  rows.map(cells => html('tr', {}, cells.map(cell => html('td', {}, cell)))));

function heading(run) {
  const command = html('code', {}, run.replay);
  const copy = event => {
    getSelection().selectAllChildren(command);
    navigator.clipboard?.writeText(run.replay).then(() => event.target.textContent = 'Copied', () => {});
  };
  const facts = [`seed ${run.seed}`, run.simulated_ns !== null && `${duration(run.simulated_ns, 6)} simulated`,
    run.trace_hash && `trace ${run.trace_hash}`, run.fabric && figures(run.fabric),
    findings(run, false).length > 0 && `${counted(findings(run, false).length, 'warning')} below`];
  return html('header', {}, html('h1', {}, verdictOf(run), run.name), aside(facts.filter(Boolean).join(' · ')),
    html('div', { class: 'replay' }, command, html('button', { onclick: copy }, 'Copy')),
    run.not_replayable_because && aside(`It may not replay: ${run.not_replayable_because}.`),
    run.no_stacks_because && aside(`It has no stacks: ${run.no_stacks_because}.`),
    run.unsupported_calls?.length > 0 && aside(`Unsupported calls: ${run.unsupported_calls.join(', ')}.`),
    run.not_checked && aside(`Not checked: ${run.not_checked.join(', ')}.`));
}

/** A stack: its first line, which opens to every frame. */
function stack(what, frames) {
  const text = it => [it.file && it.line ? `${it.file}:${it.line}` : it.binary && `${it.binary}+0x${it.address.toString(16)}`, it.function].filter(Boolean).join(' in ');
  return frames?.length > 0 && html('details', {}, html('summary', {}, html('i', {}, `${what} at `), text(frames.find(it => it.own) ?? frames[0])),
    html('pre', {}, frames.map(text).join('\n')));
}

const finding = it => html('div', { class: `problem ${it.fails ? 'error' : 'warning'}` },
  html('b', {}, `${it.severity} ${it.rule}`), it.host && html('i', {}, ` at ${duration(it.at_ns, 9)}`),
  html('p', {}, it.message + times(it.count)),
  it.on_hardware && html('p', {}, html('i', {}, 'On hardware: '), it.on_hardware),
  it.fix && html('p', {}, html('i', {}, 'Fix: '), it.fix),
  stack('Called', it.stack), it.related?.map(other => stack(other.what[0].toUpperCase() + other.what.slice(1), other.stack)));
const findings = (run, fails) => (run.findings ?? []).filter(it => it.fails === fails).map(finding);

/** Why the run failed. */
const problems = run => html('div', { class: 'problems' },
  run.failures.map(text => html('div', { class: 'problem error' }, text)), more(run, 'failures', 'failure'), findings(run, true));

/** Gives the sections, and what to do once they are on the page. */
function traffic(run) {
  if (!run.diagrams) return [section('Connections', aside('It ran on real devices, whose packets verbsim cannot see.'))];
  if (!run.diagrams.length) return [section('Connections', aside('No packet was sent, and no event was raised.'))];
  const [plot, holder] = [html('div', { class: 'chart' }), html('div', {})];
  const ownKey = html('span', { class: 'key own' }, 'this connection');
  const tabs = run.diagrams.map((diagram, index) => {
    return html('button', { class: `tab ${diagram.health}`, title: diagram.title, onclick: () => open(index) },
      html('b', {}, diagram.title), html('i', {}, figures(diagram.counts) || 'no packets'));
  });
  function open(index) {
    const diagram = run.diagrams[index], view = diagramView(run, diagram);
    tabs.forEach((tab, other) => tab.setAttribute('aria-pressed', other === index));
    holder.replaceChildren(view.element);
    ownKey.hidden = !diagram.bins;
    onresize = () => run.throughput && plot.replaceChildren(chart(run, diagram.bins, plot.clientWidth, view.jump));
    onresize();
    view.open();
  }
  const sections = [
    section('Connections', html('div', { class: 'tabs' }, tabs), more(run, 'diagrams', 'diagram'), holder),
    section(['Throughput', run.throughput && html('span', { class: 'keys' }, html('span', { class: 'key data' }, 'payload sent'),
      html('span', { class: 'key resent' }, 'resent'), ownKey,
      html('span', { class: 'key idle', hidden: run.throughput.spells.length > 1 ? undefined : '' }, 'idle, not to scale'), `in steps of ${duration(run.throughput.width, 3)}; click to go there`)],
      run.throughput ? plot : aside('No payload was sent.'))];
  return [sections, () => open(0)];
}

function details(run) {
  const workload = ({ id, figures: { outcome, finished_ns, cause, status, signal, ...counts } }) =>
    [id, outcome, finished_ns === null ? '' : duration(finished_ns, 6),
      [figures(counts), Number.isInteger(status) && `status ${status}`, signal && `signal ${signal}`, cause].filter(Boolean).join(' · ')];
  const when = ({ from, until }) => from === until ? `at ${duration(from, 6)}`
    : `${from ? duration(from, 6) : 'the start'} to ${until === null ? 'the end' : duration(until, 6)}`;
  const warnings = findings(run, false);
  return [
    warnings.length > 0 && section('Warnings', warnings), more(run, 'findings', 'finding'),
    run.causes?.length > 0 && section(run.causes[0].signal ? 'Crashes, and why requests failed' : 'Why requests failed and packets were dropped',
      table(['First at', 'Cause'], run.causes.map(it => [duration(it.at_ns, 6), [it.message + times(it.count), stack(it.signal ? 'Crashed' : 'Called', it.stack)]])), more(run, 'causes', 'cause')),
    run.refused_calls?.length > 0 && section('Calls that were refused', table(['Last at', 'Host', 'Call', 'Gave', 'Why'],
      run.refused_calls.map(it => [duration(it.at_ns, 6), it.host, it.call, it.errno, [it.message + times(it.count), stack('Called', it.stack)]])), more(run, 'refused_calls', 'call')),
    section('Workloads', table(['Id', 'Outcome', 'Ended', ''], run.workloads.map(workload)), more(run, 'workloads', 'workload')),
    run.faults.length > 0 && section('Faults that fired',
      table(['Id', 'Type', 'In force', 'Hits'], run.faults.map(it => [it.id, it.kind, when(it), count(it.hits)])), more(run, 'faults', 'fault')),
    run.workloads.filter(it => it.output.length).map(it => section(`Last output of ${it.id}`, html('pre', {}, it.output.join('\n'))))];
}

function showRun(index) {
  const run = runs[index], [sections, whenPlaced] = traffic(run), [network, drawNetwork] = networkSections(run);
  const picker = runs.length > 1 && html('nav', {},
    html('select', { 'aria-label': 'Scenario', onchange: event => showRun(event.target.selectedIndex) }, runs.map((it, other) =>
      html('option', { selected: other === index ? '' : undefined }, `${it.passed ? 'PASS' : 'FAIL'}  ${it.name}`))),
    `${runs.filter(it => it.passed).length} of ${runs.length} scenarios passed`);
  document.title = `${run.passed ? 'PASS' : 'FAIL'} ${run.name}`;
  document.getElementById('page').replaceWith(html('main', { id: 'page' }, picker, heading(run), problems(run), network, sections, details(run)));
  whenPlaced?.();
  drawNetwork?.();
}

if (runs.length) showRun(Math.max(0, runs.findIndex(run => !run.passed)));
