import { html, show } from './dom.js';

export const mono = (text) => html('span', { class: 'mono' }, text);
export const quiet = (...text) => html('span', { class: 'quiet' }, text);
export const badge = (text, tone) => html('span', { class: `badge ${tone}` }, text);
export const button = (label, onclick, style) => html('button', { type: 'button', class: style, onclick }, label);
export const panel = (title, ...content) => html('section', { class: 'panel' }, html('h2', {}, title), content);
export const note = (...text) => html('p', { class: 'note' }, text);

// prose sets the commands in a message, which stand in backticks, as code.
export const prose = (text) => text.split('`').map((part, i) => (i % 2 ? html('code', {}, part) : part));
export const failure = (error) => html('p', { class: 'note bad', role: 'alert' }, prose(error.message));

// A column is [heading, cell, class]. On a narrow screen each row becomes a card, whose lines have the headings as labels.
export function table(columns, rows) {
  return html('div', { class: 'scroll' }, html('table', {},
    html('thead', {}, html('tr', {}, columns.map(([heading, , style]) => html('th', { class: style }, heading)))),
    html('tbody', {}, rows.map((row) => html('tr', {},
      columns.map(([heading, cell, style]) => html('td', { class: style, 'data-label': heading }, cell(row))))))));
}

// facts lists [name, value] pairs.
export const facts = (pairs) =>
  html('dl', {}, pairs.filter(Boolean).map(([name, value]) => [html('dt', {}, name), html('dd', {}, value)]));

// field is a labelled input. Its element is field.control.
export const field = (name, label, placeholder, tag = 'input') =>
  html('label', {}, label, html(tag, { name, placeholder, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }));
export const choice = (name, label, options) =>
  html('label', { class: 'narrow' }, label, html('select', { name }, options.map((option) => html('option', {}, option))));
export const checkbox = (label) => html('label', { class: 'check' }, html('input', { type: 'checkbox' }), label);

// An action is [label, function, style], and runs only if it is chosen.
export function openDialog(title, content, ...actions) {
  const dialog = document.getElementById('dialog');
  const offered = actions.filter(Boolean).map(([label, run, style = 'primary']) => button(label, () => {
    dialog.close();
    run();
  }, style));
  const leave = button(title.endsWith('?') ? 'Cancel' : 'Close', () => dialog.close());
  leave.autofocus = true;
  dialog.replaceChildren(html('h2', {}, title), html('div', { class: 'content' }, content), html('footer', {}, leave, offered));
  dialog.showModal();
}

// tell says how an action ended, in a corner of the screen however far the page is scrolled. It stays until it is dismissed.
export function tell(tone, ...content) {
  const place = document.getElementById('notice') ?? document.getElementById('view').appendChild(html('div', { id: 'notice' }));
  show(place, html('div', { class: `notice ${tone}`, role: tone === 'bad' ? 'alert' : 'status' },
    html('p', {}, content), button('Dismiss', () => show(place))));
}

// act runs work, which returns the arguments for tell, and reports its failure in the same place.
export async function act(work) {
  tell('idle', 'Working…');
  tell(...await work().catch((error) => ['bad', prose(error.message)]));
}

export const tellFailure = (error) => tell('bad', prose(error.message));
