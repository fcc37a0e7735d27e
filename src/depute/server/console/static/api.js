// Calls the console's backend, which answers with one JSON object to a line.

import { parseExactly } from "./json.js";

// What goes with every action. A caller's credential is kept in memory only.
export const session = { actions: [], maxBody: 0, withholds: false, about: null, contextId: "", choices: {} };
// Each console of an origin has a token of its own.
export const TOKEN_KEY = `token:${location.pathname}`;

// `depute console` prints its token in the address. That one ends with the command, so all tabs
// may share it. It is no cookie, which would go to every port of this machine.
export function takeTokenFromAddress() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  if (/^[!-~]+$/.test(token)) localStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, "", location.pathname + location.hash);
}

// Gives whether there was one.
export function forgetToken() {
  const had = keptToken() !== null;
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  return had;
}

const keptToken = () => localStorage.getItem(TOKEN_KEY) ?? sessionStorage.getItem(TOKEN_KEY);

export class Failure extends Error {
  constructor({ kind, message }) {
    super(message);
    this.kind = kind;
  }
}

// Gives the action's result. Events and frames go to the listeners as they arrive.
export async function call(action, given = {}, { onEvent, onFrame, signal } = {}) {
  let result;
  for await (const line of lines({ action, ...session.choices, ...given }, signal)) {
    if (line.frame) onFrame?.(line.frame);
    else if (line.event) onEvent?.(line.event);
    else if (line.error) throw new Failure(line.error);
    else result = line.result;
  }
  return result;
}

async function* lines(asked, signal) {
  const token = keptToken();
  const headers = { "content-type": "application/json", "x-depute-console": "1" };
  if (token) headers.authorization = `Bearer ${token}`;
  try {
    const body = JSON.stringify(asked);
    const response = await fetch("console/api", { method: "POST", headers, body, signal });
    if (!response.ok) {
      const kind = response.status === 401 ? "Locked" : "Refused";
      throw new Failure({ kind, message: await response.text() });
    }
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let read; !(read = await reader.read()).done; ) {
      const pieces = read.value.split("\n");
      pieces[0] = rest + pieces[0];
      rest = pieces.pop();
      for (const piece of pieces) yield parseExactly(piece);
    }
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new Failure({ kind: "Offline", message: "The console's server does not answer." });
  }
}

// Repeats `work` while the tab is in view, until the signal or until it gives false.
export async function poll(signal, work) {
  while (!signal.aborted) {
    if (!document.hidden && (await work()) === false) return;
    await new Promise((resolve) => setTimeout(resolve, 1500));
  }
}
