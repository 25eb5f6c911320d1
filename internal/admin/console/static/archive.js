// The archive, by search and by SQL.
import { get, post } from './api.js';
import { html, show } from './dom.js';
import { plural, time } from './format.js';
import { openMessage, payloadCell, topicCell } from './message.js';
import { formPage, searchPage, submitButton } from './search.js';
import { button, failure, field, mono, note, panel, prose, quiet, table } from './widgets.js';

const pageRows = 50;

const payloadOf = (row) => (row.payload_encoding === 'base64' ? { base64: row.payload } : { text: row.payload });

const openRow = (row) => openMessage('Archived message', [
  ['ULID', mono(row.ulid)], ['Time', `${time(row.time)} UTC`], ['Topic', mono(row.topic)],
  ['QoS', `${row.qos}${row.retain ? ', retained' : ''}`],
  ...Object.entries(row.headers).map(([key, values]) => [mono(key), mono([values].flat().join('\n'))]),
], payloadOf(row), row.ulid);

const columns = [
  ['ULID', (row) => button(row.ulid, () => openRow(row), 'link mono')],
  ['Time (UTC)', (row) => time(row.time)],
  ['Topic', (row) => topicCell(row.topic), 'half'],
  ['Payload', (row) => payloadCell(payloadOf(row), () => openRow(row)), 'wide'],
  ['QoS', (row) => row.qos, 'number'],
];

function showOff(root, title) {
  root.append(panel(title, note(prose('The archive is off. Set `archive.enabled: true` and restart to keep every message.'))));
}

export function archive(root, status) {
  if (!status.archive.enabled) return showOff(root, 'Archive');
  const refresh = searchPage(root, 'Archive', [
    field('filter', 'Topic filter', 'plant/+/alarm'), field('prefix', 'ULID or its start', '01ARZ3ND'),
    field('since', 'Since', '15m, 7d or 2026-03-01'), field('until', 'Until', '2026-03-01 14:30'),
  ], async ({ cursor, ...values }, { pager }) => {
    const page = await get('archive', { ...values, before: cursor, limit: pageRows });
    return [
      html('div', {}, page.messages.length ? table(columns, page.messages) : note('No archived message matches.')),
      html('footer', {}, pager(page.next, ['Newest', 'Newer', 'Older'])),
    ];
  });
  return () => refresh(false);
}

function sqlCell(column, value) {
  if (value === null) return quiet('NULL');
  if (typeof value === 'number') return mono(String(value));
  const payload = typeof value === 'string' ? { text: value } : { text: value.text ?? '', base64: value.base64, size: value.bytes };
  return payloadCell(payload, () => openMessage('Value', [['Column', mono(column)]], { ...payload, whereWhole: 'The Archive page opens a whole payload.' }, column));
}

const sqlResult = ({ columns: names, rows, truncated }) => [
  rows.length > 0 && table(names.map((name, i) => [name, (row) => sqlCell(name, row[i])]), rows),
  html('footer', {}, quiet(plural(rows.length, 'row'), truncated && '; more were left out, so narrow the statement')),
];

export function sql(root, status, closed) {
  if (!status.archive.enabled) return showOff(root, 'SQL');
  const statement = field('sql', 'One read-only statement over msg (ulid, topic, payload, retain, qos, headers). Ctrl+Enter runs it',
    'SELECT topic, count(*) FROM msg GROUP BY topic', 'textarea');
  statement.className = 'whole';
  statement.control.onkeydown = (event) => { if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) statement.control.form.requestSubmit(); };
  let running = null;
  const stop = button('Stop', () => running?.abort());
  stop.hidden = true;
  closed.addEventListener('abort', () => running?.abort());
  // A statement in a link waits for Run.
  const content = formPage(root, 'SQL', [statement, submitButton('Run'), stop], async (values, asked) => {
    if (!asked) return;
    running?.abort();
    const mine = (running = new AbortController());
    stop.hidden = false;
    show(content, note('Running…'));
    const result = await post('archive/sql', { sql: values.sql || statement.control.placeholder }, mine.signal)
      .then(sqlResult, (error) => (mine.signal.aborted ? note('Stopped.') : failure(error)));
    if (running !== mine) return;
    [running, stop.hidden] = [null, true];
    show(content, result);
  });
  return undefined;
}
