// Reads the parts of the Structured Input extension.

const STRUCTURED_INPUT = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1";
const SCHEMAS = "urn:depute:schemas:v1";
const MAX_ERRORS = 20;
const typeOf = (part) => ("data" in part ? part.metadata?.[STRUCTURED_INPUT]?.type : null);

export function isContent(part) {
  if (typeOf(part) === "structured_input") return part.metadata[SCHEMAS]?.derived !== true;
  return !["input_schema", "validation_error"].includes(typeOf(part));
}

// A question that has a schema but no id has the id "".
export function questionIn(message) {
  const part = message?.parts.find((each) => typeOf(each) === "input_schema");
  return part && { id: String(part.metadata[STRUCTURED_INPUT].id ?? ""), schema: part.data };
}

// What a `validation_error` part says that the message's text does not.
export function errorsIn(message) {
  const text = message.parts.map((part) => part.text ?? "").join("\n");
  return message.parts
    .filter((part) => typeOf(part) === "validation_error" && Array.isArray(part.data?.errors))
    .flatMap((part) => part.data.errors.slice(0, MAX_ERRORS).map((each) => each?.error))
    .filter((error) => typeof error === "string" && !text.includes(error));
}
