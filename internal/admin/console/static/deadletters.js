import { get, post } from './api.js';
import { html } from './dom.js';
import { count, plural, time } from './format.js';
import { openMessage, payloadCell, payloadOf, propertyFacts, topicCell } from './message.js';
import { searchPage } from './search.js';
import { act, badge, button, checkbox, facts, field, mono, note, openDialog, prose, quiet, table, tellFailure } from './widgets.js';

const pageRows = 50;

const openLetter = ({ id }) => get(`dead-letters/${encodeURIComponent(id)}`).then((letter) => openMessage('Dead letter', [
  ['ID', mono(letter.id)], ['Reason', letter.reason], letter.detail && ['Detail', letter.detail],
  ['Route', letter.route ? `${letter.route}: ${letter.from} → ${letter.to}` : `none, from ${letter.from}`],
  ['Topic', mono(letter.topic)], letter.destination_topic && letter.destination_topic !== letter.topic && ['Topic at destination', mono(letter.destination_topic)],
  ['Parked', `${time(letter.parked_at)} UTC`], ...propertyFacts(letter),
], payloadOf(letter), `letter-${letter.id}`), tellFailure);

const listed = (failures, total) =>
  [failures.map(({ id, error }) => [`\n${id}: `, prose(error)]), total > failures.length && `\nand ${count(total - failures.length)} more`];

async function redrive(request) {
  const { done, failed, failures, parked_again: again = 0, reparked, still_queued: waiting } = await post('dead-letters/redrive', request);
  const left = done - again;
  return [
    failed || again ? 'bad' : waiting ? 'warn' : 'good',
    left > 0 && (waiting
      ? `Queued ${plural(left, 'letter')} again. The destination has not answered for all yet, and may still refuse them.`
      : `Redrove ${plural(left, 'letter')}.`),
    left <= 0 && 'No letter went through.',
    again > 0 && [`\n${count(again)} came back, and ${again === 1 ? 'is' : 'are'} parked again:`, listed(reparked, again)],
    failed > 0 && [`\n${count(failed)} stayed:`, listed(failures, failed)],
  ];
}

// A scope is { what, facts, selection }: the words of the question, and what they select.
function confirmRedrive(scope, renew) {
  const [current, superseded] = [checkbox('Use the routes of the running config, not those that the letters had'),
    checkbox('Also send retained messages that a newer value has replaced, without their retain flag')];
  openDialog(`Redrive ${scope.what}?`, [
    facts(scope.facts), html('p', {}, 'A letter is removed only once it is queued again. Mend the cause first, or it may be parked again.'), current, superseded,
  ], ['Redrive', () => act(() => redrive({ ...scope.selection, current_routes: current.control.checked, superseded: superseded.control.checked })).then(renew)]);
}

const confirmDelete = (scope, renew) => openDialog(`Delete ${scope.what}?`, [facts(scope.facts), html('p', {}, 'A deleted letter is gone for good.')],
  ['Delete', () => act(async () => ['good', `Deleted ${plural((await post('dead-letters/delete', scope.selection)).done, 'letter')}.`]).then(renew), 'danger']);

const scopeOfOne = (letter) => ({
  what: `letter ${letter.id}`, selection: { ids: [letter.id] },
  facts: [['Route', letter.route || 'none'], ['Reason', letter.reason], ['Topic', topicCell(letter.topic)]],
});

// scopeOfAll counts afresh, and leaves out whatever is parked after that.
async function scopeOfAll(route, reason) {
  const { count: total, through } = await get('dead-letters/count', { route, reason });
  return {
    what: `${route || reason ? '' : 'all '}${plural(total, 'letter')}`, selection: { route, reason, through, all: true },
    facts: [['Route', route || 'every route'], ['Reason', reason || 'every reason'], ['Parked', 'until now, on every page. Later ones stay']],
  };
}

const columns = (renew) => [
  ['ID', (letter) => button(letter.id, () => openLetter(letter), 'link mono')],
  ['Parked (UTC)', (letter) => time(letter.parked_at).slice(0, 19)],
  ['Reason', (letter) => badge(letter.reason, 'warn')],
  ['Route', (letter) => letter.route || quiet('none')],
  ['Topic', (letter) => topicCell(letter.topic), 'half'],
  ['Payload', (letter) => payloadCell(payloadOf(letter), () => openLetter(letter)), 'wide'],
  ['', (letter) => [button('Redrive', () => confirmRedrive(scopeOfOne(letter), renew)), ' ', button('Delete', () => confirmDelete(scopeOfOne(letter), renew))]],
];

export function deadLetters(root) {
  let total = null; // as the list last saw it
  const fields = [field('route', 'Route', 'any'), field('reason', 'Reason', 'any')];
  const refresh = searchPage(root, 'Dead letters', fields, async (values, { renew, pager }) => {
    const [route, reason] = [routeNames.find((name) => name.toLowerCase() === values.route.toLowerCase()) ?? values.route, values.reason.toLowerCase()];
    total = null;
    const page = await get('dead-letters', { route, reason, after: values.cursor, limit: pageRows });
    total = page.total;
    const all = route || reason ? 'all that match' : `all ${count(page.total)}`;
    const offer = (confirm) => () => scopeOfAll(route, reason).then((scope) => confirm(scope, renew), tellFailure);
    const empty = !page.total ? 'No dead letters.' : values.cursor ? 'None is left on this page.' : 'No dead letter matches.';
    return [
      html('div', {}, page.letters.length ? table(columns(renew), page.letters) : note(empty)),
      html('footer', {}, quiet(page.total > 0 && `${plural(page.total, 'dead letter')} in all, oldest first`), pager(page.next, ['Oldest', 'Older', 'Newer']),
        page.letters.length > 0 && [button(`Delete ${all}`, offer(confirmDelete)), button(`Redrive ${all}`, offer(confirmRedrive), 'primary')]),
    ];
  });
  let routeNames = [];
  return (status) => {
    routeNames = status.routes.map((route) => route.name);
    // The list follows the tab's count at once. Now and then it also looks for letters that took the place of others.
    return refresh(total !== null && total !== status.dead_letters, 0) || refresh(total > 0, 10_000);
  };
}
