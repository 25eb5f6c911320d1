import { html, show, svg } from './dom.js';
import { createFlow, routesInFlow } from './flow.js';
import { bytes, count, duration, plural, rate, sum, time } from './format.js';
import { archiveLags, filterTone, isStuck, problems, sessionTone } from './health.js';
import { membersPanel } from './members.js';
import { currentRate, deliveryRate, enteringRate, rateHistory } from './rates.js';
import { badge, facts, mono, note, panel, prose, quiet, table } from './widgets.js';

const maxListedFilters = 200;

export function overview(root) {
  const [top, details, flow] = [html('div', { class: 'stack' }), html('div', { class: 'stack' }), createFlow()];
  root.append(top, html('section', { class: 'panel' }, flow.element), details);
  return (status) => {
    show(top, html('div', { id: 'problems' }, problems(status).map(problemCard)), tiles(status));
    flow.draw(status);
    show(details, status.cluster && html('div', { id: 'members' }, membersPanel(status)),
      html('div', { id: 'sessions' }, status.sessions.map(sessionPanel)),
      status.routes.length > routesInFlow && routesPanel(status.routes));
  };
}

const problemCard = ({ tone, title, advice, link }) => html('div', { class: `problem ${tone}` },
  html('strong', {}, prose(title)), link && html('a', { href: link[0] }, link[1]), advice && html('p', {}, prose(advice)));

function sparkline(values) {
  const top = Math.max(...values, 1) * 1.25;
  const points = values.map((value, i) => `${(100 * i / Math.max(1, values.length - 1)).toFixed(1)},${(24 - 23 * value / top).toFixed(1)}`);
  return svg('svg', { class: 'spark', viewBox: '0 0 100 25', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    values.length > 1 && [svg('polygon', { points: `0,25 ${points.join(' ')} 100,25` }), svg('polyline', { points: points.join(' ') })]);
}

const tile = (label, value, detail, tone = '') => html('div', { class: 'tile panel' },
  html('h2', {}, label), html('div', { class: `figure ${tone}` }, value), detail);
const rateTile = (label, counter) => tile(label, [rate(currentRate(counter)), html('small', {}, '/s')], sparkline(rateHistory(counter)));

function tiles(status) {
  const { routes, durability, archive, memory } = status;
  const queued = sum(routes, (route) => route.queued);
  const oldest = Math.max(0, ...routes.map((route) => route.oldest_age_seconds));
  return html('div', { id: 'tiles' },
    rateTile('From clients', 'received'),
    rateTile('To clients', 'sent'),
    rateTile('Out of routes', 'routed'),
    tile('Backlog', count(queued), quiet(queued ? `oldest ${duration(oldest)}` : 'nothing waits'), routes.some(isStuck) ? 'warn' : ''),
    durability.enabled
      ? tile('Log', bytes(durability.size_bytes), quiet(`fsync ${durability.fsync_policy}`), durability.full ? 'bad' : '')
      : tile('Log', 'off', quiet('nothing survives a restart')),
    tile('Memory', bytes(memory.used_bytes), quiet(memory.limit_bytes ? `of ${bytes(memory.limit_bytes)}` : 'no limit'), memory.full ? 'bad' : ''),
    archive.enabled
      ? tile('Archive lag', duration(archive.lag_seconds), quiet(`${count(archive.lag_messages)} waiting`), archiveLags(status) ? 'warn' : '')
      : tile('Archive', 'off', quiet('not enabled')));
}

function leaseText(lease) {
  return lease.owner ? [mono(lease.owner), ` · token ${lease.token} · ${duration(lease.remaining_seconds)} left`] : 'no owner';
}

function sessionPanel(session) {
  return panel([html('span', { class: 'name' }, session.name), badge(session.state, sessionTone(session))],
    facts([
      ['URL', mono(session.url)],
      session.url_in_use && session.url_in_use !== session.url && ['Connected to', mono(session.url_in_use)],
      ['Bytes', [`${bytes(session.sent_bytes)} sent, ${bytes(session.received_bytes)} received`,
        session.compression && session.compression !== 'none' && quiet(` · ${session.compression}`)]],
      session.client_id && ['Client ID', [mono(session.client_id), quiet(` · ${session.mode}`)]],
      session.lease && ['Lease', leaseText(session.lease)],
      session.reason && ['Reason', session.reason],
      session.task && ['Working on', session.task],
      session.expires_at && ['Expires upstream', `${time(session.expires_at).slice(0, 19)} UTC`],
    ]),
    filterTable(session.filters ?? []));
}

function filterTable(filters) {
  const isSettled = (filter) => filterTone(filter) !== 'warn';
  const listed = filters.toSorted((a, b) => isSettled(a) - isSettled(b)).slice(0, maxListedFilters);
  return filters.length > 0 && [
    table([
      ['Filter', (filter) => [mono(filter.filter), quiet(filter.problem && ` ${filter.problem}`, filter.unsuback_code && ` UNSUBACK ${filter.unsuback_code}`)], 'wide'],
      ['State', (filter) => badge(filter.state, filterTone(filter))],
    ], listed),
    filters.length > listed.length && note(prose(`\`holdfast status\` lists all ${plural(filters.length, 'filter')}.`)),
  ];
}

const routesPanel = (routes) => panel('All routes', table([
  ['Route', (route) => route.name],
  ['Direction', (route) => `${route.from} → ${route.to}`],
  ['Filter', (route) => mono(route.filter), 'wide'],
  ['Enter /s', (route) => rate(enteringRate(route)), 'number'],
  ['Delivered /s', (route) => rate(deliveryRate(route)), 'number'],
  ['Queued', (route) => count(route.queued), 'number'],
  ['Oldest', (route) => route.queued > 0 && duration(route.oldest_age_seconds), 'number'],
  ['Dropped', (route) => count(route.dropped), 'number'],
], routes));
