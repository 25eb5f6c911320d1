import { forgetToken, get, hasToken, isReadOnly, setToken, Unauthorized } from './api.js';
import { archive, sql } from './archive.js';
import { clients } from './clients.js';
import { deadLetters } from './deadletters.js';
import { html, show } from './dom.js';
import { explain } from './explain.js';
import { count, duration } from './format.js';
import { levelTone, problems, whyLive } from './health.js';
import { membersPanel } from './members.js';
import { overview } from './overview.js';
import { record } from './rates.js';
import { retained } from './retained.js';
import { currentName } from './search.js';
import { topics } from './topics.js';
import { trace } from './trace.js';
import { badge, note, quiet } from './widgets.js';

const pollMs = 1000;
const statusTimeoutSeconds = 5;

// open fills the page. It also gets a signal for when the page is left, and may return a function that takes each new status.
const pages = [
  { name: 'overview', title: 'Overview', open: overview, readable: true },
  { name: 'clients', title: 'Clients', open: clients, readable: true },
  { name: 'topics', title: 'Topics', open: topics },
  { name: 'trace', title: 'Trace', open: trace },
  { name: 'explain', title: 'Explain', open: explain },
  { name: 'retained', title: 'Retained', open: retained },
  { name: 'archive', title: 'Archive', open: archive, needs: (status) => status.archive.enabled },
  { name: 'sql', title: 'SQL', open: sql, needs: (status) => status.archive.enabled },
  { name: 'dead-letters', title: 'Dead letters', open: deadLetters, waiting: (status) => status.dead_letters },
];

const element = (id) => document.getElementById(id);
const allowedPages = () => pages.filter((page) => page.readable || !isReadOnly());
const currentPage = () => allowedPages().find((page) => page.name === currentName()) ?? pages[0];

// status is the last complete one, if the view is built on any. isFresh says whether it still holds.
let status = null;
let isFresh = false;
let nodeID = null; // set while signed in
let answeredAt = 0;
let updatePage = null;
let leavePage = new AbortController();
let polling = null;

function closePage() {
  leavePage.abort();
  [leavePage, updatePage] = [new AbortController(), null];
  element('view').replaceChildren();
}

function openPage() {
  closePage();
  updatePage = currentPage().open(element('view'), status, leavePage.signal);
  draw();
}

function draw() {
  show(element('tabs'), allowedPages().map((page) => html('a', { href: `#${page.name}`, 'aria-current': page === currentPage() && 'page' },
    page.title, isFresh && page.waiting?.(status) > 0 && badge(count(page.waiting(status)), 'warn'))));
  updatePage?.(status);
  if (!isFresh) return;
  show(element('identity'), quiet(`${status.version} · up ${duration(status.uptime_seconds)}`),
    html('strong', {}, status.node_id), badge(`level: ${status.level}`, levelTone(status)), isReadOnly() && badge('read token', 'idle'));
  const open = problems(status).length;
  document.title = `${open ? `(${open}) ` : ''}${status.node_id} · Holdfast`;
}

// showUnknown says why the present state is not known. Figures that stay on the page turn grey, and give their age.
function showUnknown(why, state) {
  isFresh = false;
  element('console').classList.toggle('stale', status !== null);
  show(element('silence'), why, status && ` What you see is ${duration((Date.now() - answeredAt) / 1000)} old.`);
  show(element('identity'), html('strong', {}, nodeID), badge(state, 'bad'));
  document.title = `(${state}) ${nodeID} · Holdfast`;
}

// At level live a status has nothing but the process and its cluster.
function showLive(fresh) {
  if (fresh.cluster || status === null) {
    status = null;
    closePage();
    show(element('tabs'));
    show(element('view'), fresh.cluster ? html('div', { id: 'members' }, membersPanel(fresh)) : note('Sessions, routes and the log are not known meanwhile.'));
  }
  showUnknown(whyLive(fresh), 'level: live');
}

function accept(fresh) {
  [element('sign-in').hidden, element('console').hidden, nodeID] = [true, false, fresh.node_id];
  if (fresh.level === 'live') {
    showLive(fresh);
    return;
  }
  const { needs } = currentPage();
  const isNew = status === null || needs?.(status) !== needs?.(fresh);
  [status, isFresh, answeredAt] = [fresh, true, Date.now()];
  record(status);
  element('console').classList.remove('stale');
  show(element('silence'));
  if (isNew) openPage();
  else draw();
}

function showFailure(error) {
  if (error instanceof Unauthorized) {
    signOut(error.message);
  } else if (nodeID === null) {
    askForToken(error.message);
  } else {
    if (status === null) closePage();
    showUnknown(`${error.message} Trying again.`, 'no answer');
  }
}

async function poll() {
  const mine = (polling = {});
  while (polling === mine) {
    await get('status', {}, statusTimeoutSeconds).then(
      (fresh) => polling === mine && accept(fresh),
      (error) => polling === mine && showFailure(error));
    await new Promise((resolve) => { setTimeout(resolve, pollMs); });
  }
}

function askForToken(problem) {
  [element('sign-in').hidden, element('console').hidden] = [false, true];
  show(element('sign-in-problem'), problem);
  element('token').focus();
}

function signOut(problem) {
  forgetToken();
  closePage();
  [status, polling, nodeID] = [null, null, null];
  element('dialog').close();
  for (const id of ['dialog', 'identity', 'tabs', 'silence']) element(id).replaceChildren();
  document.title = 'Holdfast';
  askForToken(problem);
}

// A fragment never reaches a server or its logs. It leaves the address bar at once.
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B')).get('token');
  if (token !== null) {
    setToken(token);
    history.replaceState(null, '', location.pathname);
  }
  return token !== null;
}

element('sign-in').onsubmit = (event) => {
  event.preventDefault();
  setToken(element('token').value);
  element('token').value = '';
  poll();
};
element('sign-out').onclick = () => signOut('');
window.onresize = () => status && draw();
window.onhashchange = () => {
  element('dialog').close();
  if (takeTokenFromLink()) poll();
  if (status) openPage();
};

if (takeTokenFromLink() || hasToken()) poll();
else askForToken('');
