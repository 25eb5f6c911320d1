import { get, post } from './api.js';
import { html } from './dom.js';
import { bytes, count, plural, shorten, time } from './format.js';
import { openMessage, payloadCell, payloadOf, propertyFacts } from './message.js';
import { searchPage } from './search.js';
import { act, button, checkbox, facts, field, mono, note, openDialog, quiet, table, tellFailure } from './widgets.js';

const pageRows = 200;

// asOf is from the listing that counted them, so that a newer value stays.
function offerDelete(filter, total, asOf, renew) {
  const localOnly = checkbox('On this broker only: publish nothing, so that the deletion crosses no bridge');
  openDialog(`Delete ${plural(total, 'retained message')}?`, [
    facts([['Matching', mono(filter)]]),
    html('p', {}, 'An empty retained message is published on each topic. Subscribers get it, and routes carry it on, so the value goes upstream too.'),
    localOnly,
  ], ['Delete', () => act(async () => {
    const { deleted, spared } = await post('retained/delete', { filter, as_of: asOf, local_only: localOnly.control.checked });
    return ['good', `Deleted ${plural(deleted, 'retained message')}.`, spared > 0 && ` ${count(spared)} that came later stay.`];
  }).then(renew), 'danger']);
}

const isSystem = (topic) => topic.startsWith('$SYS/');

const columns = (open) => [
  ['Topic', (message) => button(shorten(message.topic, 120), () => open(message), 'link mono'), 'half'],
  ['Payload', (message) => payloadCell({ text: message.preview, size: message.size_bytes }, () => open(message)), 'wide'],
  ['Size', (message) => bytes(message.size_bytes), 'number'],
  ['QoS', (message) => message.qos, 'number'],
  ['Arrived (UTC)', (message) => time(message.arrived_at).slice(0, 19)],
];

export function retained(root) {
  const fields = [field('filter', 'Topic filter', '# or $SYS/#'), field('search', 'Topic contains', 'any')];
  const refresh = searchPage(root, 'Retained messages', fields, async ({ filter, search, cursor }, { renew, pager }) => {
    const list = await get('retained', { filter, search, after: cursor, limit: pageRows });
    const open = ({ topic }) => get('retained/get', { topic }).then((message) => openMessage('Retained message',
      [['Topic', mono(topic)], ...propertyFacts(message)], payloadOf(message), topic,
      !isSystem(topic) && ['Delete', () => offerDelete(topic, 1, list.as_of, renew), '']), tellFailure);
    return [
      html('div', {}, list.messages.length ? table(columns(open), list.messages) : note(list.total ? 'None is left on this page.' : 'No retained message matches.')),
      html('footer', {}, quiet(list.total > 0 && `${count(list.messages.length)} of ${plural(list.total, 'message')}`), pager(list.next),
        list.total > 0 && !search && !isSystem(filter) && button(`Delete all ${count(list.total)}`, () => offerDelete(filter || '#', list.total, list.as_of, renew))),
    ];
  });
  return () => refresh(true);
}
