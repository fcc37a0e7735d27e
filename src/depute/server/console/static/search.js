// Finds agents in the registry.

import { problem } from "./access.js";
import { call, session } from "./api.js";
import { badge, chips, copier, empty, facts, fill, folded, h, link } from "./dom.js";
import { jsonOf } from "./json.js";

const results = h("div.stack", { "aria-live": "polite" },
  empty("Find an agent", h("p", "Say what you need in your own words, such as “book a flight”.")));
const input = (name, label, more) => h("input", { name, type: "search", placeholder: label, "aria-label": label, ...more });
const text = input("text", "What do you need done?", { required: true });
const form = h("form.row.query", { role: "search", onsubmit: (event) => (event.preventDefault(), search()) },
  text, input("tags", "Tags"), input("mediaTypes", "Media types"),
  h("label.row", h("input", { type: "checkbox", name: "trusted" }), "Trusted only"), h("button.primary", "Search"));
let asked = 0;

export function searchPage() {
  queueMicrotask(() => text.focus());
  return h("div.page", h("h1", "Search"), form, results);
}

async function search() {
  const [number, given] = [++asked, new FormData(form)];
  const listed = (name) => given.get(name).split(",").map((each) => each.trim()).filter(Boolean);
  const query = { text: text.value, tags: listed("tags"), mediaTypes: listed("mediaTypes"), trusted: given.has("trusted") };
  fill(results, h("p.muted", "Searching…"));
  const shown = await call("search", query).then(found, (error) => problem(error, search, !session.about));
  if (number === asked) fill(results, shown);
}

function found({ matches, rankedBy }) {
  return [
    matches.length ? matches.map(matchView) : empty("No agent fits", h("p", "Try other words, or fewer filters.")),
    rankedBy === "words" && h("p.muted", "This registry has no model, and ranks by words alone."),
  ];
}

function matchView(match) {
  const command = match.url && `depute console -a '${match.url.replaceAll("'", "'\\''")}'`;
  return h("section.panel",
    h("div.row", h("h2", match.name), match.trusted && badge("Trusted", "ok"),
      match.health !== "unknown" && badge(match.health, match.health === "up" ? "ok" : "warn"),
      h("span.muted.push", `Score ${match.score}`)),
    h("p", match.description),
    match.copies && h("p.problem", `It has the name of ${match.copies}, with another endpoint or key.`),
    facts([["Skill", match.skill && h("code", match.skill)], ["Tags", chips(match.tags.slice(0, 20))], ["Card", link(match.url)], ["Id", h("code", match.identifier)]]),
    command ? copier("Copy the command that opens it", command) : folded("Its card", () => jsonOf(match.card)));
}
