// The token lives in this tab only, and is sent only in the Authorization header.
const tokenKey = 'holdfast-token';

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;
export const setToken = (token) => sessionStorage.setItem(tokenKey, token.trim());
export const forgetToken = () => sessionStorage.removeItem(tokenKey);

export class Unauthorized extends Error {}

async function call(path, options, timeoutSeconds) {
  const token = sessionStorage.getItem(tokenKey) ?? '';
  // A header carries bytes, one for each character.
  const headers = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` };
  let response;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(timeoutSeconds * 1000) });
  } catch {
    throw new Error('Holdfast does not answer.');
  }
  if (response.status === 401) throw new Unauthorized('Holdfast refused that token.');
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `Holdfast answered with status ${response.status}.`);
}

export function get(path, parameters = {}, timeoutSeconds = 40) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== '' && value !== undefined));
  return call(`${path}?${query}`, {}, timeoutSeconds);
}

export const post = (path, body) => call(path, { method: 'POST', body: JSON.stringify(body) }, 600);
