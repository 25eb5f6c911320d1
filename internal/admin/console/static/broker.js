// The local broker's clients and retained messages.
import { get } from './api.js';
import { html } from './dom.js';
import { bytes, count, plural, shorten, time } from './format.js';
import { payloadCell, topicCell } from './message.js';
import { badge, mono, note, quiet, searchPage, table } from './widgets.js';

const listedRows = 200;
const searchedClients = 10_000;

const clientColumns = [
  ['Client ID', (client) => mono(shorten(client.id, 120)), 'wide'],
  ['State', (client) => (client.connected ? badge('connected', 'good') : badge('away', 'idle'))],
  ['User', (client) => mono(shorten(client.username, 40))],
  ['Connection', (client) => (client.connected
    ? [mono(client.address), quiet(` MQTT ${client.protocol}`)]
    : client.left_at && quiet(`left ${time(client.left_at).slice(0, 19)} UTC`))],
  ['Session', (client) => (client.persistent ? 'persistent' : quiet('clean'))],
  ['Filters', (client) => count(client.subscriptions), 'number'],
  ['In flight', (client) => count(client.in_flight), 'number'],
  ['Queued', (client) => [client.queued > 0 && quiet(`${bytes(client.queued_bytes)} · `), count(client.queued)], 'number'],
];

export function clients(root) {
  return searchPage(root, 'Clients', [['name', 'Client ID or user contains', 'any']], async ({ name }) => {
    const list = await get('clients', { limit: name ? searchedClients : listedRows });
    const shown = list.clients.filter(({ id, username }) => id.includes(name) || username.includes(name)).slice(0, listedRows);
    const unsearched = name && list.total > list.clients.length && `; only the first ${count(searchedClients)} were searched`;
    return [
      shown.length ? table(clientColumns, shown) : note(list.total ? 'No client matches.' : 'No clients.'),
      html('footer', {}, list.total > 0 && quiet(`${count(shown.length)} of ${plural(list.total, 'client')}, longest queue first`, unsearched)),
    ];
  });
}

const retainedColumns = [
  ['Topic', (message) => topicCell(message.topic), 'half'],
  ['Payload', (message) => (message.binary ? quiet('binary') : payloadCell({ text: message.preview })), 'wide'],
  ['Size', (message) => bytes(message.size_bytes), 'number'],
  ['QoS', (message) => message.qos, 'number'],
  ['Arrived (UTC)', (message) => time(message.arrived_at).slice(0, 19)],
];

export function retained(root) {
  return searchPage(root, 'Retained messages', [['filter', 'Topic filter', '# or $SYS/#']], async ({ filter }) => {
    const list = await get('retained', { filter, limit: listedRows });
    return [
      list.total ? table(retainedColumns, list.messages) : note('No retained message matches.'),
      html('footer', {}, list.total > 0 && quiet(`${count(list.messages.length)} of ${plural(list.total, 'message')}`)),
    ];
  });
}
