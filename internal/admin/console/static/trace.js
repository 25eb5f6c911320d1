import { html } from './dom.js';
import { bytes, count, shorten, time } from './format.js';
import { topicCell } from './message.js';
import { livePage } from './search.js';
import { badge, field, mono, note, quiet, table } from './widgets.js';

const keptEvents = 300;

const tones = {
  denied: 'bad', refused: 'bad', dropped: 'bad', parked: 'warn', unrouted: 'warn', skipped: 'warn', acknowledged: 'good', sent: 'good', routed: 'good', queued: 'good',
};
export const outcomeBadge = (outcome) => badge(outcome, tones[outcome] ?? 'idle');
export const eventBadge = ({ event }) => outcomeBadge(event);
export const eventDetail = ({ reason, detail, rule }) =>
  [reason && [html('strong', {}, reason), ' '], shorten(detail ?? '', 400), rule && [' ', html('code', {}, rule)]];

const columns = [
  ['Time (UTC)', (event) => time(event.time).slice(11)],
  ['Event', (event) => [eventBadge(event), event.count > 0 && quiet(` ×${count(event.count)}`)]],
  ['Topic', (event) => [(event.topic || event.filter) && topicCell(event.topic || event.filter),
    event.destination_topic && event.destination_topic !== event.topic && [quiet(' → '), topicCell(event.destination_topic)]], 'half'],
  ['Who', (event) => (event.route ? [quiet('route '), event.route] : [(event.client_id || event.session) && mono(shorten(event.client_id ?? event.session, 40)),
    event.username && quiet(` ${shorten(event.username, 40)}`)])],
  ['Detail', (event) => [event.qos !== undefined && quiet(`QoS ${event.qos} `), event.retain && quiet('· retained '),
    event.payload_bytes !== undefined && quiet(`· ${bytes(event.payload_bytes)} `), eventDetail(event), event.address && quiet(` ${event.address}`)], 'wide'],
];

export function trace(root, _, closed) {
  let [events, seen, skipped] = [[], 0, 0];
  return livePage(root, 'Trace', 'trace', [field('client', 'Client ID or session', 'any'), field('topic', 'Topic filter', 'any')], {
    reset() { [events, seen, skipped] = [[], 0, 0]; },
    take(fresh) {
      for (const event of fresh) {
        if (event.event === 'skipped') skipped += event.count;
        else seen++;
      }
      events = events.concat(fresh).slice(-keptEvents);
    },
    render: () => [
      html('div', {}, events.length ? table(columns, events.toReversed()) : note('Nothing has happened yet.')),
      html('footer', {}, quiet(seen > 0 && `The latest ${count(Math.min(seen, keptEvents))} of ${count(seen)} events, newest first`,
        skipped > 0 && `; ${count(skipped)} more were skipped`)),
    ],
  }, closed);
}
