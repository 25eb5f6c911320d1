import { get, post } from './api.js';
import { html } from './dom.js';
import { count, plural, time } from './format.js';
import { openMessage, payloadCell, topicCell } from './message.js';
import { badge, button, mono, note, openDialog, prose, quiet, searchPage, table } from './widgets.js';

const pageRows = 50;

const payloadOf = (letter) => ({ text: letter.payload, base64: letter.payload_base64, size: letter.payload_bytes });

async function openLetter(listed) {
  const letter = await get(`dead-letters/${encodeURIComponent(listed.id)}`).catch(() => listed);
  openMessage('Dead letter', [
    ['ID', mono(letter.id)], ['Reason', letter.reason], letter.detail && ['Detail', letter.detail],
    ['Route', letter.route ? `${letter.route}: ${letter.from} → ${letter.to}` : `none, from ${letter.from}`],
    ['Topic', mono(letter.topic)], letter.destination_topic && letter.destination_topic !== letter.topic && ['Topic at destination', mono(letter.destination_topic)],
    ['Parked', `${time(letter.parked_at)} UTC`], ['QoS', `${letter.qos}${letter.retain ? ', retained' : ''}`],
    ...(letter.user_properties ?? []).map(([key, value]) => [mono(key), mono(value)]),
  ], payloadOf(letter));
}

const confirmRedrive = (what, go) => openDialog(`Redrive ${what}?`, html('p', {},
  'A letter is removed only once it is queued again. Mend the cause first, or it may be parked again.'), ['Redrive', go]);

// redrive returns a note on what happened.
async function redrive(selection) {
  try {
    const { done, failed, failures } = await post('dead-letters/redrive', selection);
    const stayed = failed > 0 && [` ${count(failed)} stayed:`, failures.map(({ id, error }) => [`\n${id}: `, prose(error)])];
    return html('p', { class: `note ${failed ? 'bad' : 'good'}`, role: 'status' }, `Redrove ${plural(done, 'letter')}.`, stayed);
  } catch (error) {
    return html('p', { class: 'note bad', role: 'alert' }, prose(error.message));
  }
}

// A letter that was on no route has none of its own to go back to.
const columns = (offerRedrive) => [
  ['ID', (letter) => button(letter.id, () => openLetter(letter), 'link mono')],
  ['Parked (UTC)', (letter) => time(letter.parked_at).slice(0, 19)],
  ['Reason', (letter) => badge(letter.reason, 'warn')],
  ['Route', (letter) => letter.route || quiet('none')],
  ['Topic', (letter) => topicCell(letter.topic), 'half'],
  ['Payload', (letter) => payloadCell(payloadOf(letter)), 'wide'],
  ['', (letter) => button('Redrive', () => offerRedrive(`letter ${letter.id}`, { ids: [letter.id], current_routes: !letter.route }))],
];

export function deadLetters(root) {
  searchPage(root, 'Dead letters', [['route', 'Route', 'any'], ['reason', 'Reason', 'any']], async ({ route, reason, after, outcome }, again) => {
    const page = await get('dead-letters', { route, reason, after, limit: pageRows });
    const offerRedrive = (what, selection) => confirmRedrive(what, async () => again({ outcome: await redrive(selection) }));
    const turnTo = (cursor) => () => again({ after: cursor, outcome: null });
    const [what, selection] = route || reason ? ['all that match', { route, reason }] : [`all ${count(page.total)}`, { all: true }];
    return [
      outcome,
      page.letters.length ? table(columns(offerRedrive), page.letters) : note(page.total ? 'No dead letter matches.' : 'No dead letters.'),
      html('footer', {}, page.total > 0 && quiet(`${plural(page.total, 'dead letter')} in all, oldest first`),
        after && button('Oldest', turnTo('')), page.next && button('Newer', turnTo(page.next)),
        page.letters.length > 0 && button(`Redrive ${what}`, () => offerRedrive(what, selection), 'primary')),
    ];
  });
}
