// Indents and colours JSON token by token, so that numbers and escapes stay as they were written.

import { h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const LONGEST_COLOURED = 100_000;

export const jsonOf = (value) => jsonText(JSON.stringify(value));

// Keeps the digits of an integer that no double holds, for `JSON.stringify` to write again.
export const parseExactly = (text) =>
  JSON.parse(text, (key, value, found) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(found?.source) ? JSON.rawJSON(found.source) : value);

export function jsonText(text) {
  const block = h("pre.json", { tabindex: 0 });
  if (text.length > LONGEST_COLOURED || !isJson(text)) {
    block.append(text);
    return block;
  }
  const tokens = text.match(TOKEN);
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 30))}`;
  tokens.forEach((token, at) => {
    if (token === "{" || token === "[") depth++, block.append(token + line());
    else if (token === "}" || token === "]") depth--, block.append(line() + token);
    else if (token === ",") block.append(token + line());
    else if (token === ":") block.append(": ");
    else if (tokens[at + 1] === ":") block.append(h("span.key", token));
    else block.append(h(token[0] === '"' ? "span.string" : "span.literal", token));
  });
  return block;
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
