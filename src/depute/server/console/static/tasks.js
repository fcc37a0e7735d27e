// The live list of tasks.

import { problem } from "./access.js";
import { call, poll, session } from "./api.js";
import { counted, empty, fill, h, select } from "./dom.js";
import { STATES, stateBadge } from "./states.js";

// Kept while other pages are shown.
const filters = { state: "", skill: "", caller: "", contextId: "", limit: "25" };

export function tasksPage(signal) {
  const isOperator = session.actions.includes("stop");
  const [results, total] = [h("div"), h("p.muted", "Loading…")];
  let drawn, asked = 0;

  async function load() {
    const number = ++asked;
    const given = { ...filters, state: filters.state || null, limit: Number(filters.limit) };
    const found = await call("tasks", given, { signal }).catch((error) => ({ error }));
    const text = found.error?.message ?? JSON.stringify([found, given]);
    if (signal.aborted || number !== asked || text === drawn) return;
    drawn = text;
    const focused = results.contains(document.activeElement) && document.activeElement.href;
    const some = found.total > found.tasks?.length ? `The latest ${found.tasks.length} of ` : "";
    const whose = isOperator ? "of all callers" : "that the agent shows to you";
    fill(total, !found.error && `${some}${counted(found.total, "task")} ${whose}, kept up to date.`);
    fill(results, found.error ? problem(found.error, load) : table(found.tasks, isOperator));
    [...results.querySelectorAll("a")].find((each) => each.href === focused)?.focus();
  }

  function bound(name, input) {
    input.value = filters[name];
    input.addEventListener("input", () => ((filters[name] = input.value.trim()), load()));
    return input;
  }
  const typed = (name, label) => bound(name, h("input", { type: "search", placeholder: label, "aria-label": label }));
  const skills = session.about.card.skills.map((each) => [each.id, each.id]);

  poll(signal, load);
  return h("div.page", h("div.heading", h("div", h("h1", "Tasks"), total)),
    h("div.row.filters", { role: "search" },
      bound("state", select("State", [["", "Any state"], ...STATES])),
      isOperator && [bound("skill", select("Skill", [["", "Any skill"], ...skills])), typed("caller", "Caller")],
      typed("contextId", "Context id"),
      bound("limit", select("How many", [[25, "25 rows"], [100, "100 rows"]]))),
    results);
}

function table(tasks, isOperator) {
  if (!tasks.length && Object.entries(filters).some(([name, value]) => value && name !== "limit")) {
    return empty("No task matches", h("p", "A caller or a context must be given in full."));
  }
  if (!tasks.length) return empty("No tasks yet", h("p", "Send a message, and its task will show here."), h("a.button", { href: "#/chat" }, "Open the chat"));
  const row = (task) => h("tr",
    h("td.id", h("a.mono", { href: `#/tasks/${encodeURIComponent(task.id)}`, title: task.id }, h("bdi", task.id))),
    h("td", stateBadge(task.state)),
    isOperator && [h("td", task.skill), h("td.wide", task.caller || h("span.muted", "anonymous"), task.tenant && ` (${task.tenant})`)],
    h("td.id.wide.mono.muted", { title: task.contextId }, h("bdi", task.contextId)),
    h("td.wide.muted", task.updated && new Date(task.updated * 1000).toLocaleString()));
  const head = h("tr", h("th", "Task"), h("th", "State"), isOperator && [h("th", "Skill"), h("th.wide", "Caller")], h("th.wide", "Context"), h("th.wide", "Updated"));
  return h("table.tasks", h("thead", head), h("tbody", tasks.map(row)));
}
