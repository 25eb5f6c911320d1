// The drawing of upstreams, routes and the local broker. CSS places the boxes;
// the lines between them are drawn afterwards, from where the boxes ended up.
import { html, show, svg } from './dom.js';
import { bytes, count, duration, plural, rate } from './format.js';
import { isStuck, routeTone, sessionTone } from './health.js';
import { deliveryRate, enteringRate } from './rates.js';
import { badge, facts, mono, note, quiet } from './widgets.js';

export const routesInFlow = 10;
const local = 'local';

export function createFlow() {
  const [boxes, lines] = [html('div', { class: 'columns' }), svg('svg', { class: 'lines', 'aria-hidden': 'true' })];
  return {
    element: html('div', { id: 'flow' }, lines, boxes),
    draw(status) {
      const routes = chooseRoutes(status);
      show(boxes,
        column('Upstreams', status.sessions.map(sessionBox), 'No sessions in the config.'),
        column(routes.length < status.routes.length ? `Routes: ${routes.length} of ${count(status.routes.length)}` : 'Routes',
          routes.map(routeBox), 'No routes in the config.'),
        column('This node', [brokerBox(status)]));
      show(lines, drawLines(boxes, routes, status.sessions));
    },
  };
}

// chooseRoutes prefers those that are behind, then the most used, and groups them by session so that few lines cross.
function chooseRoutes({ routes, sessions }) {
  const chosen = new Set(routes.toSorted((a, b) => Boolean(routeTone(b)) - Boolean(routeTone(a)) || b.messages - a.messages).slice(0, routesInFlow));
  const row = (route) => sessions.findIndex(({ name }) => name === (route.from === local ? route.to : route.from));
  return routes.filter((route) => chosen.has(route)).toSorted((a, b) => row(a) - row(b));
}

const column = (title, boxes, empty) =>
  html('div', { class: 'column' }, html('h2', {}, title), html('div', { class: 'boxes' }, boxes.length ? boxes : note(empty)));
const heading = (name, aside) => html('div', { class: 'heading' }, html('strong', {}, name), aside);
const line = (...content) => html('div', { class: 'line' }, content);

function sessionBox(session) {
  const active = (session.filters ?? []).filter((filter) => filter.state === 'active').length;
  return html('div', { class: `box edge-${sessionTone(session)}`, 'data-place': session.name },
    heading(session.name, badge(session.state, sessionTone(session))),
    line(mono(session.url)),
    line(plural(active, 'active filter'), session.lease?.owner && ` · lease: ${session.lease.owner}`));
}

function routeBox(route) {
  const backlog = route.queued > 0 && html('span', { class: isStuck(route) ? 'warn' : '' },
    `${count(route.queued)} queued, ${bytes(route.queued_bytes)}, oldest ${duration(route.oldest_age_seconds)}`);
  const [entering, delivered] = [enteringRate(route), deliveryRate(route)];
  const isUneven = Math.abs(entering - delivered) > 0.2 * Math.max(entering, delivered);
  const remarks = [route.refusing && badge('full, refusing', 'bad'), route.dropping.length > 0 && badge('dropping', 'bad'),
    isUneven && quiet(`${rate(entering)}/s enter`), backlog, route.dropped > 0 && quiet(`${count(route.dropped)} dropped`), route.removed && badge('removed, draining', 'warn')];
  return html('div', { class: `box route ${routeTone(route) && `edge-${routeTone(route)}`}`, 'data-route': route.name },
    heading([route.name, quiet(` ${route.from} → ${route.to}`)], html('span', { class: 'rate' }, rate(delivered), html('small', {}, '/s delivered'))),
    html('div', { class: 'line spread' }, mono(route.filter), html('span', { class: 'remarks' }, remarks)));
}

function brokerBox({ broker }) {
  return html('div', { class: 'box edge-good', 'data-place': local },
    heading('Local broker', badge('serving', 'good')),
    (broker.listeners ?? []).map((address) => line(mono(address))),
    facts([
      ['Clients', count(broker.clients)], ['Subscriptions', count(broker.subscriptions)], ['Retained', count(broker.retained)],
      ['Queued', count(broker.queued)], ['Dropped', count(broker.dropped)],
    ]));
}

// A link joins a route's box to its source (inward) or to its destination.
function linksOf(routes, sessions) {
  const isDown = (place) => place !== local && !['full', 'reconciling', 'verifying'].includes(sessions.find(({ name }) => name === place)?.state);
  return routes.flatMap((route) => [[route.from, true], [route.to, false]].map(([place, inward]) => {
    const moving = (inward ? enteringRate(route) : deliveryRate(route)) > 0;
    const bothOnOneSide = (route.from === local) === (route.to === local);
    return { route, place, inward, shift: bothOnOneSide ? (inward ? -9 : 9) : 0, state: isDown(place) ? 'down' : moving ? 'moving' : 'still' };
  }));
}

function drawLines(boxes, routes, sessions) {
  const frame = boxes.getBoundingClientRect();
  const find = (kind, name) => [...boxes.querySelectorAll(`[data-${kind}]`)].find((box) => box.dataset[kind] === name)?.getBoundingClientRect();
  const point = (box, side, fraction, shift = 0) => ({ x: box[side] - frame.left, y: box.top + box.height * fraction - frame.top + shift });
  const links = linksOf(routes, sessions).filter(({ place }) => find('place', place));
  return links.map((link) => {
    const siblings = links.filter(({ place }) => place === link.place);
    const [placeSide, routeSide] = link.place === local ? ['left', 'right'] : ['right', 'left'];
    const atPlace = point(find('place', link.place), placeSide, (siblings.indexOf(link) + 1) / (siblings.length + 1));
    const atRoute = point(find('route', link.route.name), routeSide, 0.5, link.shift);
    return link.inward ? arrow(atPlace, atRoute, link.state) : arrow(atRoute, atPlace, link.state);
  });
}

function arrow(from, to, state) {
  const headBase = to.x - 9 * Math.sign(to.x - from.x);
  const middle = (from.x + headBase) / 2;
  const d = `M${from.x},${from.y} C${middle},${from.y} ${middle},${to.y} ${headBase},${to.y}`;
  return svg('g', { class: state }, svg('path', { class: 'track', d }), svg('path', { class: 'dots', d }),
    svg('polygon', { points: `${to.x},${to.y} ${headBase},${to.y - 4.5} ${headBase},${to.y + 4.5}` }));
}
