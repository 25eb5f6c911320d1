import { get } from './api.js';
import { html } from './dom.js';
import { time } from './format.js';
import { openMessage, payloadCell, topicCell } from './message.js';
import { button, mono, note, panel, prose, searchPage, table } from './widgets.js';

const pageRows = 50;

const payloadOf = (row) => (row.payload_encoding === 'base64' ? { base64: row.payload } : { text: row.payload });

const openRow = (row) => openMessage('Archived message', [
  ['ULID', mono(row.ulid)], ['Time', `${time(row.time)} UTC`], ['Topic', mono(row.topic)],
  ['QoS', `${row.qos}${row.retain ? ', retained' : ''}`],
  ...Object.entries(row.headers).map(([key, values]) => [mono(key), mono([values].flat().join('\n'))]),
], payloadOf(row));

const columns = [
  ['ULID', (row) => button(row.ulid, () => openRow(row), 'link mono')],
  ['Time (UTC)', (row) => time(row.time)],
  ['Topic', (row) => topicCell(row.topic), 'half'],
  ['Payload', (row) => payloadCell(payloadOf(row)), 'wide'],
  ['QoS', (row) => row.qos, 'number'],
];

export function archive(root, status) {
  if (!status.archive.enabled) {
    root.append(panel('Archive', note(prose('The archive is off. Set `archive.enabled: true` and restart to keep every message.'))));
    return;
  }
  searchPage(root, 'Archive', [
    ['filter', 'Topic filter', 'plant/+/alarm'], ['prefix', 'ULID or its start', '01ARZ3ND'],
    ['since', 'Since', '15m, 7d or 2026-03-01'], ['until', 'Until', '2026-03-01 14:30'],
  ], async (values, again) => {
    const page = await get('archive', { ...values, limit: pageRows });
    return [
      page.messages.length ? table(columns, page.messages) : note('No archived message matches.'),
      html('footer', {}, values.before && button('Newest', () => again({ before: '' })), page.next && button('Older', () => again({ before: page.next }))),
    ];
  });
}
