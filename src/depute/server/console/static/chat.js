// The conversation. It lives on while other pages are shown.

import { problem } from "./access.js";
import { call, session } from "./api.js";
import { composer } from "./composer.js";
import { button, empty, fill, followEnd, h, select } from "./dom.js";
import { framesPane } from "./frames.js";
import { messageView } from "./parts.js";
import { hasEnded, isWaiting } from "./states.js";
import { agentTurn } from "./turn.js";

const BINDINGS = { JSONRPC: "JSON-RPC", "HTTP+JSON": "HTTP+JSON", GRPC: "gRPC" };
const log = h("div.log", { role: "log", "aria-label": "Conversation" });
const scroller = h("div.scroller", log);
const toEnd = followEnd(scroller, log);
const frames = framesPane();
const writing = composer(send);
let page, talk;

export function chatPage(signal, kind, id) {
  writing.readCard();
  page ??= layout();
  if (!talk || kind === "task") restart();
  if (kind === "skill") writing.choose(id);
  if (kind === "task") run(newTurn(), "follow", { taskId: id });
  if (kind) history.replaceState(null, "", "#/chat");
  queueMicrotask(writing.focus);
  return page;
}

function layout() {
  const offered = session.about.card.supportedInterfaces
    .filter((each) => Object.hasOwn(BINDINGS, each.protocolBinding))
    .map((each) => [each.protocolBinding, each.protocolVersion.startsWith("0.") ? "0.3" : "1.0"]);
  const choices = new Map(offered.map(([binding, version]) => [`${binding} ${version}`, `${BINDINGS[binding]} ${version}`]));
  const interfaces = select("Interface", [["", "Default interface"], ...choices], () => {
    const [binding, version] = interfaces.value.split(" ");
    Object.assign(session.choices, { binding: binding || null, version });
  });
  const bar = h("div.bar", interfaces, button("New conversation", () => (restart(), writing.focus()), ".quiet.push"));
  return h("div.chat", h("section.talk", bar, scroller, writing.node), frames.node);
}

function restart() {
  talk?.leaving.abort();
  talk = { contextId: "", last: null, shown: new Map(), leaving: new AbortController() };
  frames.clear();
  writing.answering(false);
  const { name, description, skills } = session.about.card;
  const examples = skills.flatMap((skill) => (skill.examples ?? []).slice(0, 2).map((text) =>
    button(text, () => (writing.choose(skill.id, text), writing.focus()), ".example")));
  fill(log, empty(name, h("p", description), h("div.row", examples.slice(0, 6))));
}

const waiting = () => (talk.last?.state && isWaiting(talk.last.state) ? talk.last : null);

function newTurn(before) {
  const turn = agentTurn(talk.shown, { onAnswer: (data) => answer(turn, [{ data }]), onCancel: cancel });
  if (!talk.last) fill(log);
  log.append(...(before ? [before] : []), turn.node);
  talk.last = turn;
  writing.answering(false);
  toEnd();
  return turn;
}

function send(parts, skillId) {
  if (waiting()) answer(waiting(), parts);
  else post({ parts, contextId: talk.contextId, metadata: skillId ? { skillId } : null });
}

function answer(asking, parts) {
  // A stream stays open while its task waits for authorization.
  asking.reading?.abort();
  asking.retire();
  post({ parts, taskId: asking.taskId, contextId: asking.contextId }, asking.questionId);
  writing.focus();
}

function post(fields, questionId) {
  const message = { messageId: newId(), role: "ROLE_USER", ...fields };
  const turn = newTurn(h("div.turn.user", messageView(message)));
  turn.taskId = fields.taskId;
  run(turn, "send", { message, questionId });
}

// `crypto.randomUUID` is only for pages that came over TLS or loopback.
function newId() {
  const digit = (mask) => (crypto.getRandomValues(new Uint8Array(1))[0] & mask).toString(16);
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => digit(15));
}

function take(turn, event) {
  turn.take(event);
  session.contextId = talk.contextId = turn.contextId ?? talk.contextId;
  writing.answering(Boolean(waiting()));
}

async function run(turn, action, given) {
  turn.reading = new AbortController();
  const signal = AbortSignal.any([talk.leaving.signal, turn.reading.signal]);
  try {
    await call(action, given, { signal, onFrame: frames.add, onEvent: (event) => take(turn, event) });
  } catch (error) {
    if (signal.aborted) return;
    if (!turn.state) turn.retire();
    // Once there is a task it is followed: no work is done twice, and an open question shows again.
    report(turn, error, () => (turn.taskId ? run(turn, "follow", { taskId: turn.taskId }) : run(turn, action, given)));
  }
}

async function cancel(turn) {
  const { signal } = talk.leaving;
  try {
    const task = await call("cancel", { taskId: turn.taskId }, { signal, onFrame: frames.add });
    if (hasEnded(task.status.state)) turn.reading.abort();
    take(turn, { Task: task });
    writing.focus();
  } catch (error) {
    if (!signal.aborted) report(turn, error, () => cancel(turn));
  }
}

function report(turn, error, retry) {
  const notice = problem(error, () => (notice.remove(), retry()));
  turn.node.append(notice);
}
