// A page that is a form above its results. The search lives in the address, so that a reload and Back keep it.
import { stream, Unavailable } from './api.js';
import { html, show } from './dom.js';
import { failure, panel, quiet } from './widgets.js';

// A listing can cost the broker a walk over all it holds, so it is renewed less often than the status.
const refreshMs = 3000;

export const addressOf = (page, values) => {
  const query = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return `#${page}${query && `?${query}`}`;
};
export const currentName = () => location.hash.slice(1).split('?')[0];
const currentValues = () => Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*/, '')));

// trail has the cursors of the pages before this one.
function go(values, trail = []) {
  const address = addressOf(currentName(), values);
  history[address === location.hash ? 'replaceState' : 'pushState']({ trail }, '', address);
}

// formPage calls submitted with the trimmed values, now and for each new search. It returns the place for the results.
export function formPage(root, title, controls, submitted) {
  const content = html('div', {});
  const form = html('form', { class: 'search' }, controls);
  const read = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  for (const [name, value] of Object.entries(currentValues())) {
    const control = form.elements.namedItem(name);
    if (control) control.value = value;
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    go(read());
    submitted(read(), true);
  };
  root.append(panel(title, form, html('div', { id: 'results' }, html('div', { id: 'notice' }), content)));
  queueMicrotask(() => submitted({ ...read(), cursor: currentValues().cursor }, false));
  return content;
}

export const submitButton = (label) => html('button', { class: 'primary' }, label);

// searchPage shows what find returns. That gets the values, with the page's cursor, and { renew, pager }.
// searchPage returns a function that renews the results if they failed for now, or if asked and they are old.
export function searchPage(root, title, fields, find, verb = 'Search') {
  let latest = { busy: true };
  const content = formPage(root, title, [fields, submitButton(verb)], search);

  async function search(values) {
    const mine = (latest = { values, busy: true });
    content.setAttribute('aria-busy', 'true');
    const found = await find(values, { renew: () => search(latest.values), pager: (...rest) => pager(values, ...rest) }).catch((error) => {
      mine.mayPass = error instanceof Unavailable;
      return failure(error);
    });
    if (mine !== latest) return; // a newer search has overtaken this one
    show(content, found);
    content.removeAttribute('aria-busy');
    [mine.busy, mine.doneAt] = [false, performance.now()];
  }

  // Each button is always there and keeps its meaning, so Enter on it goes on in one direction.
  function pager(values, next, [first, back, forward] = ['First', 'Previous', 'Next']) {
    const trail = history.state?.trail ?? [];
    const turn = (label, possible, cursor, newTrail) => html('button', {
      type: 'button', 'aria-disabled': !possible && 'true',
      onclick() {
        if (!possible || latest.values !== values) return;
        go({ ...values, cursor }, newTrail);
        search({ ...values, cursor });
      },
    }, label);
    return html('span', { class: 'pager' }, (next || values.cursor) && [
      turn(first, Boolean(values.cursor), '', []),
      turn(back, trail.length > 0, trail.at(-1), trail.slice(0, -1)),
      turn(forward, Boolean(next), next, [...trail, values.cursor ?? '']),
    ]);
  }

  return (wanted, afterMs = refreshMs) => {
    const due = !latest.busy && !document.hidden && performance.now() - latest.doneAt >= afterMs && (wanted || latest.mayPass);
    if (due) search(latest.values);
    return due;
  };
}

// livePage follows a stream. view is { reset(), take(documents), render() }. It returns a function that resumes a stream that broke.
export function livePage(root, title, path, controls, view, closed) {
  const drawMs = 250;
  let [values, running, problem, begun, drawing] = [null, null, null, false, false];
  const toggle = html('button', { type: 'button', onclick: () => (running ? stop() : start()) });
  const content = formPage(root, title, [controls, submitButton('Watch'), toggle], ({ cursor, ...wanted }) => {
    values = wanted;
    view.reset();
    start();
  });
  closed.addEventListener('abort', stop);

  function stop() {
    running?.abort();
    [running, problem] = [null, null];
    draw();
  }

  function start() {
    running?.abort();
    if (closed.aborted) return;
    const mine = (running = new AbortController());
    [problem, begun] = [null, false];
    stream(path, values, mine.signal, (documents) => {
      begun = true;
      view.take(documents);
      if (!drawing) setTimeout(draw, drawMs);
      drawing = true;
    }).catch((error) => {
      if (running === mine) [running, problem] = [null, error];
      draw();
    });
    draw();
  }

  function draw() {
    drawing = false;
    show(toggle, running ? 'Pause' : 'Resume');
    const state = running ? (begun ? 'Live.' : 'Connecting…') : 'Paused. What happens meanwhile is not shown.';
    show(content, html('div', {}, problem ? failure(problem) : quiet(state)), view.render());
  }

  return () => problem instanceof Unavailable && start();
}
