// The topics that carry messages now, and a way to publish one.
import { post } from './api.js';
import { html } from './dom.js';
import { count, plural, rate, shorten, time } from './format.js';
import { openMessage, payloadCell } from './message.js';
import { addressOf, livePage } from './search.js';
import { act, button, checkbox, choice, field, mono, note, openDialog, quiet, table } from './widgets.js';

const keptTopics = 500;
// Beyond this, the payloads that were seen longest ago keep only their start.
const keptPayloadCharacters = 32 << 20;

const payloadOf = (topic) => ({
  base64: topic.payload_base64, size: topic.payload_bytes, whereWhole: 'The archive has the whole, if it is on.',
});

const open = (topic) => openMessage('Latest message', [
  ['Topic', mono(topic.topic)], topic.from && ['From', mono(topic.from)], ['Seen', `${time(topic.seen).slice(0, 19)} UTC`],
  ['QoS', `${topic.qos}${topic.retain ? ', retained' : ''}`],
], payloadOf(topic), topic.topic);

const columns = [
  ['Topic', (topic) => html('a', { class: 'mono', href: addressOf('trace', { topic: topic.topic }), title: 'Trace it' }, shorten(topic.topic, 120)), 'half'],
  ['Latest payload', (topic) => payloadCell(payloadOf(topic), () => open(topic)), 'wide'],
  ['From', (topic) => topic.from && mono(shorten(topic.from, 40))],
  ['Per second', (topic) => rate(topic.perSecond), 'number'],
  ['Messages', (topic) => [topic.refused > 0 && html('span', { class: 'bad' }, `${count(topic.refused)} refused · `), count(topic.messages)], 'number'],
  ['Seen (UTC)', (topic) => time(topic.seen).slice(11, 19)],
];

function offerPublish() {
  const [topic, payload] = [field('topic', 'Topic', 'plant/line1/temp'), field('payload', 'Payload', '', 'textarea')];
  const [qos, retain] = [choice('qos', 'QoS', ['1', '0', '2']), checkbox('Retain it')];
  openDialog('Publish a message?', [topic, payload, qos, retain, note('It takes the routes like any other, and no ACL applies.')], ['Publish', () => act(async () => {
    const { heard } = await post('publish', { topic: topic.control.value.trim(), payload: payload.control.value, qos: Number(qos.control.value), retain: retain.control.checked });
    return heard ? ['good', 'Published.'] : ['warn', 'Published, but no route takes the topic, and no client subscribes to it.'];
  })]);
}

export function topics(root, _, closed) {
  const known = new Map(); // the one that was seen longest ago first
  let [unlisted, forgotten] = [0, 0];

  function take(report) {
    for (const topic of known.values()) topic.perSecond = 0;
    for (const fresh of report.topics) {
      const { messages = 0, refused = 0 } = known.get(fresh.topic) ?? {};
      known.delete(fresh.topic);
      known.set(fresh.topic, {
        ...fresh, seen: report.time, perSecond: fresh.messages / report.seconds, messages: messages + fresh.messages, refused: refused + fresh.refused,
      });
    }
    unlisted += report.unlisted;
    let held = 0;
    for (const [age, topic] of [...known.values()].reverse().entries()) {
      held += topic.payload_base64.length;
      if (age >= keptTopics) forgotten += Number(known.delete(topic.topic));
      else if (held > keptPayloadCharacters) topic.payload_base64 = btoa(atob(topic.payload_base64.slice(0, 256)));
    }
  }

  return livePage(root, 'Live topics', 'topics', field('topic', 'Topic filter', 'any'), {
    reset() {
      known.clear();
      [unlisted, forgotten] = [0, 0];
    },
    take: (reports) => reports.forEach(take),
    render: () => [
      html('div', {}, known.size ? table(columns, [...known.values()].sort((a, b) => (a.topic < b.topic ? -1 : 1))) : note('No message has come in yet.')),
      html('footer', {}, quiet(known.size > 0 && `${plural(known.size, 'topic')} since this view began`,
        unlisted + forgotten > 0 && '; there are more, so narrow the filter'), button('Publish…', offerPublish)),
    ],
  }, closed);
}
