// One task: whose it is, its timeline, its messages and its results.

import { isRefusal, operatorHint, problem } from "./access.js";
import { call, poll, session } from "./api.js";
import { button, facts, fill, folded, h, panel } from "./dom.js";
import { jsonOf } from "./json.js";
import { artifactView, messageView } from "./parts.js";
import { hasEnded, pausedBadge, stateBadge } from "./states.js";
import { renderTimeline } from "./timeline.js";

export function taskPage(signal, taskId) {
  const isOperator = session.actions.includes("stop");
  const [heading, failure, notice, details, timeline] = [h("div.stack"), h("div"), h("div"), h("div.stack"), h("div")];
  const timelinePanel = panel("Timeline", timeline);
  let drawn, failed, revision, isWatching;
  timelinePanel.hidden = true;

  async function load() {
    let found;
    try {
      found = await call("task", { taskId, revision }, { signal });
    } catch (error) {
      if (!signal.aborted && failed !== error.message) fill(failure, problem(error, refresh));
      failed = error.message;
      return error.kind !== "TaskNotFoundError" && !isRefusal(error);
    }
    fill(failure, (failed = null));
    if (found.task) draw(found);
    return !found.settled;
  }

  // Reads the task now, and goes on doing so until nothing more can happen to it.
  async function refresh() {
    if (isWatching) return load();
    isWatching = true;
    await poll(signal, load);
    isWatching = false;
  }

  function draw(found) {
    revision = found.revision;
    timelinePanel.hidden = false;
    renderTimeline(timeline, found.timeline, { onResend: isOperator ? resend : undefined });
    const text = JSON.stringify([found.task, found.pause]);
    if (text !== drawn) {
      drawn = text;
      fill(heading, summary(found, cancel));
      fill(details, contents(found.task));
    }
  }

  async function resend(configId) {
    await call("resend", { taskId, configId });
    refresh();
  }

  async function cancel() {
    try {
      await call(isOperator ? "stop" : "cancel", { taskId });
      fill(notice);
      refresh();
    } catch (error) {
      fill(notice, problem(error));
    }
  }

  addEventListener("login", refresh, { signal });
  refresh();
  return h("div.page", h("div", h("a", { href: "#/tasks" }, "← All tasks")), failure, heading, notice, timelinePanel, operatorHint(), details);
}

function summary({ task, skill, caller, tenant, pause }, cancel) {
  const isOpen = !hasEnded(task.status.state);
  const href = `#/chat/task/${encodeURIComponent(task.id)}`;
  return [
    h("div.heading", h("div.row", h("h1", skill || "Task"), stateBadge(task.status.state), pause && pausedBadge()),
      h("div.row", h("a.button", { href }, "Continue in chat"), isOpen && button("Cancel task", cancel))),
    facts([["Id", h("code", task.id)], ["Context", task.contextId && h("code", task.contextId)], ["Caller", caller], ["Tenant", tenant]]),
    pause && facts([
      ["Why it is paused", pause.reason], ["Call", pause.call], ["Line", pause.line && h("code", pause.line)],
      ["To resume it", pause.code && h("code", `depute store tasks resume ${task.id}`)],
    ]),
  ];
}

function contents(task) {
  const [history, last] = [task.history ?? [], task.status.message];
  const messages = last && !history.some((each) => each.messageId === last.messageId) ? [...history, last] : history;
  const turns = messages.map((each) => h(each.role === "ROLE_USER" ? "div.turn.user" : "div.turn.agent", messageView(each)));
  const artifacts = (task.artifacts ?? []).map((each) => artifactView(each).node);
  return [
    h("div.columns.even",
      panel("Messages", turns.length ? turns : h("p.muted", "The agent has kept no messages.")),
      panel("Artifacts", artifacts.length ? artifacts : h("p.muted", "The task has no artifacts."))),
    folded("The task as JSON", () => jsonOf(task), ".panel"),
  ];
}
