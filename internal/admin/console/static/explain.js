import { post } from './api.js';
import { html } from './dom.js';
import { count } from './format.js';
import { searchPage } from './search.js';
import { outcomeBadge } from './trace.js';
import { choice, facts, field, mono, note, quiet, table } from './widgets.js';

const verdictTones = { yes: 'good', partly: 'warn', no: 'bad' };
const verdict = (failure, word) => html('span', { class: verdictTones[word] }, `${failure}: ${word}`);
const survives = ({ survives: s }) => s && [verdict('outage', s.outage), ' · ', verdict('crash', s.crash), ' · ', verdict('power cut', s.power_cut)];
const ahead = ({ queued, survives: kept }) => kept && queued > 0 && quiet(` ${count(queued)} queued ahead of it`);

const routeColumns = [
  ['Route', (route) => [route.name, quiet(` ${route.from} → ${route.to}`)]],
  ['Topic there', (route) => route.topic && [mono(route.topic), quiet(` QoS ${route.qos}`)], 'half'],
  ['Outcome', (route) => [outcomeBadge(route.outcome), ' ', route.detail ?? route.reason, ahead(route)], 'wide'],
  ['Survives', survives],
];

const subscriberColumns = [
  ['Subscriber', (s) => [mono(s.client_id), s.username && quiet(` ${s.username}`)]],
  ['Topic', (s) => [mono(s.topic), quiet(` QoS ${s.qos}`)], 'half'],
  ['Outcome', (s) => [outcomeBadge(s.outcome), ' ', s.detail !== s.outcome && s.detail, s.rule && [' ', html('code', {}, s.rule)], ahead(s)], 'wide'],
  ['Survives', survives],
];

function explanation(answer) {
  const { access, routes, subscribers, other_routes: others = [] } = answer;
  const limits = [...new Set([...routes, ...subscribers].flatMap((way) => way.survives?.limits ?? []))];
  return html('div', { class: 'stack' },
    html('p', { class: `summary ${answer.refusal ? 'bad' : ''}` }, answer.summary),
    access && facts([['Access', [outcomeBadge(access.allowed ? 'allowed' : 'denied'), ' ', html('code', {}, access.rule)]]]),
    answer.refusal && routes.length + subscribers.length > 0 && quiet('If it were accepted:'),
    routes.length > 0 && table(routeColumns, routes),
    others.length > 0 && table([['Route that does not match', (route) => route.name], ['Filter', (route) => mono(route.filter), 'wide']], others),
    subscribers.length > 0 && table(subscriberColumns, subscribers),
    answer.more_subscribers > 0 && quiet(`and ${count(answer.more_subscribers)} more`),
    limits.length > 0 && table([['What limits its survival', (limit) => limit, 'wide']], limits));
}

export function explain(root, status) {
  const refresh = searchPage(root, 'Explain', [
    field('topic', 'Topic', 'plant/line1/temp'), choice('from', 'From', ['local', ...status.sessions.map((session) => session.name)]),
    field('client', 'Client ID', 'any'), field('user', 'User', "that of the client's session"),
    choice('qos', 'QoS', ['1', '0', '2']), choice('retain', 'Retained', ['no', 'yes']),
  ], async ({ topic, from, client, user, qos, retain }) => (topic
    ? explanation(await post('explain', { topic, from, client_id: client, username: user || undefined, qos: Number(qos), retain: retain === 'yes' }))
    : note('Name a topic to see what would become of a message on it. Nothing is sent.')), 'Explain');
  return () => refresh(false);
}
