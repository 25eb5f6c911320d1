// Rates come from the counters of successive status documents.
const keptSamples = 60;
const smoothedOver = 3;

let samples = [];

export function record(status) {
  if (status.uptime_seconds < samples.at(-1)?.uptime) samples = []; // a restart resets the counters
  const counters = new Map(status.routes.flatMap((route) => [[`in:${route.name}`, route.messages], [`out:${route.name}`, route.delivered]]));
  counters.set('received', status.broker.received).set('sent', status.broker.sent);
  counters.set('routed', status.routes.reduce((total, route) => total + route.delivered, 0));
  samples = [...samples.slice(1 - keptSamples), { at: performance.now(), uptime: status.uptime_seconds, counters }];
}

function rateAt(counter, index) {
  const [first, last] = [samples[Math.max(0, index - smoothedOver)], samples[index]];
  const perSecond = 1000 * (last.counters.get(counter) - first.counters.get(counter)) / (last.at - first.at);
  return Math.max(perSecond, 0); // NaN while it is not known: with one sample, or for a new route
}

export const currentRate = (counter) => rateAt(counter, samples.length - 1);
export const enteringRate = (route) => currentRate(`in:${route.name}`);
export const deliveryRate = (route) => currentRate(`out:${route.name}`);
export const rateHistory = (counter) => samples.map((_, index) => rateAt(counter, index)).filter((value) => !Number.isNaN(value));
