import { html, show } from './dom.js';

export const mono = (text) => html('span', { class: 'mono' }, text);
export const quiet = (...text) => html('span', { class: 'quiet' }, text);
export const badge = (text, tone) => html('span', { class: `badge ${tone}` }, text);
export const button = (label, onclick, style) => html('button', { type: 'button', class: style, onclick }, label);
export const panel = (title, ...content) => html('section', { class: 'panel' }, html('h2', {}, title), content);
export const note = (...text) => html('p', { class: 'note' }, text);

// prose sets the commands in a message, which stand in backticks, as code.
export const prose = (text) => text.split('`').map((part, i) => (i % 2 ? html('code', {}, part) : part));

// A column is [heading, cell, class].
export function table(columns, rows) {
  return html('div', { class: 'scroll' }, html('table', {},
    html('thead', {}, html('tr', {}, columns.map(([heading, , style]) => html('th', { class: style }, heading)))),
    html('tbody', {}, rows.map((row) => html('tr', {}, columns.map(([, cell, style]) => html('td', { class: style }, cell(row))))))));
}

// facts lists [name, value] pairs.
export const facts = (pairs) =>
  html('dl', {}, pairs.filter(Boolean).map(([name, value]) => [html('dt', {}, name), html('dd', {}, value)]));

// A listing can cost the broker a walk over all it holds, so it is renewed less often than the status.
const refreshMs = 3000;

// searchPage is a form above its results. A field is [name, label, placeholder].
// find gets the values and a function that searches again with some changed, and returns what to show.
// searchPage returns a function that renews the results if they are old.
export function searchPage(root, title, fields, find) {
  const results = html('div', { id: 'results' });
  const inputs = fields.map(([name, label, placeholder]) =>
    html('label', {}, label, html('input', { name, placeholder, autocomplete: 'off', spellcheck: 'false' })));
  const form = html('form', { class: 'search' }, inputs, html('button', { class: 'primary' }, 'Search'));
  let latest = null;

  async function search(values) {
    const mine = (latest = { values, renewAt: Infinity });
    results.setAttribute('aria-busy', 'true');
    const content = await find(values, (changes) => search({ ...values, ...changes }))
      .catch((error) => html('p', { class: 'note bad', role: 'alert' }, prose(error.message)));
    if (mine !== latest) return; // a newer search has overtaken this one
    show(results, content);
    results.removeAttribute('aria-busy');
    mine.renewAt = performance.now() + refreshMs;
  }

  form.onsubmit = (event) => {
    event?.preventDefault();
    search(Object.fromEntries(new FormData(form)));
  };
  root.append(panel(title, form, results));
  form.onsubmit();
  return () => !document.hidden && performance.now() >= latest.renewAt && search(latest.values);
}

// An action is [label, function], and runs only if it is chosen.
export function openDialog(title, content, action) {
  const dialog = document.getElementById('dialog');
  const choose = () => {
    dialog.close();
    action[1]();
  };
  dialog.replaceChildren(html('h2', {}, title), html('div', { class: 'content' }, content), html('footer', {},
    button(action ? 'Cancel' : 'Close', () => dialog.close()), action && button(action[0], choose, 'primary')));
  dialog.showModal();
}
