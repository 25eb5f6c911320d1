// How a message is shown, wherever it comes from.
import { html, show } from './dom.js';
import { bytes, shorten, time } from './format.js';
import { button, facts, mono, note, openDialog, quiet } from './widgets.js';

const previewLength = 120;
// A browser takes seconds to lay out more, so that waits for a click.
const shownAtOnce = { Text: 1 << 20, JSON: 1 << 20, Hex: 256 << 10 };

export const topicCell = (topic) => mono(shorten(topic, previewLength));

// A payload is { text } or { base64 }, with the size of the whole if only a part came.
export const payloadOf = (message) => ({ text: message.payload, base64: message.payload_base64, size: message.payload_bytes });

function bytesOf({ text, base64 }) {
  if (base64 === undefined) return new TextEncoder().encode(text);
  const binary = atob(base64);
  const data = new Uint8Array(binary.length);
  for (let i = 0; i < data.length; i++) data[i] = binary.charCodeAt(i);
  return data;
}

// textOf is null for what is not UTF-8. A part may end within a character.
function textOf(data, isPart) {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(data, { stream: isPart });
  } catch {
    return null;
  }
}

const hex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

// payloadCell is a preview that marks what it leaves out, and opens the whole.
export function payloadCell({ text, base64, size }, open) {
  const startLength = 4 * previewLength;
  const start = bytesOf({ text: text?.slice(0, startLength), base64: base64?.slice(0, 4 * startLength) });
  const whole = size ?? (base64 === undefined ? bytesOf({ text }).length : Math.floor(base64.replace(/=+$/, '').length * 3 / 4));
  if (whole === 0) return quiet('empty');
  const isPart = start.length < whole;
  const readable = start.length > 0 ? textOf(start, isPart) : null;
  const isCut = isPart || readable?.length > previewLength;
  const preview = readable === null ? `binary, ${bytes(whole)}` : shorten(readable, previewLength).replace(/…?$/, (mark) => (isCut ? '…' : mark));
  return button(preview, open, `link payload ${readable === null ? 'quiet' : 'mono'}`);
}

function hexDump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) lines.push(`${at.toString(16).padStart(6, '0')}  ${hex(data.subarray(at, at + 16))}`);
  return lines.join('\n');
}

function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// indentJSON moves only white space. Parsing would round long numbers and merge repeated keys.
function indentJSON(text) {
  const deepest = 24;
  const pieces = [];
  let [depth, inString] = [0, false];
  const newLine = () => `\n${'  '.repeat(Math.min(depth, deepest))}`;
  for (const [token] of text.matchAll(/\\.|[^\\"{}[\],:\s]+|\{\s*\}|\[\s*\]|[^]/g)) {
    if (token === '"') inString = !inString;
    if (inString) pieces.push(token);
    else if (token === '{' || token === '[') pieces.push(token, (depth++, newLine()));
    else if (token === '}' || token === ']') pieces.push((depth--, newLine()), token);
    else pieces.push(token === ',' ? `,${newLine()}` : token === ':' ? ': ' : token.trim());
  }
  return pieces.join('');
}

function download(data, name) {
  const href = URL.createObjectURL(new Blob([data], { type: 'application/octet-stream' }));
  html('a', { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function payloadViewer(payload, name) {
  const data = bytesOf(payload);
  const isPart = payload.size > data.length;
  const text = textOf(data, isPart);
  const hasJSON = text !== null && !isPart && isJSON(text);
  const forms = {
    Text: (part) => new TextDecoder('utf-8', { ignoreBOM: true }).decode(part),
    JSON: hasJSON && ((part) => indentJSON(new TextDecoder().decode(part))),
    Hex: hexDump,
  };
  const fileName = `${name.replace(/[^\w-]+/g, '_').slice(-100)}.${hasJSON ? 'json' : text === null ? 'bin' : 'txt'}`;
  const viewer = html('div', { class: 'viewer' });
  function draw(chosen, limit = shownAtOnce[chosen]) {
    show(viewer,
      html('div', { class: 'forms' },
        Object.keys(forms).filter((form) => forms[form]).map((form) =>
          html('button', { type: 'button', 'aria-pressed': String(form === chosen), onclick: () => draw(form) }, form)),
        !isPart && button('Download', () => download(data, fileName))),
      html('div', {}, isPart && note(`Only the first ${bytes(data.length)} came. `, payload.whereWhole),
        data.length > limit && note(`This is the first ${bytes(limit)}. `, button(`Show all ${bytes(data.length)}`, () => draw(chosen, Infinity)))),
      html('pre', {}, forms[chosen](data.subarray(0, limit))));
  }
  draw(text === null ? 'Hex' : 'Text');
  return [facts([['Payload', bytes(payload.size ?? data.length)]]), viewer];
}

// name is for the file of a download.
export const openMessage = (title, pairs, payload, name, ...actions) =>
  openDialog(title, [facts(pairs), payloadViewer(payload, name)], ...actions);

// propertyFacts are for a dead letter or a retained message.
export const propertyFacts = (message) => [
  ['QoS', `${message.qos}${message.retain ? ', retained' : ''}`],
  ['Arrived', `${time(message.arrived_at)} UTC`],
  message.expires_at && ['Expires', `${time(message.expires_at)} UTC`],
  message.content_type && ['Content type', mono(message.content_type)],
  message.response_topic && ['Response topic', mono(message.response_topic)],
  message.correlation_data_base64 && ['Correlation data', mono(hex(bytesOf({ base64: message.correlation_data_base64 })))],
  ...(message.user_properties ?? []).map(([key, value]) => [mono(key), mono(value)]),
];
