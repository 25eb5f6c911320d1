import { forgetToken, get, hasToken, setToken, Unauthorized } from './api.js';
import { archive } from './archive.js';
import { clients, retained } from './broker.js';
import { deadLetters } from './deadletters.js';
import { html, show } from './dom.js';
import { count, duration } from './format.js';
import { levelTone, problems, whyLive } from './health.js';
import { membersPanel } from './members.js';
import { overview } from './overview.js';
import { record } from './rates.js';
import { badge, quiet } from './widgets.js';

const pollMs = 1000;
const statusTimeoutSeconds = 5;

// open fills the page, and may return a function that takes each new status.
const pages = [
  { hash: '#overview', title: 'Overview', open: overview },
  { hash: '#clients', title: 'Clients', open: clients },
  { hash: '#retained', title: 'Retained', open: retained },
  { hash: '#archive', title: 'Archive', open: archive },
  { hash: '#dead-letters', title: 'Dead letters', open: deadLetters, waiting: (status) => status.dead_letters },
];

const element = (id) => document.getElementById(id);
const currentPage = () => pages.find((page) => page.hash === location.hash) ?? pages[0];

let status = null;
let answeredAt = 0;
let updatePage = null;
let polling = null;

function openPage() {
  element('view').replaceChildren();
  updatePage = currentPage().open(element('view'), status);
  draw();
}

function draw() {
  show(element('tabs'), pages.map((page) => html('a', { href: page.hash, 'aria-current': page === currentPage() && 'page' },
    page.title, page.waiting?.(status) > 0 && badge(count(page.waiting(status)), 'warn'))));
  show(element('identity'), quiet(`${status.version} · up ${duration(status.uptime_seconds)}`),
    html('strong', {}, status.node_id), badge(`level: ${status.level}`, levelTone(status)));
  const open = problems(status).length;
  document.title = `${open ? `(${open}) ` : ''}${status.node_id} · Holdfast`;
  updatePage?.(status);
}

// At level live a status has nothing but the process and its cluster.
function showLive(fresh) {
  [status, updatePage] = [null, null];
  [element('sign-in').hidden, element('console').hidden] = [true, false];
  element('console').classList.remove('stale');
  show(element('tabs'));
  show(element('silence'), whyLive(fresh));
  show(element('identity'), html('strong', {}, fresh.node_id), badge('level: live', 'bad'));
  show(element('view'), html('div', { id: 'members' }, fresh.cluster && membersPanel(fresh)));
  document.title = `(1) ${fresh.node_id} · Holdfast`;
}

function accept(fresh) {
  if (fresh.level === 'live') {
    showLive(fresh);
    return;
  }
  const first = status === null;
  [status, answeredAt] = [fresh, Date.now()];
  record(status);
  element('console').classList.remove('stale');
  show(element('silence'));
  if (first) {
    [element('sign-in').hidden, element('console').hidden] = [true, false];
    openPage();
  } else {
    draw();
  }
}

function showFailure(error) {
  if (error instanceof Unauthorized) {
    signOut(error.message);
  } else if (status === null) {
    askForToken(error.message);
  } else {
    element('console').classList.add('stale');
    document.title = `No answer from ${status.node_id} · Holdfast`;
    show(element('silence'), `${error.message} What you see is ${duration((Date.now() - answeredAt) / 1000)} old. Trying again.`);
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
  [status, polling, updatePage] = [null, null, null];
  element('dialog').close();
  for (const id of ['view', 'dialog', 'identity', 'tabs']) element(id).replaceChildren();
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
  if (takeTokenFromLink()) poll();
  if (status) openPage();
};

if (takeTokenFromLink() || hasToken()) poll();
else askForToken('');
