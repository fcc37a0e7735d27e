// Where a message is written: text or a skill's form, and files.

import { problem } from "./access.js";
import { session } from "./api.js";
import { button, fill, h, size } from "./dom.js";
import { fieldsOf, inputSchema } from "./form.js";
import { filePart } from "./parts.js";

export function composer(onSend) {
  const files = new Set();
  const [fieldsBox, attached, notice] = [h("div.skill-form"), h("div.chips"), h("div")];
  const text = h("textarea", { rows: 1, "aria-label": "Message", onkeydown });
  const skills = h("select", { "aria-label": "Skill", onchange: () => ((asText = false), draw()) });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const mode = button("", () => ((asText = !asText), draw(), focus()), ".quiet");
  let fields = null, asText = false, isAnswering = false, card = null;

  const node = h("form.composer", { onsubmit, ondragover: (event) => event.preventDefault(), ondrop },
    fieldsBox, text, attached, notice,
    h("div.row", skills, button("Attach", () => picker.click(), ".quiet"), mode, picker, h("button.primary.push", "Send")));

  function draw() {
    const schema = !isAnswering && inputSchema(card, skills.value);
    fields = schema && !asText ? fieldsOf(schema, "Input") : null;
    fill(fieldsBox, fields?.node);
    text.hidden = Boolean(fields);
    text.placeholder = isAnswering ? "Answer the question…" : "Write a message…";
    skills.hidden = isAnswering || !card.skills.length;
    mode.hidden = !schema;
    mode.textContent = asText ? "Use the form" : "Write text";
  }

  function readCard() {
    if (card === session.about.card) return;
    card = session.about.card;
    fill(skills, card.skills.length !== 1 && h("option", { value: "" }, "Any skill"),
      card.skills.map((each) => h("option", { value: each.id }, each.name || each.id)));
    draw();
  }

  function choose(skillId, example = "") {
    skills.value = skillId;
    text.value = example;
    asText = Boolean(example);
    draw();
  }

  function answering(isSo) {
    if (isAnswering !== isSo) (isAnswering = isSo), draw();
  }

  const focus = () => (fieldsBox.querySelector("input, select, textarea, button") ?? text).focus();

  function attach(given) {
    for (const file of given) {
      const chip = button(`${file.name} · ${size(file.size)} ✕`, () => (files.delete(file), chip.remove(), focus()), ".small");
      chip.ariaLabel = `Remove ${file.name}`;
      files.add(file);
      attached.append(chip);
    }
    picker.value = "";
  }

  function ondrop(event) {
    if (event.dataTransfer.files.length) event.preventDefault(), attach(event.dataTransfer.files);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault(), node.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const parts = fields ? [{ data: fields.read() }] : text.value.trim() ? [{ text: text.value }] : [];
    try {
      // Base64 makes a file a third larger.
      const most = Math.floor((session.maxBody * 3) / 4);
      if ([...files].reduce((sum, each) => sum + each.size, 0) > most) throw new Error(`A message takes at most ${size(most)} of files.`);
      parts.push(...(await Promise.all([...files].map(filePart))));
    } catch (error) {
      return fill(notice, problem(error));
    }
    if (!parts.length) return;
    text.value = "";
    files.clear();
    [attached, notice].forEach((each) => fill(each));
    onSend(parts, skills.value);
  }

  return { node, readCard, choose, answering, focus };
}
