// The token lives in this tab only, and is sent only in the Authorization header.
const tokenKey = 'holdfast-token';

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;
export const setToken = (token) => sessionStorage.setItem(tokenKey, token.trim());
export const forgetToken = () => sessionStorage.removeItem(tokenKey);

let readOnly = false;
export const isReadOnly = () => readOnly;

export class Unauthorized extends Error {}
// Unavailable is a failure that may pass by itself.
export class Unavailable extends Error {}

async function send(path, options) {
  const token = sessionStorage.getItem(tokenKey) ?? '';
  // A header carries bytes, one for each character.
  const headers = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` };
  let response;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers });
  } catch {
    throw new Unavailable(`Holdfast does not answer.${options.method ? ' Look whether the request took effect.' : ''}`);
  }
  if (response.status === 401) throw new Unauthorized('Holdfast refused that token.');
  readOnly = response.headers.get('Holdfast-Access') === 'read';
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new (response.status >= 502 ? Unavailable : Error)(refusal.error ?? `Holdfast answered with status ${response.status}.`);
}

const json = (response) => response.json().catch(() => { throw new Unavailable('Holdfast does not answer.'); });

// An empty parameter is left out. One that must be sent even so is given in a list.
const withQuery = (path, parameters) =>
  `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== '' && value !== undefined))}`;

export const get = (path, parameters = {}, timeoutSeconds = 40) =>
  send(withQuery(path, parameters), { signal: AbortSignal.timeout(timeoutSeconds * 1000) }).then(json);

export const post = (path, body, signal = AbortSignal.timeout(600_000)) =>
  send(path, { method: 'POST', body: JSON.stringify(body), signal }).then(json);

// stream gives take the documents of each chunk as it comes, and first none, to say that it has begun. It ends with an error.
export async function stream(path, parameters, signal, take) {
  const reader = (await send(withQuery(path, parameters), { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  take([]);
  for (let rest = ''; ;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Unavailable('Holdfast does not answer.');
    const lines = (rest + value).split('\n');
    rest = lines.pop();
    if (lines.length) take(lines.map((line) => JSON.parse(line)));
  }
}
