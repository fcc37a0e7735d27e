// What the agent does between one message of the user's and the next.

import { button, fill, h } from "./dom.js";
import { answerSchema, fieldsOf } from "./form.js";
import { artifactView, messageView } from "./parts.js";
import { questionIn } from "./questions.js";
import { hasEnded, isWaiting, stateBadge } from "./states.js";

// `shown` holds what earlier turns have shown of their tasks, since each snapshot repeats that.
export function agentTurn(shown, { onAnswer, onCancel }) {
  const [body, progress, question, footer] = [h("div.parts"), h("div.muted"), h("div"), h("div.row.status")];
  const turn = { node: h("div.turn.agent", body, progress, question, footer), take, retire };
  const key = (kind, id) => JSON.stringify([turn.taskId, kind, id]);
  fill(footer, h("span.muted", "Sending…"));

  function take(event) {
    const [[kind, value]] = Object.entries(event);
    turn.contextId = value.contextId || turn.contextId;
    if (kind === "Message") {
      body.append(messageView(value));
      if (!turn.taskId) fill(footer);
      return;
    }
    turn.taskId = value.taskId ?? value.id;
    for (const each of value.artifacts ?? []) artifact(each, false);
    if (value.artifact) artifact(value.artifact, value.append);
    if (value.status) status(value.status);
  }

  function artifact(given, isChunk) {
    const had = shown.get(key("artifact", given.artifactId));
    if (had && isChunk) return had.append(given);
    const view = artifactView(given);
    shown.set(key("artifact", given.artifactId), view);
    if (had) had.node.replaceWith(view.node);
    else body.append(view.node);
  }

  function status({ state, message }) {
    const hasChanged = state !== turn.state;
    const isLasting = hasEnded(state) || isWaiting(state);
    turn.state = state;
    fill(progress, !isLasting && message && messageView(message));
    if (isLasting && message && !shown.has(key(state, message.messageId))) {
      shown.set(key(state, message.messageId), true);
      body.append(messageView(message));
    }
    if (isWaiting(state)) turn.questionId = questionIn(message)?.id;
    const schema = isWaiting(state) && answerSchema(message);
    fill(question, schema && answerForm(schema, onAnswer));
    // Never a button, or a stray Enter would say yes.
    if (!document.activeElement.matches("textarea:not(:placeholder-shown)")) question.querySelector("input, select, textarea")?.focus();
    if (!hasChanged) return;
    fill(footer, stateBadge(state),
      h("a", { href: `#/tasks/${encodeURIComponent(turn.taskId)}` }, "Open task"),
      !hasEnded(state) && button("Cancel task", () => onCancel(turn), ".small"));
  }

  function retire() {
    fill(question);
    fill(footer);
    turn.state = null;
  }

  return turn;
}

function answerForm(schema, onAnswer) {
  if (schema.type === "boolean") {
    return h("div.row", button("Yes", () => onAnswer(true), ".primary"), button("No", () => onAnswer(false)));
  }
  const fields = fieldsOf(schema, "Your answer");
  const onsubmit = (event) => {
    event.preventDefault();
    onAnswer(fields.read());
  };
  return h("form.question.stack", { onsubmit, "aria-label": "Answer" }, fields.node, h("div", h("button.primary", "Answer")));
}
