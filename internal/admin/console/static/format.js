export const count = (number) => Math.round(number).toLocaleString('en-US');
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
export const rate = (perSecond) => (Number.isNaN(perSecond) ? '–' : perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond));
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length).replace(/[\ud800-\udbff]$/, '')}…` : text);

export function bytes(size) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const step = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** step).toFixed(step ? 1 : 0)} ${units[step]}`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor(whole / 3600) % 24} h`;
}

// Times are in UTC, as they are in the commands.
export const time = (moment) => new Date(moment).toISOString().replace('T', ' ').replace('Z', '');
