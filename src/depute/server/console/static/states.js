// The states of a task, and how each is shown.

import { badge } from "./dom.js";

const TONES = {
  SUBMITTED: "idle", WORKING: "busy", INPUT_REQUIRED: "warn", AUTH_REQUIRED: "warn",
  COMPLETED: "ok", FAILED: "bad", REJECTED: "bad", CANCELED: "idle",
};
const short = (state) => state.replace("TASK_STATE_", "");
const named = (name) => name[0] + name.slice(1).toLowerCase().replace("_", " ");

export const STATES = Object.keys(TONES).map((name) => [`TASK_STATE_${name}`, named(name)]);
export const stateBadge = (state) => badge(named(short(state)), TONES[short(state)] ?? "idle");
export const pausedBadge = () => badge("Paused", "bad");
export const hasEnded = (state) => ["COMPLETED", "FAILED", "REJECTED", "CANCELED"].includes(short(state));
export const isWaiting = (state) => short(state).endsWith("_REQUIRED");
