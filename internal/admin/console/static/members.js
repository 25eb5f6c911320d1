import { count } from './format.js';
import { memberTrouble } from './health.js';
import { badge, mono, panel, quiet, table } from './widgets.js';

function state(member, cluster) {
  const trouble = memberTrouble(member);
  if (!cluster.leader && member.reachable) return badge('reachable', 'idle');
  return [badge(trouble || 'in sync', trouble ? 'warn' : 'good'), trouble && member.behind_entries > 0 && quiet(` ${count(member.behind_entries)} entries behind`)];
}

export const membersPanel = ({ cluster, node_id: self }) => panel(`Cluster ${cluster.name}`, table([
  ['Member', (member) => [member.node_id, member.node_id === self && quiet(' · this one')]],
  ['Address', (member) => mono(member.address), 'wide'],
  ['Role', (member) => badge(member.role, member.role === 'leader' ? 'good' : 'idle')],
  ['State', (member) => state(member, cluster)],
  ['Config', (member) => (member.same_config ? member.version && 'same' : badge(`other ${member.differs.join(', ')}`, 'warn'))],
  ['Version', (member) => member.version],
], cluster.members));
