// Signs an aps.txt with the Agent Passport System, or checks one. Reads and writes JSON.
import { readFileSync } from "node:fs";
import * as aps from "agent-passport-system";

const { declaration, text, publicKey, asked } = JSON.parse(readFileSync(0, "utf8"));
const keys = declaration ? aps.generateKeyPair() : { publicKey };
const document = declaration
  ? aps.generateApsTxt({ ...declaration, ...keys })
  : aps.parseApsTxt(text);

console.log(
  JSON.stringify({
    text: aps.serializeApsTxt(document),
    publicKey: keys.publicKey,
    valid: aps.verifyApsTxt(document, keys.publicKey).valid,
    terms: asked.map(([path, agent]) => aps.resolveTermsForPath(document, path, agent)),
  }),
);
