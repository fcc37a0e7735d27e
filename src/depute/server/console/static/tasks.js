// The live list of tasks.

import { isRefusal, operatorHint, problem } from "./access.js";
import { call, poll, session } from "./api.js";
import { button, counted, empty, fill, h, select } from "./dom.js";
import { STATES, pausedBadge, stateBadge } from "./states.js";

// Kept while other pages are shown.
const filters = { state: "", skill: "", caller: "", contextId: "", limit: "25" };

export function tasksPage(signal) {
  const isOperator = session.actions.includes("stop");
  const [results, total, place] = [h("div"), h("p.muted", "Loading…"), h("span.muted")];
  const newer = button("← Newer", () => turnTo(trail.slice(0, -1)), ".small");
  const older = button("Older →", () => next && turnTo([...trail, next]), ".small");
  const pager = h("div.row.end", { hidden: true }, place, newer, older);
  // The tokens of the pages after the first, up to the one that is shown.
  let trail = [], next, drawn, failure, asked = 0;

  function turnTo(tokens) {
    [trail, next, drawn] = [tokens, "", null];
    load();
  }

  async function load() {
    const number = ++asked;
    const paused = filters.state === "paused";
    const given = { ...filters, state: (!paused && filters.state) || null, paused, limit: Number(filters.limit), pageToken: trail.at(-1) };
    const found = await call("tasks", given, { signal }).catch((error) => ({ error }));
    const text = found.error?.message ?? JSON.stringify([found, given]);
    if (signal.aborted || number !== asked || text === drawn) return;
    [drawn, failure] = [text, found.error];
    const focused = results.contains(document.activeElement) && document.activeElement.href;
    if (trail.length && found.tasks?.length === 0) return turnTo(trail.slice(0, -1));
    next = found.next;
    [newer.disabled, older.disabled, pager.hidden] = [!trail.length, !next, !trail.length && !next];
    fill(place, `Page ${trail.length + 1}`);
    const whose = isOperator ? "of all callers" : "that the agent shows to you";
    fill(total, !found.error && `${counted(found.total, "task")} ${whose}, kept up to date.`);
    fill(results, found.error ? failed(found.error) : table(found.tasks, isOperator));
    [...results.querySelectorAll("a")].find((each) => each.href === focused)?.focus();
  }

  function failed(error) {
    if (filters.contextId || !error.message.startsWith("contextId: Required")) return problem(error, load);
    const useChat = () => ((context.value = filters.contextId = session.contextId), load());
    return empty("Give a context id",
      h("p", "This agent cannot tell its callers apart, so it lists one conversation's tasks at a time."),
      session.contextId && button("Show the chat's tasks", useChat));
  }

  function bound(name, input) {
    input.value = filters[name];
    input.addEventListener("input", () => ((filters[name] = input.value.trim()), turnTo([])));
    return input;
  }
  const typed = (name, label) => bound(name, h("input", { type: "search", placeholder: label, "aria-label": label }));
  const context = typed("contextId", "Context id");
  const skills = session.about.card.skills.map((each) => [each.id, each.id]);

  addEventListener("login", () => turnTo([]), { signal });
  poll(signal, () => isRefusal(failure) || load());
  return h("div.page", h("div.heading", h("div", h("h1", "Tasks"), total)),
    h("div.row.filters", { role: "search" },
      bound("state", select("State", [["", "Any state"], ...STATES, ...(isOperator ? [["paused", "Paused"]] : [])])),
      isOperator && [bound("skill", select("Skill", [["", "Any skill"], ...skills])), typed("caller", "Caller")],
      context,
      bound("limit", select("How many", [[25, "25 rows"], [100, "100 rows"]]))),
    results, pager, operatorHint());
}

function table(tasks, isOperator) {
  if (!tasks.length && Object.entries(filters).some(([name, value]) => value && name !== "limit")) {
    return empty("No task matches", h("p", "A caller or a context must be given in full."));
  }
  if (!tasks.length) return empty("No tasks yet", h("p", "Send a message, and its task will show here."), h("a.button", { href: "#/chat" }, "Open the chat"));
  const row = (task) => h("tr",
    h("td.id", h("a.mono", { href: `#/tasks/${encodeURIComponent(task.id)}`, title: task.id }, h("bdi", task.id))),
    h("td", stateBadge(task.state), task.paused && [" ", pausedBadge()]),
    isOperator && [h("td", task.skill), h("td.wide", task.caller || h("span.muted", "anonymous"), task.tenant && ` (${task.tenant})`)],
    h("td.id.wide.mono.muted", { title: task.contextId }, h("bdi", task.contextId)),
    h("td.wide.muted", task.updated && new Date(task.updated * 1000).toLocaleString()));
  const head = h("tr", h("th", "Task"), h("th", "State"), isOperator && [h("th", "Skill"), h("th.wide", "Caller")], h("th.wide", "Context"), h("th.wide", "Updated"));
  return h("table.tasks", h("thead", head), h("tbody", tasks.map(row)));
}
