// How a message is shown, wherever it comes from.
import { html } from './dom.js';
import { bytes, shorten } from './format.js';
import { facts, mono, openDialog, quiet } from './widgets.js';

const previewLength = 120;
const dialogBytes = 32_768;

export const topicCell = (topic) => mono(shorten(topic, previewLength));

// A payload is { text } or { base64 }, with the size of the whole if only a part came.
export function payloadCell({ text, base64, size }) {
  if (base64 !== undefined) return quiet(`binary, ${bytes(size ?? atob(base64).length)}`);
  return text === '' ? quiet('empty') : mono(shorten(text, previewLength));
}

function hexDump(base64) {
  const data = [...atob(base64).slice(0, dialogBytes)];
  return data.map((c, i) => c.charCodeAt(0).toString(16).padStart(2, '0') + (i % 16 === 15 ? '\n' : ' ')).join('');
}

export function openMessage(title, pairs, { text, base64, size }) {
  const held = base64 === undefined ? new TextEncoder().encode(text).length : atob(base64).length;
  const isPart = size > held || held > dialogBytes;
  const shown = base64 === undefined ? text.slice(0, dialogBytes) : hexDump(base64);
  openDialog(title, [facts([...pairs, ['Payload', [bytes(size ?? held), isPart && quiet(' (only the start is shown)')]]]), html('pre', {}, shown)]);
}
