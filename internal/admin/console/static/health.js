// What in a status document needs a person, and how urgently.
import { bytes, count, duration, plural } from './format.js';

const oldSeconds = 60;

export const sessionTone = ({ state, reason }) => (state === 'terminal' ? 'bad' : (!reason && { full: 'good', standby: 'idle' }[state]) || 'warn');
export const filterTone = (filter) => (filter.problem ? 'warn' : { active: 'good', retired: 'idle' }[filter.state] ?? 'warn');
export const isStuck = (route) => route.queued > 0 && route.oldest_age_seconds >= oldSeconds;
const isLosing = (route) => route.refusing || route.dropping.length > 0;
export const routeTone = (route) => (isLosing(route) ? 'bad' : isStuck(route) ? 'warn' : '');
export const archiveLags = ({ archive }) => archive.last_error !== '' || archive.lag_seconds >= oldSeconds;

export function levelTone(status) {
  if (status.sessions.some((session) => session.state === 'terminal')) return 'bad';
  return status.level === 'full' ? 'good' : 'warn';
}

const sessionProblem = (session) => ['warn', 'bad'].includes(sessionTone(session)) && {
  tone: sessionTone(session),
  title: `Session ${session.name} is ${session.state}${session.reason && `: ${session.reason}`}`,
  advice: session.advice,
};

function backlogProblem(routes) {
  const [worst] = routes.toSorted((a, b) => b.oldest_age_seconds - a.oldest_age_seconds);
  return worst && {
    tone: 'warn',
    title: `Route ${worst.name} has ${plural(worst.queued, 'message')} waiting, the oldest for ${duration(worst.oldest_age_seconds)}`
      + (routes.length > 1 ? `; ${count(routes.length - 1)} more behind` : ''),
    advice: `They wait for ${worst.to}. ${backlogLimits(worst)}See \`runbooks/backlog.md\`.`,
  };
}

function backlogLimits(route) {
  const limits = [
    route.message_ttl_seconds && `Each is dropped at ${duration(route.message_ttl_seconds)} old. `,
    route.max_queued_bytes && `At ${bytes(route.max_queued_bytes)} the route ${{ drop_oldest: 'drops the oldest', drop_newest: 'drops new ones' }[route.overflow] ?? 'refuses new ones'}. `,
  ].filter(Boolean);
  return limits.join('');
}

const dropCauses = {
  overflow: 'Its queue is full: raise `max_queued_bytes`, or mend the link.',
  expired: "They expire before they can be sent: see the route's `message_ttl` and the publisher's message expiry.",
  link_down: 'QoS 0 is not kept while the session is disconnected: set `min_qos: 1` to store it.',
  hop_limit: 'They have crossed `max_hops` bridges.',
};

const routeProblems = (route) => [
  route.refusing && {
    tone: 'bad', title: `Route ${route.name} is full, and is refusing messages: ${count(route.refused)} so far`,
    advice: `It holds ${bytes(route.queued_bytes)} for ${route.to}. What it refuses stays with the sender, or is lost there. See \`runbooks/backlog.md\`.`,
  },
  route.dropping.length > 0 && {
    tone: 'bad', title: `Route ${route.name} is dropping messages: ${route.dropping.map((why) => `${count(route.dropped_by[why])} ${why}`).join(', ')}`,
    advice: [...route.dropping.map((why) => dropCauses[why] ?? ''), 'See `runbooks/dropped-messages.md`.'].join(' '),
  },
];

// Many routes fail together when their link does.
function firstFew(found) {
  const shown = 5;
  return found.length > shown + 1 ? [...found.slice(0, shown), { tone: 'bad', title: `${count(found.length - shown)} more routes refuse or drop messages` }] : found;
}

export const memberTrouble = (member) => (!member.reachable && 'away') || (member.role === 'joining' && 'joining') || (!member.in_sync && 'behind');

const memberProblems = (member) => [
  memberTrouble(member) && {
    tone: 'warn', title: `Member ${member.node_id} is ${memberTrouble(member)}`,
    advice: 'The cluster can spare one member fewer meanwhile. See `runbooks/cluster-member.md`.',
  },
  !member.same_config && {
    tone: 'warn', title: `Member ${member.node_id} has other ${member.differs.join(' and ')}`,
    advice: 'They would apply if it came to lead. Give every member the same files.',
  },
];

// whyLive says why nothing is known of sessions, routes and the log.
export function whyLive({ cluster, phase }) {
  if (!cluster || phase !== 'serving') return `Holdfast is ${phase}.`;
  if (cluster.leader) return `Member ${cluster.leader} is taking over.`;
  return `The cluster has no leader, so nothing is acknowledged. ${cluster.reason ?? ''}`;
}

// problems lists the gravest first.
export function problems(status) {
  const found = [
    ...(status.cluster?.members ?? []).flatMap(memberProblems),
    status.durability.full && {
      tone: 'bad', title: 'The log is full, so new messages are refused',
      advice: 'Free disk space or let a backlog drain. See `runbooks/disk-full.md`.',
    },
    status.memory.full && {
      tone: 'bad', title: 'The memory is full, so new retained topics and persistent sessions are refused', advice: 'See `runbooks/memory.md`.',
    },
    ...status.sessions.map(sessionProblem),
    ...firstFew(status.routes.flatMap(routeProblems).filter(Boolean)),
    status.config.last_error && { tone: 'warn', title: 'The last reload failed; the earlier config still runs', advice: status.config.last_error },
    backlogProblem(status.routes.filter(isStuck)),
    archiveLags(status) && {
      tone: 'warn', title: `The archive is ${plural(status.archive.lag_messages, 'message')} behind`,
      advice: `${status.archive.last_error}\nSee \`runbooks/archive-lag.md\`.`.trim(),
    },
    status.dead_letters > 0 && { tone: 'warn', title: `${plural(status.dead_letters, 'dead letter')} parked`, link: ['#dead-letters', 'Review'] },
    ...status.warnings.map((title) => ({ tone: 'warn', title })),
  ].filter(Boolean);
  return found.toSorted((a, b) => (b.tone === 'bad') - (a.tone === 'bad'));
}
