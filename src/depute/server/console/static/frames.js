// The raw frames beside the chat, each with its verdict.

import { badge, copier, counted, empty, fill, folded, followEnd, h, size } from "./dom.js";
import { jsonText } from "./json.js";

const MOST_KEPT = 500;
const KIND = /"(statusUpdate|artifactUpdate|status-update|artifact-update|error|task|message)"/;

export function framesPane() {
  const [list, tally] = [h("div"), h("span.muted.push")];
  const scroller = h("div.scroller", list);
  let count, faulty, began;
  followEnd(scroller, list);

  function clear() {
    count = faulty = 0;
    fill(tally);
    fill(list, empty("No frames yet", h("p", "Every request and reply shows here as it crossed the wire, checked against the specification.")));
  }

  function add(frame) {
    if (!count++) fill(list);
    if (frame.direction === "sent") began = frame.at;
    if (frame.problems.length) faulty++;
    list.append(frameView(frame, frame.at - began));
    if (count > MOST_KEPT) list.firstChild.remove();
    const kept = count > MOST_KEPT ? `last ${MOST_KEPT} of ` : "";
    fill(tally, kept + counted(count, "frame"), faulty && [" ", badge(`${faulty} invalid`, "bad")]);
  }

  clear();
  return { node: h("aside.frames", { "aria-label": "Frames" }, h("div.bar", h("h2", "Frames"), tally), scroller), add, clear };
}

function frameView(frame, seconds) {
  const isSent = frame.direction === "sent";
  const verdict = frame.problems.length ? badge("Invalid", "bad") : frame.isError ? badge("Error", "warn") : badge("Valid", "ok");
  const summary = [
    h(`span.arrow.${frame.direction}`, { role: "img", "aria-label": frame.direction }, isSent ? "↑" : "↓"),
    h("code", isSent ? frame.operation : (frame.text.match(KIND)?.[1] ?? frame.label)),
    h("span.muted.push", isSent ? frame.interface : `+${Math.round(seconds * 1000)} ms`),
    verdict,
  ];
  return folded(summary, () => [
    h("div.row", h("code.muted", `${frame.label} · ${size(frame.size)}`), frame.curl && copier("Copy as curl", frame.curl)),
    frame.problems.map((each) => h("p.problem", each)),
    frame.text && jsonText(frame.text),
    frame.isCut && h("p.muted", "Only the start is shown. The whole frame was checked."),
    frame.protobuf && folded("Protobuf bytes, in base64", () => h("pre", frame.protobuf)),
  ], ".frame");
}
