// The local broker's clients.
import { get, isReadOnly, post } from './api.js';
import { html } from './dom.js';
import { bytes, count, duration, plural, shorten, time } from './format.js';
import { addressOf, searchPage } from './search.js';
import { eventBadge, eventDetail } from './trace.js';
import { act, badge, button, facts, field, mono, note, openDialog, quiet, table, tellFailure } from './widgets.js';

const pageRows = 200;

const state = (client) => (client.connected ? badge('connected', 'good') : badge('away', 'idle'));
const connection = (client) => (client.connected
  ? [mono(client.address), quiet(` MQTT ${client.protocol}`)]
  : client.left_at && quiet(`left ${time(client.left_at).slice(0, 19)} UTC`));

const columns = (open) => [
  ['Client ID', (client) => (isReadOnly() ? mono(shorten(client.id, 120)) : button(shorten(client.id, 120), () => open(client), 'link mono')), 'wide'],
  ['State', state],
  ['User', (client) => client.username && mono(shorten(client.username, 40))],
  ['Connection', connection],
  ['Session', (client) => (client.persistent ? 'persistent' : quiet('clean'))],
  ['Filters', (client) => (isReadOnly() ? count(client.subscriptions) : button(count(client.subscriptions), () => open(client), 'link')), 'number'],
  ['In flight', (client) => count(client.in_flight), 'number'],
  ['Queued', (client) => [client.queued > 0 && quiet(`${bytes(client.queued_bytes)} · `), count(client.queued)], 'number'],
];

const filterLine = (filter) => html('div', {}, mono(filter.filter),
  quiet(` QoS ${filter.qos}`, filter.no_local && ', No Local', filter.retain_as_published && ', Retain As Published'));

function sessionFacts(client) {
  const { oldest } = client;
  return [
    ['User', client.username ? mono(client.username) : quiet('none')],
    ['State', [state(client), ' ', connection(client)]],
    ['Session', [client.persistent ? 'persistent' : 'clean', client.expires_at && `, expires ${time(client.expires_at).slice(0, 19)} UTC`]],
    client.will_topic && ['Will', mono(client.will_topic)],
    ['Filters', client.filters.length ? client.filters.map(filterLine) : quiet('none')],
    ['Queue', [`${plural(client.queued, 'message')}, ${bytes(client.queued_bytes)}; ${count(client.in_flight)} in flight`,
      client.connected && `, of at most ${count(client.max_in_flight)}`, client.waiting_qos0 > 0 && `; ${count(client.waiting_qos0)} more wait at QoS 0`]],
    oldest && ['Oldest', [mono(oldest.topic), `, ${bytes(oldest.payload_bytes)}, ${duration(oldest.age_seconds)} old`, oldest.sent && '; sent, and not acknowledged']],
    client.hold_up && ['Held up', html('span', { class: 'warn' }, client.hold_up)],
  ];
}

const eventColumns = [
  ['Latest (UTC)', (event) => time(event.time).slice(0, 19)],
  ['Event', (event) => [eventBadge(event), event.count > 1 && quiet(` ×${count(event.count)}`)]],
  ['Topic', (event) => event.topic && mono(event.topic), 'half'],
  ['Why', (event) => [eventDetail(event), event.address && quiet(` from ${event.address}`)], 'wide'],
];

function actions(client, renew) {
  const name = { id: client.id, username: client.username };
  const queued = plural(client.queued + (client.waiting_qos0 ?? 0), 'queued message');
  const offer = (label, question, effect, request, outcome) => [label, () => openDialog(question, [facts([['Client', mono(client.id)]]), html('p', {}, effect)],
    [label, () => act(async () => ['good', outcome(await post(`clients/${label.toLowerCase()}`, request))]).then(renew), 'danger']), ''];
  return [
    client.connected && offer('Kick', 'Disconnect this client?',
      `Its will is published, and it may connect again. ${client.persistent ? 'Its session stays.' : `Its clean session ends, with ${queued}.`}`,
      name, () => 'Disconnected the client.'),
    offer('Purge', `Discard ${queued}?`, 'They are gone for good. What has been queued since you opened the client stays.',
      { ...name, before: client.queue_end }, (result) => `Discarded ${plural(result.discarded, 'message')}.${result.queued ? ` ${count(result.queued)} stay.` : ''}`),
    offer('Delete', 'End this session?', `It is disconnected, and its filters and its whole queue (${queued} now) are gone for good.`,
      name, (result) => `Deleted the session, and discarded ${plural(result.discarded, 'message')}.`),
  ];
}

function openClient(client, renew) {
  const trace = ['Trace', () => { location.hash = addressOf('trace', { client: client.id }); }, ''];
  openDialog('Client', [
    facts([['Client ID', mono(client.id)], ...(client.has_session ? sessionFacts(client) : [['Session', 'none: it was refused, or its session has ended']])]),
    client.events.length ? table(eventColumns, client.events) : note('No refusal, drop or disconnect is on record.'),
  ], trace, ...(client.has_session ? actions(client, renew) : []));
}

export function clients(root) {
  const refresh = searchPage(root, 'Clients', field('name', 'Client ID or user contains', 'any'), async ({ name, cursor }, { renew, pager }) => {
    const offset = Number(cursor) || 0;
    const list = await get('clients', { search: name, offset, limit: pageRows });
    const open = ({ id, username }) => get('clients/show', { id, username: [username] }).then((client) => openClient(client, renew), tellFailure);
    // A client that was refused has no session to list, but it has a record.
    const record = name && !isReadOnly() && await get('clients/show', { id: name }).catch(() => null);
    const end = offset + list.clients.length;
    return [
      html('div', {}, record && !record.has_session
        && note(mono(name), ' has no session, but Holdfast has seen it. ', button('Show its record', () => openClient(record, renew)))),
      html('div', {}, list.clients.length ? table(columns(open), list.clients) : note(list.total ? 'No client matches.' : 'No clients.')),
      html('footer', {}, quiet(list.clients.length > 0 && `${count(offset + 1)} to ${count(end)} of ${plural(list.matching, 'client')}, longest queue first`),
        pager(end < list.matching && String(end))),
    ];
  });
  return () => refresh(true);
}
