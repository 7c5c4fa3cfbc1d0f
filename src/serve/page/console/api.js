// Calls the server as the member of staff who has signed in.

export const staff = {
  get name() { return localStorage.staffName; },
  get token() { return sessionStorage.staffToken; },
};

// Parses JSON, and keeps every digit of a whole number that is too large for JavaScript.
export function parseJson(text) {
  const isTooLarge = value => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isTooLarge(value) && context ? JSON.rawJSON(context.source) : value));
}

// Returns the text of a response. A failure's `status` is the server's, if it answered.
export async function request(path, body) {
  const options = { headers: { authorization: `Bearer ${staff.token}` } };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });

  const response = await fetch(`v1/${path}`, options).catch(() => null);
  if (!response) throw new Error("The server cannot be reached.");
  if (response.ok) return response.text();

  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `The server answered with ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function api(path, body) {
  return parseJson(await request(path, body));
}

// Returns a URL's query, without the parameters that are empty.
export function query(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
}
